//! The state of a node's devices, holds and queue. Its JSON form is part of the interface.

pub mod prometheus;
pub mod table;

use crate::acquire::{busy, excluded};
use crate::device::drain::Drained;
use crate::host::Host;
use crate::model::node::{Device, Node};
use crate::model::share::{Load, Share};
use crate::pool::{Hold, Holder, Ledger, PoolError, Scheduler, Side, queue};
use crate::sys::process::{Liveness, Pid};
use crate::sys::{self, users};
use crate::text::join;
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum State {
    Free,
    /// Held in part.
    Shared,
    Held,
    Busy,
    Drained,
    Unhealthy,
    Excluded,
}

impl State {
    pub const ALL: [State; 7] = [
        State::Free,
        State::Shared,
        State::Held,
        State::Busy,
        State::Drained,
        State::Unhealthy,
        State::Excluded,
    ];
}

impl From<State> for &'static str {
    fn from(state: State) -> &'static str {
        match state {
            State::Free => "free",
            State::Shared => "shared",
            State::Held => "held",
            State::Busy => "busy",
            State::Drained => "drained",
            State::Unhealthy => "unhealthy",
            State::Excluded => "excluded",
        }
    }
}

#[derive(Serialize)]
pub struct DeviceStatus {
    pub index: u32,
    pub uuid: String,
    pub model: String,
    pub memory_mib: Option<u64>,
    pub state: State,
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
    pub scheduler: Option<Scheduler>,
    pub job: Option<u64>,
    pub task: Option<u64>,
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
    pub fn of(host: &Host) -> Result<Status, PoolError> {
        let mut status = Status::with(host, Side::Users, host.pools.holds()?)?;
        if let Some(store) = host.pools.existing(Side::Users)? {
            status.waiting = queue::waiters(&store.dir)?.into_iter().map(WaiterStatus::of).collect();
        }
        Ok(status)
    }

    /// The devices as a job's prolog would find them.
    pub fn for_scheduler(host: &Host, side: Side) -> Result<Status, PoolError> {
        let mut holds = host.pools.scan(Side::Jobs, None)?.holds;
        match host.users_holds_that_delay_jobs() {
            Err(error) if error.may_be_a_users_doing() => {}
            users => holds.extend(users?),
        }
        Status::with(host, side, holds)
    }

    /// How many GPUs' worth a job could get now.
    pub fn free_for_jobs(&self) -> f64 {
        let open = self.devices.iter().filter(|device| matches!(device.state, State::Free | State::Shared));
        (open.fold(0.0, |sum, device| sum + 1.0 - device.load) * 1e6).round() / 1e6
    }

    fn with(host: &Host, side: Side, mut holds: Vec<Hold>) -> Result<Status, PoolError> {
        let (node, error) = match host.devices(side).load() {
            Ok(node) => (node, None),
            Err(error) => (Node::default(), Some(error.to_string())),
        };
        holds.sort_by(|a, b| (a.record.since, &a.record.id).cmp(&(b.record.since, &b.record.id)));
        let mut shown: Vec<_> = holds.iter().filter(|hold| !hold.record.devices.is_empty()).collect();
        shown.dedup_by_key(|hold| &hold.record.id);
        let mut shown: Vec<_> = shown.into_iter().map(|hold| HoldStatus::of(host, hold)).collect();
        let ledger = Ledger::new(holds.iter().map(|hold| &hold.record), None);
        let (drained, excluded) = (Drained::read(&host.settings)?, excluded(&node, &host.settings));
        let describe = |(position, device): (usize, &Device)| {
            let load = ledger.load(&device.uuid, device.mig_parent.as_deref());
            let intruders = busy::intruders(device, &holds, &host.settings);
            let (state, reason) = match (&device.fault, drained.reason(device)) {
                (Some(fault), _) => (State::Unhealthy, Some(fault.clone())),
                (None, Some(reason)) => (State::Drained, Some(reason.to_owned())),
                _ if excluded.contains(&position) => (State::Excluded, None),
                _ if !load.has_room_for(Share::LEAST) => (State::Held, None),
                _ if !intruders.is_empty() => {
                    (State::Busy, Some(join(intruders.into_iter().map(busy::describe), "; ")))
                }
                _ if load == Load::IDLE => (State::Free, None),
                _ => (State::Shared, None),
            };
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
        let devices: Vec<_> = node.devices.iter().enumerate().map(describe).collect();
        shown.retain(|hold| !devices.iter().any(|device| hold.devices.contains(&device.uuid)));
        Ok(Status {
            node: host.settings.node.clone(),
            simulated: node.simulated,
            driver: node.driver,
            error,
            devices,
            other_holds: shown,
            waiting: Vec::new(),
        })
    }
}

impl HoldStatus {
    fn of(host: &Host, hold: &Hold) -> HoldStatus {
        let record = &hold.record;
        let (kind, name) = match &record.holder {
            Holder::Command { program, .. } => ("command", program.as_str()),
            Holder::Shell { program, .. } => ("shell", program.as_str()),
            Holder::Job(job) => ("job", job.name.as_str()),
            Holder::Newer => ("newer", "from a newer gpulock"),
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
            name: name.to_owned(),
            pid: host.pools.live_process(hold),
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
        join(self.job.iter().chain(&self.task), ".")
    }
}

impl WaiterStatus {
    fn of(waiter: queue::Waiter) -> WaiterStatus {
        WaiterStatus {
            user: users::name(waiter.uid),
            uid: waiter.uid,
            name: waiter.program,
            pid: waiter.pid,
            gpus: waiter.count,
            share: waiter.share,
            inside: waiter.scope,
            since: sys::unix_time().saturating_sub(waiter.waited.as_secs()),
            stopped: waiter.stopped,
        }
    }
}
