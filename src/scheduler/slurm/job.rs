//! The Slurm job that this process belongs to.

use super::STEP_DAEMON;
use super::controller::Controller;
use super::report::Report;
use crate::device::Binding;
use crate::hook::journal;
use crate::host::Host;
use crate::pool::{Hold, JobId, Life, Scheduler, Side};
use crate::scheduler::{Asker, Facts, Identity, JobError, Role};
use crate::sys::process::{self, Process, ProcessId};
use std::cell::OnceCell;
use std::env::var;

/// Answers of ended jobs that hold no device do no harm, until they are this many.
const MOST_IDLE_RECORDS: usize = 512;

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

pub struct Job {
    identity: Identity,
    /// Whether this is the batch script, or about to become it.
    pub is_batch_step: bool,
    pub(super) report: OnceCell<Report>,
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    var(name).ok()?.parse().ok()
}

impl Job {
    fn new(number: u64, run: Option<u32>, life: Life, role: Role) -> Job {
        let id = JobId { scheduler: Scheduler::Slurm, number, task: None };
        Job {
            identity: Identity { id, run: run.unwrap_or(0), life, role },
            is_batch_step: false,
            report: OnceCell::new(),
        }
    }

    /// For Prolog and Epilog, whose environment is slurmd's own.
    pub fn of_root_hook() -> Option<Job> {
        Some(Job::new(
            number("SLURM_JOB_ID")?,
            number("SLURM_JOB_RESTART_COUNT"),
            Life::Allocation,
            Role::RootHook,
        ))
    }

    /// By its step daemon, which in a heterogeneous step knows the component's id when the environment does not.
    pub fn under(daemon: Process, role: Role) -> Option<Job> {
        // TaskProlog's parent is the task-to-be, a fork of the daemon.
        let daemon = daemon
            .and_ancestors()
            .take_while(|process| process.name.starts_with(STEP_DAEMON))
            .take(2)
            .last()?;
        let step = Step::served_by(&daemon)?;
        let life = Life::Keeper { process: daemon.id(), group: None };
        Some(Job {
            is_batch_step: step.is_batch,
            ..Job::new(step.job, number("SLURM_RESTART_COUNT"), life, role)
        })
    }

    /// By the environment alone, where no step daemon can be seen. The hold then lasts as long as the task or `caller`.
    pub fn from_environment(caller: ProcessId, role: Role) -> Option<Job> {
        let task = number("SLURM_TASK_PID").filter(|_| role == Role::TaskHook).and_then(ProcessId::of);
        let life =
            task.map_or(Life::Caller { process: caller }, |process| Life::Keeper { process, group: None });
        Some(Job::new(number("SLURM_JOB_ID")?, number("SLURM_RESTART_COUNT"), life, role))
    }

    pub(super) fn controller<'a>(&self, host: &'a Host) -> Controller<'a> {
        match self.identity.role {
            Role::RootHook => Controller::of_root_hook(host),
            _ => Controller::of_caller(host),
        }
    }
}

impl Asker for Job {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn ask(&self, host: &Host) -> Result<Facts, JobError> {
        let report = self.controller(host).report(self.identity.id.number)?;
        let report = self.report.get_or_init(|| report);
        Ok(Facts {
            booking: report.booking.clone(),
            binding: Binding::Ranks(report.cpus.clone()),
            run: report.restarts,
            // Only root's record is believed, and root's hook has these from slurmd.
            owner: number("SLURM_JOB_UID").or(report.owner_uid).unwrap_or_else(crate::sys::uid),
            user: var("SLURM_JOB_USER").unwrap_or_default(),
            name: report.name.clone(),
        })
    }

    /// Asks about holds whose Epilog has not run and that have no step here. No answer is not "gone".
    fn reclaim(&self, host: &Host) {
        if self.identity.role != Role::RootHook {
            return;
        }
        let holds = host.pools.scan(Side::Jobs, None).unwrap_or_default().holds;
        let (running, controller) = (Step::running_jobs(), self.controller(host));
        let deadline = std::time::Instant::now() + host.settings.query_timeout;
        let mut ended = Vec::new();
        for record in holds.iter().map(|hold| &hold.record) {
            let Some(job) = record.job().filter(|job| job.life == Life::Allocation) else { continue };
            // A refused job ends at once, so its record is most likely a leftover.
            let matters =
                !record.devices.is_empty() || record.refusal.is_some() || holds.len() > MOST_IDLE_RECORDS;
            if matters
                && !running.contains(&job.id.number)
                && std::time::Instant::now() < deadline
                && controller
                    .run_on(job.id.number, &record.node)
                    .is_ok_and(|run| run.is_none_or(|run| run > job.run))
            {
                ended.push(&record.id);
            }
        }
        let has_ended = |hold: &Hold| ended.contains(&&hold.record.id);
        if !ended.is_empty()
            && let Err(error) = crate::hook::release(host, Side::Jobs, journal::Ending::Reclaimed, has_ended)
        {
            journal::warn(&host.settings, error);
        }
    }
}
