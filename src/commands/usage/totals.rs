//! One running sum for each row of a report.

use super::memory::Headroom;
use super::{Period, UsageError};
use crate::hook::usage_log::{Entry, UsedDevice};
use crate::model::record::SchedulerName;
use indexmap::IndexMap;

/// At most what the allocator adds to the three strings of a row.
const STRING_OVERHEAD: usize = 96;
/// What `sorted` needs for each row: two references, and half as much again to sort them.
const SORT_BYTES: usize = 24;

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    User,
    /// A job, or outside jobs a --name
    #[value(alias = "name")]
    Job,
    Device,
    /// Grid Engine's project, or Slurm's account
    #[value(alias = "account")]
    Project,
    /// Grid Engine's queue, or Slurm's partition
    #[value(alias = "partition")]
    Queue,
}

/// What a row of the report sums over.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RowKey {
    /// A user, project or queue.
    Name(Box<str>),
    /// With the user, because schedulers reuse numbers.
    Job {
        scheduler: &'static str,
        job: u64,
        task: Option<u64>,
        /// As its scheduler prints it, where that is not the number.
        id: Option<Box<str>>,
        user: Box<str>,
    },
    /// A user's holds outside any job that have one name, as the runs of a sweep do.
    Named {
        user: Box<str>,
        name: Box<str>,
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

/// The name and the index are only shown. They are those of the row's first hold.
pub struct Row {
    pub sum: Sum,
    pub job_name: Box<str>,
    pub device_index: u32,
}

pub struct Totals {
    pub by: By,
    pub period: Period,
    pub all: Sum,
    rows: IndexMap<RowKey, Row>,
    headroom: Headroom,
}

impl RowKey {
    fn text_bytes(&self) -> usize {
        match self {
            RowKey::Name(name) => name.len(),
            RowKey::Job { user, id, .. } => user.len() + id.as_deref().map_or(0, str::len),
            RowKey::Named { user, name } => user.len() + name.len(),
            RowKey::Device { node, uuid } => node.len() + uuid.len(),
        }
    }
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
        Totals { by, period, all: Sum::default(), rows: IndexMap::new(), headroom: Headroom::default() }
    }

    /// Returns whether the hold reaches into the period, and so was added.
    pub fn add(&mut self, entry: &Entry) -> Result<bool, UsageError> {
        let Some((seconds, part)) = self.period.part_of(entry.start, entry.end) else { return Ok(false) };
        let seconds = seconds * entry.share;
        self.all.add(&entry.devices, seconds, part);
        let user = || entry.user.as_ref().into();
        match self.by {
            By::User | By::Project | By::Queue => {
                let name = match self.by {
                    By::Project => entry.project.as_deref().unwrap_or_default(),
                    By::Queue => entry.queue.as_deref().unwrap_or_default(),
                    _ => &entry.user,
                };
                self.sum_of(RowKey::Name(name.into()), "", 0)?.add(&entry.devices, seconds, part);
            }
            By::Job => {
                let key = match entry.scheduler.zip(entry.job) {
                    Some((scheduler, job)) => RowKey::Job {
                        scheduler: if scheduler == SchedulerName::Sge { "sge" } else { "slurm" },
                        job,
                        task: entry.task,
                        id: entry.id.as_deref().map(Into::into),
                        user: user(),
                    },
                    None => RowKey::Named { user: user(), name: entry.name.as_ref().into() },
                };
                self.sum_of(key, &entry.name, 0)?.add(&entry.devices, seconds, part);
            }
            By::Device => {
                for device in &entry.devices {
                    let key = RowKey::Device {
                        node: entry.node.as_ref().into(),
                        uuid: device.uuid.as_ref().into(),
                    };
                    self.sum_of(key, "", device.index)?.add(std::slice::from_ref(device), seconds, part);
                }
            }
        }
        Ok(true)
    }

    /// The sum of the row for `key`. A new row gets `job_name` and `device_index`.
    fn sum_of(&mut self, key: RowKey, job_name: &str, device_index: u32) -> Result<&mut Sum, UsageError> {
        let (count, capacity) = (self.rows.len(), self.rows.capacity());
        self.rows.try_reserve(1).map_err(|_| UsageError::OutOfMemory)?;
        let mut new_bytes = (self.rows.capacity() - capacity) * size_of::<(RowKey, Row)>();
        let row = self.rows.entry(key).or_insert_with_key(|key| {
            new_bytes += key.text_bytes() + job_name.len() + STRING_OVERHEAD;
            Row { sum: Sum::default(), job_name: job_name.into(), device_index }
        });
        self.headroom.used(new_bytes, count * SORT_BYTES)?;
        Ok(&mut row.sum)
    }

    /// Names with the largest first; jobs and devices in their order.
    pub fn sorted(&self) -> Vec<(&RowKey, &Row)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        // Stable, because that sort is fast on jobs, which come nearly in order.
        rows.sort_by(|&(one, ours), &(other, theirs)| match (one, other) {
            (RowKey::Name(_), _) => {
                theirs.sum.gpu_seconds.total_cmp(&ours.sum.gpu_seconds).then(one.cmp(other))
            }
            (RowKey::Device { node, uuid }, RowKey::Device { node: other_node, uuid: other_uuid }) => {
                (node, ours.device_index, uuid).cmp(&(other_node, theirs.device_index, other_uuid))
            }
            _ => one.cmp(other),
        });
        rows
    }
}
