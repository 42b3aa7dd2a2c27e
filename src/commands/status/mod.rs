//! The state of a node's devices, holds and queue. Its JSON form is part of the interface.

mod prometheus;
mod screen;
mod table;

pub use screen::{StatusFormat, run};

use crate::acquire::{busy, conditions::Conditions, device_source};
use crate::device::drain::Drained;
use crate::model::record::{Holder, SchedulerName};
use crate::model::state::{Condition, DeviceState};
use crate::model::{node::Node, share::Share, turn::WaiterState};
use crate::pool::{self, Pool, Side, error::PoolError, heir, hold::Hold, queue, store::Store};
use crate::settings::Settings;
use crate::sys::process::{Liveness, Pid};
use crate::sys::{self, users};
use serde::Serialize;

#[derive(Serialize)]
pub struct Status {
    pub node: String,
    pub simulated: bool,
    pub driver: Option<String>,
    /// Why there are no devices, if the driver failed.
    pub error: Option<String>,
    pub devices: Vec<DeviceStatus>,
    /// Holds on devices that this process cannot see.
    pub other_holds: Vec<HoldStatus>,
    pub waiting: Vec<WaiterStatus>,
}

const STATES: [&str; 7] = ["free", "shared", "held", "busy", "drained", "unhealthy", "excluded"];

/// One of `STATES`, and the reason for it.
fn in_words(state: &DeviceState) -> (&'static str, Option<String>) {
    match state {
        DeviceState::Free => ("free", None),
        DeviceState::Shared => ("shared", None),
        DeviceState::Held => ("held", None),
        DeviceState::Busy(usage) => ("busy", Some(busy::describe(usage))),
        DeviceState::Drained(reason) => ("drained", Some(reason.to_string())),
        DeviceState::Unhealthy(fault) => ("unhealthy", Some(fault.to_string())),
        DeviceState::Excluded => ("excluded", None),
    }
}

#[derive(Serialize)]
pub struct DeviceStatus {
    pub index: u32,
    pub uuid: String,
    pub model: String,
    pub memory_mib: Option<u64>,
    pub state: &'static str,
    pub reason: Option<String>,
    /// The part that is held, from 0 to 1.
    pub load: f64,
    pub holds: Vec<HoldStatus>,
}

#[derive(Clone, Serialize)]
pub struct HoldStatus {
    pub id: String,
    pub kind: &'static str,
    pub user: String,
    pub uid: u32,
    pub node: String,
    pub scheduler: Option<SchedulerName>,
    pub job: Option<u64>,
    pub task: Option<u64>,
    /// As its scheduler prints it: `12`, `12.3`, `7_5`.
    pub job_id: Option<String>,
    /// The job's or the program's.
    pub name: String,
    /// A live process that keeps the hold.
    pub pid: Option<Pid>,
    pub liveness: Liveness,
    pub share: Share,
    /// Of the whole device; less than `share` inside a shared hold.
    pub fraction: f64,
    /// The hold that this one divides.
    pub inside: Option<String>,
    pub since: u64,
    pub devices: Vec<String>,
}

#[derive(Serialize)]
pub struct WaiterStatus {
    pub user: String,
    pub uid: u32,
    pub name: String,
    pub pid: Pid,
    pub gpus: usize,
    pub share: Share,
    pub inside: Option<String>,
    pub since: u64,
    pub stopped: bool,
}

impl Status {
    pub fn of(settings: &Settings) -> Result<Status, PoolError> {
        let mut holds = pool::all_holds(settings)?;
        let (node, error) = match device_source(settings, Side::Users).load() {
            Ok(node) => (node, None),
            Err(error) => (Node::default(), Some(error.to_string())),
        };
        holds.sort_by(|a, b| (a.record.since, a.identity()).cmp(&(b.record.since, b.identity())));
        let mut shown: Vec<_> = holds.iter().filter(|hold| !hold.record.devices.is_empty()).collect();
        shown.dedup_by_key(|hold| hold.identity());
        let mut shown: Vec<_> = shown.into_iter().map(HoldStatus::of).collect();
        let mut waiting = Vec::new();
        if let Some(store) = Store::open(Pool::Users, settings)? {
            queue::each_waiter(&store.dir, |waiter| waiting.push(WaiterStatus::of(waiter)))?;
        }
        let drained = Drained::read(settings)?;
        let describe = |Condition { device, load, state, .. }: Condition| {
            let (state, reason) = in_words(&state);
            DeviceStatus {
                index: device.index,
                uuid: device.uuid.clone(),
                model: device.model.clone(),
                memory_mib: device.memory_mib,
                state,
                reason,
                load: load.as_f64(),
                holds: shown.iter().filter(|hold| hold.devices.contains(&device.uuid)).cloned().collect(),
            }
        };
        let conditions = Conditions { settings, node: &node, holds: &holds, drained: &drained }.of_all();
        let devices: Vec<_> = conditions.into_iter().map(describe).collect();
        shown.retain(|hold| !devices.iter().any(|device| hold.devices.contains(&device.uuid)));
        Ok(Status {
            node: settings.node.clone(),
            simulated: node.simulated,
            driver: node.driver,
            error,
            devices,
            other_holds: shown,
            waiting,
        })
    }
}

impl HoldStatus {
    fn of(hold: &Hold) -> HoldStatus {
        let record = &hold.record;
        let (kind, name) = match &record.holder {
            Holder::Command { program, .. } => ("command", program.as_str()),
            Holder::Shell { program, .. } => ("shell", program.as_str()),
            Holder::Job(job) => ("job", job.name.as_str()),
            Holder::Newer => ("newer", "from a newer gpulock"),
            Holder::Unread => ("unread", "too many files in the pool to read"),
        };
        let job = record.job().map(|job| job.id);
        HoldStatus {
            id: record.id.clone(),
            kind,
            user: hold.user(),
            uid: hold.owner(),
            node: record.node.clone(),
            scheduler: job.map(|job| job.scheduler),
            job: job.map(|job| job.number),
            task: job.and_then(|job| job.task),
            job_id: record.job().map(ToString::to_string),
            name: name.to_owned(),
            pid: heir::live_process(hold),
            liveness: hold.liveness,
            share: record.share,
            fraction: record.fraction(),
            inside: record.inside.last().map(|outer| outer.id.clone()),
            since: record.since,
            devices: record.devices.iter().map(|device| device.uuid.clone()).collect(),
        }
    }

    /// "12" or "12.3"; empty for a hold that is no job's.
    fn job_text(&self) -> String {
        self.job_id.clone().unwrap_or_default()
    }
}

impl WaiterStatus {
    fn of(waiter: queue::Waiter) -> WaiterStatus {
        WaiterStatus {
            user: users::name(waiter.uid),
            uid: waiter.uid,
            name: waiter.ticket.program,
            pid: waiter.ticket.pid,
            gpus: waiter.ticket.count,
            share: waiter.ticket.share,
            inside: waiter.ticket.level,
            since: sys::unix_time()
                .saturating_sub(sys::uptime().saturating_sub(waiter.ticket.arrival).as_secs()),
            stopped: waiter.state == WaiterState::Stopped,
        }
    }
}
