//! What is written down about a hold. The names that serde uses are a stored format: see `pool/format.rs`.

use super::name::RequestName;
use super::node::Device;
use super::share::Share;
use super::variables::Variables;
use crate::sys::process::ProcessId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Record {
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
    pub inside: Vec<Enclosing>,
    /// What the holder was told, for when it asks again.
    pub variables: Variables,
    pub name: Option<RequestName>,
    /// The command is stopped this long after `since`.
    pub max_time: Option<Duration>,
    /// When it passed those who were waiting, if it did, on the uptime clock.
    pub passed: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldDevice {
    pub uuid: String,
    pub index: u32,
    /// For a MIG instance, the UUID of its card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<String>,
    /// For a MIG instance, the number of its GPU instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_instance: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// For a MIG instance, its GPU instance and compute instance, as in `7/0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig_slot: Option<String>,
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
        /// What the process leaves behind does not keep the hold.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        ends_with_process: bool,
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
    /// Stands in for the holder of a record whose writer has more than can be read in time.
    #[serde(skip)]
    Unread,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// How often the job had been requeued when this run began.
    pub run: u32,
    pub owner: u32,
    pub user: String,
    pub name: String,
    #[serde(rename = "life")]
    pub until: Until,
    /// The systemd scope of a Grid Engine job that has no group. Its processes keep the hold as a group's do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The cgroups that confine it. Their processes keep the hold too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<std::path::PathBuf>,
    #[serde(default)]
    pub labels: JobLabels,
    /// What it booked of each Grid Engine complex that counts GPUs, for the load sensor.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub booked: BTreeMap<String, f64>,
}

/// What else the scheduler calls a job by. These are only shown and logged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobLabels {
    /// Its id as the scheduler prints it, where that is not its number: Slurm's `7_5` or `12+1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Grid Engine's project, or Slurm's account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Grid Engine's queue, or Slurm's partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobId {
    pub scheduler: SchedulerName,
    pub number: u64,
    /// Grid Engine's array task. Slurm gives each task a number of its own.
    pub task: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SchedulerName {
    Sge,
    Slurm,
}

/// What ends a job's hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    /// The end of the scheduler's process that runs the job or step, and of all with the job's group.
    #[serde(rename = "keeper")]
    SupervisorEnds { process: ProcessId, group: Option<u32> },
    /// The end of a process that says it is in the job, with no scheduler's process in sight.
    #[serde(rename = "caller")]
    CallerEnds { process: ProcessId },
    /// Only the epilog: between its steps a Slurm job has no process on the node.
    #[serde(rename = "allocation")]
    Epilog,
}

impl Record {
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

    /// The part of each whole device that this hold comes to.
    pub fn fraction(&self) -> f64 {
        self.inside.iter().fold(self.share.as_f64(), |part, outer| part * outer.share.as_f64())
    }
}

impl Job {
    /// The names of the cgroups that its processes are in.
    pub fn cgroup_names(&self) -> impl Iterator<Item = &str> {
        self.cgroups.iter().filter_map(|path| path.file_name()?.to_str()).chain(self.scope.as_deref())
    }

    /// As much of a job's name as a record keeps.
    pub fn shortened(name: &str) -> String {
        name.chars().take(64).collect()
    }
}

impl Holder {
    /// The process whose end, as a rule, ends the hold.
    pub fn process(&self) -> Option<ProcessId> {
        match self {
            Holder::Command { process, .. } | Holder::Shell { process, .. } => Some(*process),
            Holder::Job(job) => match job.until {
                Until::SupervisorEnds { process, .. } | Until::CallerEnds { process } => Some(process),
                Until::Epilog => None,
            },
            Holder::Newer | Holder::Unread => None,
        }
    }

    /// The additional group that marks every process of a Grid Engine job.
    pub fn group(&self) -> Option<u32> {
        let Holder::Job(job) = self else { return None };
        let Until::SupervisorEnds { group, .. } = job.until else { return None };
        group
    }

    /// Whether it is known to be something other than a job that the scheduler started.
    pub fn is_outside_the_scheduler(&self) -> bool {
        match self {
            Holder::Command { .. } | Holder::Shell { .. } => true,
            Holder::Job(job) => matches!(job.until, Until::CallerEnds { .. }),
            Holder::Newer | Holder::Unread => false,
        }
    }

    /// The id of the hold that this holder divides. A job divides none, even where it is booked to one.
    pub fn level<'a>(&self, inside: &'a [Enclosing]) -> Option<&'a str> {
        inside.last().filter(|_| !matches!(self, Holder::Job(_))).map(|outer| outer.id.as_str())
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Holder::Command { process, program, .. } => write!(out, "{program} (pid {})", process.pid),
            Holder::Shell { process, program, .. } => write!(out, "shell {program} (pid {})", process.pid),
            Holder::Job(job) => write!(out, "job {job}"),
            Holder::Newer => write!(out, "hold from a newer gpulock"),
            Holder::Unread => write!(out, "files in the pool, too many to read; remove what is not a lock"),
        }
    }
}

/// As its scheduler names it.
impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.labels.id.as_ref().map_or_else(|| self.id.to_string(), String::clone).fmt(out)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.number)?;
        self.task.map_or(Ok(()), |task| write!(out, ".{task}"))
    }
}
