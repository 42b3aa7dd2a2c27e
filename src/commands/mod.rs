//! What people and their programs run. No root hook reaches this folder.

pub mod bazel;
pub mod booked;
pub mod cancel;
mod columns;
pub mod doctor;
pub mod drain;
mod enclosing;
pub mod error;
mod exports;
pub mod in_job;
pub mod launch;
mod notice;
pub mod release;
pub mod run;
pub mod shell;
mod slurm_step;
mod slurm_task;
pub mod status;
pub mod take;
mod time_limit;
mod traps;
pub mod usage;

use crate::model::record::Job;
use crate::scheduler::slurm;
use crate::settings::load::{self, Overrides, SettingsError};
use crate::settings::{Settings, Trust};
use crate::sys::privilege::Privilege;
use crate::text::{self, say};
use error::CommandError;

/// Who runs a command, and with which global options.
pub struct Invocation {
    pub overrides: Overrides,
    pub privilege: Privilege,
}

impl Invocation {
    pub fn settings(&self) -> Result<Settings, SettingsError> {
        self.overrides.load(Trust::Environment, slurm::job::node_name())
    }

    /// For `prolog` and `epilog` outside a hook. As root they could still be a hook that was not recognised.
    fn settings_for_shell(&self) -> Result<Settings, SettingsError> {
        if !self.privilege.is_root() {
            return self.settings();
        }
        let has_file = std::env::var_os("GPULOCK_CONFIG").is_some_and(|it| !it.is_empty());
        let keys = load::variables().into_iter().map(|(key, _)| key);
        let mut ignored = has_file.then(|| "config".to_owned()).into_iter().chain(keys);
        if let Some(key) = ignored.find(|key| ["config", "pool", "simulate"].contains(&key.as_str())) {
            say(format_args!(
                "as root, prolog and epilog ignore GPULOCK_{}; use --{key}",
                key.to_uppercase()
            ));
        }
        self.overrides.load(Trust::FileOnly(self.privilege), slurm::job::node_name())
    }
}

/// A job as people name it: `12`, Grid Engine's `12.3`, or Slurm's `7_5` and `12+1`.
#[derive(Clone)]
pub struct JobName {
    pub text: String,
    /// The first number.
    pub number: u64,
    /// Grid Engine's.
    pub task: Option<u64>,
}

impl std::str::FromStr for JobName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<JobName, Self::Err> {
        let invalid = |_| "give a job's id, such as 12, 12.3, 7_5 or 12+1";
        let (number, part) =
            text.split_once(['.', '_', '+']).map_or((text, None), |(number, part)| (number, Some(part)));
        let part = part.map(str::parse).transpose().map_err(invalid)?;
        Ok(JobName {
            text: text.into(),
            number: number.parse().map_err(invalid)?,
            task: part.filter(|_| text.contains('.')),
        })
    }
}

impl JobName {
    /// The number of an array or of a heterogeneous job names all of its parts, as it does for `scancel`.
    fn names(&self, job: &Job) -> bool {
        let label = job.labels.id.as_deref().unwrap_or_default();
        match self.task {
            _ if self.text.contains(['_', '+']) => label == self.text,
            Some(task) => job.id.number == self.number && job.id.task.unwrap_or(1) == task,
            None => job.id.number == self.number || label.split(['_', '+']).next() == Some(&self.text),
        }
    }
}

pub fn print(text: &str) -> Result<(), CommandError> {
    text::print(text).map_err(CommandError::Output)
}
