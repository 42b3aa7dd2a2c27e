//! Prolog takes, TaskProlog tells, Epilog releases. Prolog and Epilog never fail: that drains the node.

use super::Job;
use crate::hook::journal;
use crate::host::Host;
use crate::model::variables::Variables;
use crate::pool::{Hold, Side};
use crate::scheduler::{Asker, JobError, Role, Verdict, grant};
use crate::sys::process::Process;
use crate::sys::{self, signals};
use nix::sys::signal::Signal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Prolog,
    TaskProlog,
    Epilog,
    /// TaskEpilog, and the hooks of srun and the controller.
    Other,
}

impl Hook {
    /// The hook that Slurm is running this process as, directly or through a site's script.
    pub fn current() -> Option<Hook> {
        match std::env::var("SLURM_SCRIPT_CONTEXT").ok()?.as_str() {
            // TaskProlog's value stays in the environment of the task, which by then is another program.
            "prolog_task" if has_task_started() => None,
            "prolog_task" => Some(Hook::TaskProlog),
            "prolog_slurmd" | "epilog_slurmd" if !sys::is_root() => None,
            "prolog_slurmd" => Some(Hook::Prolog),
            "epilog_slurmd" => Some(Hook::Epilog),
            "epilog_task" | "prolog_srun" | "epilog_srun" | "prolog_slurmctld" | "epilog_slurmctld" => {
                Some(Hook::Other)
            }
            _ => None,
        }
    }
}

fn has_task_started() -> bool {
    let task = std::env::var("SLURM_TASK_PID").ok().and_then(|pid| Process::of(pid.parse().ok()?));
    task.is_some_and(|task| !task.name.starts_with(super::STEP_DAEMON))
}

/// For Prolog and TaskProlog: the job's variables, or else a requeue where that is safe.
pub fn prolog(host: &Host, job: &Job) -> Result<Option<Variables>, JobError> {
    let identity = job.identity();
    grant(host, job).inspect_err(|error| {
        let may_help = !matches!(error, JobError::Recorded(_) | JobError::Amount(_))
            && error.verdict() != Verdict::Broken;
        let is_requeued = may_help && can_requeue(host, job) && {
            // The requeue ends this very job, and the exclusion has yet to follow.
            let _until_done = signals::block(&[Signal::SIGTERM]);
            job.controller(host).requeue(identity.id.number, job.report.get()).is_ok()
        };
        if identity.role == Role::RootHook {
            let note = if is_requeued { " (requeued)" } else { "" };
            journal::refused(&host.settings, identity.id, format_args!("{error}{note}"));
        }
    })
}

/// Only where the batch script is about to start. From anywhere else a requeue kills running work.
fn can_requeue(host: &Host, job: &Job) -> bool {
    let identity = job.identity();
    let (is_before_start, run) = match job.report.get() {
        Some(report) => {
            let is_batch_host = report.batch_host.as_ref() == Some(&host.settings.node)
                && report.het_offset.unwrap_or(0) == 0;
            let is_first = if identity.role == Role::RootHook { is_batch_host } else { job.is_batch_step };
            (is_first && report.is_batch && report.may_requeue, report.restarts)
        }
        None => (job.is_batch_step, identity.run),
    };
    is_before_start && run < host.settings.requeue_limit
}

/// By job and node, not by run: after a requeue Epilog already sees the next restart count.
pub fn epilog(host: &Host, job: &Job) -> Result<(), JobError> {
    let id = job.identity().id;
    let is_this_job = |hold: &Hold| {
        hold.record.node == host.settings.node && hold.record.job().is_some_and(|job| job.id == id)
    };
    Ok(crate::hook::release(host, Side::Jobs, journal::Ending::Epilog, is_this_job).map(drop)?)
}
