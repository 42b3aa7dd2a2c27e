//! The state of a node's devices, holds and queue. Its JSON form is part of the interface.

mod occupants;
mod prometheus;
mod screen;
mod sections;
mod table;
mod totals;

pub use screen::{StatusFormat, once, watch};

use crate::acquire::{busy, conditions::Conditions, device_source};
use crate::device::{Source, drain::Drained};
use crate::model::record::{HeldDevice, Holder, SchedulerName};
use crate::model::state::{Condition, DeviceState, OutsideUse};
use crate::model::turn::{self, Waiter, WaiterState};
use crate::model::{memory, node::Node, share::Share};
use crate::pool::{
    self, Pool, Side, error::PoolError, heir, heir::Survivor, hold::Hold, queue, store::Store,
};
use crate::settings::Settings;
use crate::sys::process::{Liveness, Pid};
use crate::sys::{self, users};
use occupants::{HoldActivity, Occupant, Occupants, ratio};
use serde::Serialize;
use totals::UserStatus;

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
    /// In the order of their turns.
    pub waiting: Vec<WaiterStatus>,
    pub users: Vec<UserStatus>,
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
    pub pci: Option<String>,
    pub memory_mib: Option<u64>,
    pub memory_used_mib: Option<u64>,
    /// What makes it busy, if no process in sight does.
    pub unseen_memory_mib: Option<u64>,
    /// From 0 to 1.
    pub utilisation: Option<f64>,
    pub state: &'static str,
    pub reason: Option<String>,
    /// The part that is held, from 0 to 1.
    pub load: f64,
    pub holds: Vec<HoldStatus>,
    pub strays: Vec<StrayStatus>,
    /// The waiter that gets whatever room it has.
    pub kept_for: Option<WaiterStatus>,
}

/// A process on a device that is not its own.
#[derive(Serialize)]
pub struct StrayStatus {
    pub pid: Pid,
    pub name: String,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub utilisation: Option<f64>,
    pub memory_used_mib: Option<u64>,
    /// Its own hold, if it has one, and the indices of that hold's devices.
    pub hold: Option<String>,
    pub should_be_on: Vec<u32>,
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
    /// From `--name`, or else the job's or the program's.
    pub name: String,
    /// A live process that keeps the hold, and its program.
    pub pid: Option<Pid>,
    pub program: Option<String>,
    /// Whether the process that took it has ended.
    #[serde(skip)]
    pub is_inherited: bool,
    pub liveness: Liveness,
    pub share: Share,
    /// Of the whole device; less than `share` inside a shared hold.
    pub fraction: f64,
    /// The hold that this one divides.
    pub inside: Option<String>,
    #[serde(skip)]
    pub enclosing: Vec<String>,
    pub since: u64,
    /// When `--max-time` ends it.
    pub until: Option<u64>,
    pub devices: Vec<String>,
    /// On the device that it is listed under.
    #[serde(flatten)]
    pub activity: HoldActivity,
}

#[derive(Serialize)]
pub struct WaiterStatus {
    pub user: String,
    pub uid: u32,
    /// From `--name`, or else the program's.
    pub name: String,
    pub program: String,
    pub pid: Pid,
    pub gpus: usize,
    pub share: Share,
    pub memory_mib: Option<u64>,
    /// In seconds.
    pub max_time: Option<u64>,
    pub inside: Option<String>,
    pub since: u64,
    pub stopped: bool,
    /// Whether `max_gpus_per_user` holds it back.
    pub limited: bool,
}

impl Status {
    pub fn of(settings: &Settings) -> Result<Status, PoolError> {
        let source = Source { with_utilisation: true, ..device_source(settings, Side::Users) };
        let (node, error) = match source.load() {
            Ok(node) => (node, None),
            Err(error) => (Node::default(), Some(error.to_string())),
        };
        let mut holds = pool::all_holds(settings)?;
        holds.sort_by(|a, b| (a.record.since, a.identity()).cmp(&(b.record.since, b.identity())));
        let mut shown: Vec<_> = holds.iter().filter(|hold| !hold.record.devices.is_empty()).collect();
        shown.dedup_by_key(|hold| hold.identity());
        let shown: Vec<_> = shown.into_iter().map(|hold| (hold, HoldStatus::of(hold))).collect();
        let mut waiters = Vec::new();
        if let Some(store) = Store::open(Pool::Users, settings)? {
            queue::each_waiter(&store.dir, |waiter| waiters.push(waiter))?;
        }
        let kept_for = turn::kept_for(&node, &waiters);
        let waiting: Vec<_> = waiters.iter().map(WaiterStatus::of).collect();
        let drained = Drained::read(settings)?;
        let describe = |Condition { position, device, load, state }: Condition| {
            let occupants = Occupants::of(device, &holds, settings);
            let here = shown.iter().filter(|(hold, _)| hold.record.has(&device.uuid));
            let with_activity = |(hold, status): &(&Hold, HoldStatus)| HoldStatus {
                activity: occupants.activity_of(hold),
                ..status.clone()
            };
            let unseen_memory_mib =
                if let DeviceState::Busy(OutsideUse::MemoryMib(mib)) = state { Some(mib) } else { None };
            let has_room = matches!(state, DeviceState::Free | DeviceState::Shared);
            let (state, reason) = in_words(&state);
            DeviceStatus {
                index: device.index,
                uuid: device.uuid.clone(),
                model: device.model.clone(),
                pci: device.pci.clone(),
                memory_mib: device.memory_mib,
                memory_used_mib: device.memory_used_mib,
                unseen_memory_mib,
                utilisation: device.utilisation_percent.map(ratio),
                state,
                reason,
                load: load.as_f64(),
                holds: here.map(with_activity).collect(),
                strays: occupants.strays().map(|stray| StrayStatus::of(stray, &node)).collect(),
                kept_for: kept_for[position].filter(|_| has_room).map(WaiterStatus::of),
            }
        };
        let conditions = Conditions { settings, node: &node, holds: &holds, drained: &drained }.of_all();
        let devices: Vec<_> = conditions.into_iter().map(describe).collect();
        let elsewhere =
            shown.into_iter().filter(|(hold, _)| !devices.iter().any(|it| hold.record.has(&it.uuid)));
        Ok(Status {
            node: settings.node.clone(),
            simulated: node.simulated,
            driver: node.driver,
            error,
            other_holds: elsewhere.map(|(_, status)| status).collect(),
            users: totals::of_users(&devices, &waiting),
            devices,
            waiting,
        })
    }
}

impl HoldStatus {
    fn of(hold: &Hold) -> HoldStatus {
        let record = &hold.record;
        let survivor = heir::survivor(hold);
        let (kind, name) = match &record.holder {
            Holder::Command { program, .. } => ("command", survivor.program_or(program)),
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
            name: record.name.as_ref().map_or(name, |given| &given.text).to_owned(),
            pid: survivor.pid(),
            program: matches!(kind, "command" | "shell").then(|| name.to_owned()),
            is_inherited: matches!(survivor, Survivor::Heir(_) | Survivor::UnseenHeir),
            liveness: hold.liveness,
            share: record.share,
            fraction: record.fraction(),
            inside: record.inside.last().map(|outer| outer.id.clone()),
            enclosing: record.inside.iter().map(|outer| outer.id.clone()).collect(),
            since: record.since,
            until: record.max_time.map(|limit| record.since.saturating_add(limit.as_secs())),
            activity: HoldActivity::default(),
            devices: record.devices.iter().map(|device| device.uuid.clone()).collect(),
        }
    }
}

impl StrayStatus {
    fn of(&Occupant { process, own, .. }: &Occupant, node: &Node) -> StrayStatus {
        let index = |held: &HeldDevice| {
            node.devices.iter().find(|it| it.uuid == held.uuid).map_or(held.index, |it| it.index)
        };
        StrayStatus {
            pid: process.id.pid,
            name: process.name.clone(),
            user: process.uid.map(users::name),
            uid: process.uid,
            utilisation: process.utilisation_percent.map(ratio),
            memory_used_mib: process.memory_mib,
            hold: own.map(|hold| hold.record.id.clone()),
            should_be_on: own.iter().flat_map(|hold| &hold.record.devices).map(index).collect(),
        }
    }
}

impl WaiterStatus {
    fn of(&Waiter { ref ticket, uid, state, .. }: &Waiter) -> WaiterStatus {
        WaiterStatus {
            user: users::name(uid),
            uid,
            name: ticket.name.as_ref().map_or(&ticket.program, |given| &given.text).clone(),
            program: ticket.program.clone(),
            pid: ticket.pid,
            gpus: ticket.count,
            share: ticket.share,
            memory_mib: ticket.memory.map(memory::in_mib),
            max_time: ticket.max_time.map(|limit| limit.as_secs()),
            inside: ticket.level.clone(),
            since: sys::unix_time().saturating_sub(sys::uptime().saturating_sub(ticket.arrival).as_secs()),
            stopped: state == WaiterState::Stopped,
            limited: state == WaiterState::Limited,
        }
    }
}
