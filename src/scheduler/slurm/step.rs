//! The steps that run on this machine, by what their daemons say.

use crate::sys::process::{self, Process};

pub const STEP_DAEMON: &str = "slurmstepd";

/// What a step daemon says it runs: `slurmstepd: [12.batch]`, `slurmstepd: [13.0+1]`.
#[derive(Clone, Copy)]
pub struct Step {
    pub job: u64,
    pub is_batch: bool,
}

impl Step {
    pub fn served_by(process: &Process) -> Option<Step> {
        let title = process.is_daemon(STEP_DAEMON).then(|| process.title())?;
        let (job, step) = title.split_once('[')?.1.split_once('.')?;
        Some(Step { job: job.parse().ok()?, is_batch: step.starts_with("batch") })
    }

    /// The jobs that have a step on this machine.
    pub fn running_jobs() -> Vec<u64> {
        process::all().filter_map(|process| Step::served_by(&process)).map(|step| step.job).collect()
    }
}
