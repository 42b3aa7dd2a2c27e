//! The status in Prometheus's text format.

use super::{DeviceStatus, HoldStatus, STATES, Status, StrayStatus};
use crate::text::{join, printable};

type Labels = Vec<(&'static str, String)>;

pub fn render(status: &Status) -> String {
    let node = [(Vec::new(), status)];
    let users: Vec<_> = status.users.iter().map(|it| (vec![("user", it.user.clone())], it)).collect();
    [
        gauge("driver_up", "Whether the devices could be listed.", &node, |it| flag(it.error.is_none())),
        gauge("simulated", "Whether the devices are made up or replayed.", &node, |it| flag(it.simulated)),
        of_devices(status),
        of_holds(status),
        gauge("queue_length", "Requests that wait for a device.", &node, |it| count(it.waiting.len())),
        gauge("user_held_gpus", "The devices that a user holds.", &users, |it| Some(it.gpus)),
        gauge("user_idle_gpus", "Those of them that compute nothing.", &users, |it| Some(it.idle_gpus)),
        gauge("user_memory_used_bytes", "A user's memory in use.", &users, |it| bytes(it.memory_used_mib)),
        gauge("user_queue_length", "A user's waiting requests.", &users, |it| count(it.waiting)),
    ]
    .concat()
}

fn of_devices(status: &Status) -> String {
    let all = on_devices(status, |device| [(Vec::new(), device)]);
    let models = on_devices(status, |it| {
        [(vec![("model", it.model.clone()), ("pci", it.pci.clone().unwrap_or_default())], ())]
    });
    let states =
        on_devices(status, |it| STATES.map(|state| (vec![("state", state.into())], it.state == state)));
    let kept = on_devices(status, |device| {
        device.kept_for.iter().map(|it| (vec![("user", it.user.clone()), ("name", it.name.clone())], ()))
    });
    let strays = on_devices(status, |device| device.strays.iter().map(|stray| (stray_labels(stray), ())));
    [
        gauge("device_info", "The model and address of each device.", &models, |()| flag(true)),
        gauge("device_state", "1 for the state that a device is in.", &states, flag),
        gauge("device_held_ratio", "The part of a device that is held.", &all, |it| Some(it.load)),
        gauge("device_utilisation_ratio", "The part of the time that it computes.", &all, |it| {
            it.utilisation
        }),
        gauge("device_memory_bytes", "The memory of a device.", &all, |it| bytes(it.memory_mib)),
        gauge("device_memory_used_bytes", "Its memory in use.", &all, |it| bytes(it.memory_used_mib)),
        gauge("device_kept", "1 for a device that is kept for a waiter.", &kept, |()| flag(true)),
        gauge("stray_process", "1 for a process on a device that is not its own.", &strays, |()| flag(true)),
    ]
    .concat()
}

fn of_holds(status: &Status) -> String {
    let all = on_devices(status, |device| device.holds.iter().map(|hold| (hold_labels(hold), hold)));
    let uses: Vec<_> = all.iter().map(|(labels, hold)| (labels.clone(), hold.activity)).collect();
    [
        gauge("hold_ratio", "The part of a device that one hold has.", &all, |it| Some(it.fraction)),
        gauge("hold_processes", "Its processes on the device.", &uses, |it| count(it.processes?)),
        gauge("hold_utilisation_ratio", "The part of the time that they compute.", &uses, |it| {
            it.utilisation
        }),
        gauge("hold_memory_used_bytes", "Their memory on the device.", &uses, |it| bytes(it.memory_used_mib)),
    ]
    .concat()
}

/// What `subjects` finds on each device, with that device's labels in front of its own.
fn on_devices<'a, T, Found: IntoIterator<Item = (Labels, T)>>(
    status: &'a Status,
    subjects: impl Fn(&'a DeviceStatus) -> Found,
) -> Vec<(Labels, T)> {
    let labelled = |device: &'a DeviceStatus| {
        let own = vec![("gpu", device.index.to_string()), ("uuid", device.uuid.clone())];
        subjects(device).into_iter().map(move |(more, subject)| ([own.clone(), more].concat(), subject))
    };
    status.devices.iter().flat_map(labelled).collect()
}

fn hold_labels(hold: &HoldStatus) -> Labels {
    vec![
        ("hold", hold.id.clone()),
        ("inside", hold.inside.clone().unwrap_or_default()),
        ("kind", hold.kind.into()),
        // Prometheus keeps the label `job` for itself.
        ("job_id", hold.job_id.clone().unwrap_or_default()),
        ("user", hold.user.clone()),
        ("name", hold.name.clone()),
    ]
}

fn stray_labels(stray: &StrayStatus) -> Labels {
    vec![
        ("pid", stray.pid.to_string()),
        ("user", stray.user.clone().unwrap_or_default()),
        ("name", stray.name.clone()),
        ("should_be_on", join(&stray.should_be_on, ",")),
    ]
}

fn flag(is_so: bool) -> Option<f64> {
    count(is_so.into())
}

fn count(number: usize) -> Option<f64> {
    Some(number as f64)
}

fn bytes(mib: Option<u64>) -> Option<f64> {
    mib.map(|mib| mib as f64 * f64::from(1 << 20))
}

/// A subject whose value is not known gets no line.
fn gauge<T: Copy>(name: &str, help: &str, subjects: &[(Labels, T)], value: fn(T) -> Option<f64>) -> String {
    let mut text = format!("# HELP gpulock_{name} {help}\n# TYPE gpulock_{name} gauge\n");
    let label = |(name, value): &(&str, String)| {
        format!("{name}=\"{}\"", printable(value).replace('\\', r"\\").replace('"', "\\\""))
    };
    for (labels, subject) in subjects {
        let Some(value) = value(*subject) else { continue };
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", join(labels.iter().map(label), ","))
        };
        text += &format!("gpulock_{name}{labels} {value}\n");
    }
    text
}
