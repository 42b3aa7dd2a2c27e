//! What a lock says about its hold. This is a stored format: see docs/design.md.

use crate::model::node::Device;
use crate::model::share::Share;
use crate::sys::{self, process::ProcessId};
use serde::{Deserialize, Serialize};
use std::fmt;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub boot: String,
    pub node: String,
    /// Steps of a job that each keep the job's hold alive write one record each, with the same id.
    pub id: String,
    /// Seconds since 1970.
    pub since: u64,
    pub holder: Holder,
    pub devices: Vec<HeldDevice>,
    /// Of each device, or of what the innermost enclosing hold has of it.
    pub share: Share,
    /// The holds that this one divides, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<Enclosing>,
    /// What the holder was told, for when it asks again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<(String, String)>,
    /// Why a job got nothing, for its tasks to report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldDevice {
    pub uuid: String,
    pub index: u32,
    /// For a MIG instance, the UUID of its card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The device's energy counter when the hold began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy_mj: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enclosing {
    pub id: String,
    pub share: Share,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// `program` is a name without arguments: those can hold secrets, and everyone can read a record.
    Command {
        process: ProcessId,
        program: String,
    },
    Shell {
        process: ProcessId,
        program: String,
        request: String,
    },
    Job(Box<Job>),
    /// Stands in for the holder of a record that a later release wrote.
    #[serde(skip)]
    Newer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// How often the job had been requeued when this run began.
    pub run: u32,
    pub owner: u32,
    pub user: String,
    pub name: String,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobId {
    pub scheduler: Scheduler,
    pub number: u64,
    /// Grid Engine's array task. Slurm gives each task a number of its own.
    pub task: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Sge,
    Slurm,
}

/// What a job's hold lasts as long as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    /// The scheduler's process that runs the job or step, and any process with the job's group.
    Keeper { process: ProcessId, group: Option<u32> },
    /// A process that says it is in the job, with no scheduler's process in sight.
    Caller { process: ProcessId },
    /// Until the epilog: between its steps a Slurm job has no process on the node.
    Allocation,
}

impl Record {
    /// A hold of nothing, beginning now.
    pub fn new(node: &str, holder: Holder) -> Record {
        Record {
            version: VERSION,
            boot: sys::boot_id().to_owned(),
            node: node.to_owned(),
            id: format!("{:012x}", sys::random() >> 16),
            since: sys::unix_time(),
            holder,
            devices: Vec::new(),
            share: Share::WHOLE,
            inside: Vec::new(),
            variables: Vec::new(),
            refusal: None,
        }
    }

    /// `None` for anything but a complete record. `device` is the one that the lock is named for.
    pub fn parse(bytes: &[u8], device: &str) -> Option<Record> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
            boot: Option<String>,
            node: Option<String>,
        }
        if let Ok(record @ Record { version: VERSION, .. }) = serde_json::from_slice(bytes) {
            return Some(record);
        }
        let header: Header =
            serde_json::from_slice(bytes).ok().filter(|header: &Header| header.version > VERSION)?;
        Some(Record {
            version: header.version,
            boot: header.boot.unwrap_or_else(|| sys::boot_id().to_owned()),
            id: format!("newer-{device}"),
            devices: vec![HeldDevice { uuid: device.to_owned(), ..HeldDevice::default() }],
            ..Record::new(&header.node.unwrap_or_default(), Holder::Newer)
        })
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.holder {
            Holder::Job(job) => Some(job),
            _ => None,
        }
    }

    pub fn has(&self, uuid: &str) -> bool {
        self.devices.iter().any(|device| device.uuid == uuid)
    }

    /// Whether it has `device`, or has it in another MIG mode.
    pub fn overlaps(&self, device: &Device) -> bool {
        self.devices.iter().any(|held| {
            [Some(&device.uuid), device.mig_parent.as_ref()].contains(&Some(&held.uuid))
                || held.card.as_ref() == Some(&device.uuid)
        })
    }

    /// What a hold inside this one records as `inside`.
    pub fn lineage(&self) -> Vec<Enclosing> {
        let this = Enclosing { id: self.id.clone(), share: self.share };
        self.inside.iter().cloned().chain([this]).collect()
    }

    /// The part of each whole device that this hold comes to.
    pub fn fraction(&self) -> f64 {
        self.inside.iter().fold(self.share.as_f64(), |part, outer| part * outer.share.as_f64())
    }
}

impl Holder {
    /// The process whose end, as a rule, ends the hold.
    pub fn process(&self) -> Option<ProcessId> {
        match self {
            Holder::Command { process, .. } | Holder::Shell { process, .. } => Some(*process),
            Holder::Job(job) => match job.life {
                Life::Keeper { process, .. } | Life::Caller { process } => Some(process),
                Life::Allocation => None,
            },
            Holder::Newer => None,
        }
    }

    /// Whether the scheduler itself vouches for the job.
    pub fn is_scheduled(&self) -> bool {
        matches!(self, Holder::Job(job) if !matches!(job.life, Life::Caller { .. }))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Holder::Command { process, program } => write!(out, "{program} (pid {})", process.pid),
            Holder::Shell { process, program, .. } => write!(out, "shell {program} (pid {})", process.pid),
            Holder::Job(job) => write!(out, "job {}", job.id),
            Holder::Newer => write!(out, "hold from a newer gpulock"),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.number)?;
        self.task.map_or(Ok(()), |task| write!(out, ".{task}"))
    }
}
