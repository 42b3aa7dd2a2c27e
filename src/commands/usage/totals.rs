//! One running sum for each user, job or device.

use super::Period;
use crate::hook::usage_log::{Entry, UsedDevice};
use crate::pool::Scheduler;
use indexmap::IndexMap;

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    User,
    Job,
    Device,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    User(Box<str>),
    /// With the user, because schedulers reuse numbers.
    Job {
        scheduler: &'static str,
        job: u64,
        task: Option<u64>,
        user: Box<str>,
    },
    Device {
        node: Box<str>,
        uuid: Box<str>,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub holds: u64,
    gpu_seconds: f64,
    /// The part of `gpu_seconds` whose energy is known.
    metered_seconds: f64,
    joules: Option<f64>,
}

/// A group's sum, and what describes the group without telling it from others, as first seen.
pub struct Tally {
    pub sum: Sum,
    pub job_name: Box<str>,
    pub device_index: u32,
}

pub struct Totals {
    pub by: By,
    pub period: Period,
    pub all: Sum,
    groups: IndexMap<Group, Tally>,
}

impl Sum {
    /// A hold of `devices`, for `seconds` each, which are `part` of its whole length.
    fn add(&mut self, devices: &[UsedDevice], seconds: f64, part: f64) {
        self.holds += 1;
        for device in devices {
            self.gpu_seconds += seconds;
            if let Some(joules) = device.energy_joules {
                self.metered_seconds += seconds;
                *self.joules.get_or_insert(0.0) += joules * part;
            }
        }
    }

    pub fn gpu_hours(&self) -> f64 {
        self.gpu_seconds / 3600.0
    }

    pub fn metered_gpu_hours(&self) -> f64 {
        self.metered_seconds / 3600.0
    }

    /// `None` if no device reported any.
    pub fn energy_kwh(&self) -> Option<f64> {
        self.joules.map(|joules| joules / 3.6e6)
    }
}

impl Totals {
    pub fn new(by: By, period: Period) -> Totals {
        Totals { by, period, all: Sum::default(), groups: IndexMap::new() }
    }

    pub fn add(&mut self, entry: &Entry) {
        let Some((seconds, part)) = self.period.part_of(entry.start, entry.end) else { return };
        let seconds = seconds * entry.share;
        self.all.add(&entry.devices, seconds, part);
        let mut add = |group, devices: &[UsedDevice]| {
            let tally = self.groups.entry(group).or_insert_with(|| Tally {
                sum: Sum::default(),
                job_name: entry.name.as_ref().into(),
                device_index: devices.first().map_or(0, |device| device.index),
            });
            tally.sum.add(devices, seconds, part);
        };
        let user = || entry.user.as_ref().into();
        match self.by {
            By::User => add(Group::User(user()), &entry.devices),
            By::Job => {
                let scheduler = if entry.scheduler == Scheduler::Sge { "sge" } else { "slurm" };
                add(Group::Job { scheduler, job: entry.job, task: entry.task, user: user() }, &entry.devices);
            }
            By::Device => entry.devices.chunks(1).for_each(|one| {
                add(
                    Group::Device { node: entry.node.as_ref().into(), uuid: one[0].uuid.as_ref().into() },
                    one,
                )
            }),
        }
    }

    /// Users with the largest first; jobs and devices in their order.
    pub fn sorted(&self) -> Vec<(&Group, &Tally)> {
        let mut rows: Vec<_> = self.groups.iter().collect();
        // Stable, because that sort is fast on jobs, which come nearly in order.
        rows.sort_by(|&(one, ours), &(other, theirs)| match (one, other) {
            (Group::User(_), _) => {
                theirs.sum.gpu_seconds.total_cmp(&ours.sum.gpu_seconds).then(one.cmp(other))
            }
            (Group::Device { node, uuid }, Group::Device { node: other_node, uuid: other_uuid }) => {
                (node, ours.device_index, uuid).cmp(&(other_node, theirs.device_index, other_uuid))
            }
            _ => one.cmp(other),
        });
        rows
    }
}
