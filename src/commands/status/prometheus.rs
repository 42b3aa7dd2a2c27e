//! The status in Prometheus's text format.

use super::{DeviceStatus, STATES, Status};
use crate::text::{join, printable};

type Measurement = (Vec<(&'static str, String)>, f64);

pub fn render(status: &Status) -> String {
    let devices = || status.devices.iter();
    let labels = |device: &DeviceStatus, more: Vec<(&'static str, String)>| {
        [vec![("gpu", device.index.to_string()), ("uuid", device.uuid.clone())], more].concat()
    };
    let flag = |is_so: bool| f64::from(u8::from(is_so));
    let alone = |value| vec![(Vec::new(), value)];
    let states = devices().flat_map(|device| {
        STATES.map(|state| (labels(device, vec![("state", state.into())]), flag(device.state == state)))
    });
    let holds = devices().flat_map(|device| {
        device.holds.iter().map(|hold| {
            // Prometheus keeps the label `job` for itself.
            let about = vec![
                ("hold", hold.id.clone()),
                ("inside", hold.inside.clone().unwrap_or_default()),
                ("kind", hold.kind.into()),
                ("job_id", hold.job_text()),
                ("user", hold.user.clone()),
                ("name", hold.name.clone()),
            ];
            (labels(device, about), hold.fraction)
        })
    });
    let models = devices().map(|device| (labels(device, vec![("model", device.model.clone())]), 1.0));
    let loads = devices().map(|device| (labels(device, Vec::new()), device.load));
    [
        gauge("driver_up", "Whether the devices could be listed.", alone(flag(status.error.is_none()))),
        gauge("simulated", "Whether the devices are made up or replayed.", alone(flag(status.simulated))),
        gauge("device_info", "The model of each device.", models.collect()),
        gauge("device_state", "1 for the state that a device is in.", states.collect()),
        gauge("device_held_ratio", "The part of a device that is held.", loads.collect()),
        gauge("hold_ratio", "The part of a device that one hold has.", holds.collect()),
        gauge("queue_length", "Requests that wait for a device.", alone(status.waiting.len() as f64)),
    ]
    .concat()
}

fn gauge(name: &str, help: &str, samples: Vec<Measurement>) -> String {
    let mut text = format!("# HELP gpulock_{name} {help}\n# TYPE gpulock_{name} gauge\n");
    let label = |(name, value): (&str, String)| {
        format!("{name}=\"{}\"", printable(&value).replace('\\', r"\\").replace('"', "\\\""))
    };
    for (labels, value) in samples {
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", join(labels.into_iter().map(label), ","))
        };
        text += &format!("gpulock_{name}{labels} {value}\n");
    }
    text
}
