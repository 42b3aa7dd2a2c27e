//! `prolog` and `epilog` when a scheduler runs them.

use super::{Globals, print};
use crate::commands::shell::dialect::{Dialect, Script};
use crate::hook::journal;
use crate::host::Host;
use crate::model::variables::{self};
use crate::scheduler::slurm::hooks::Hook as SlurmHook;
use crate::scheduler::{JobError, Role, grid_engine, slurm};
use crate::settings::{Settings, Trust};
use crate::sys::process::{self, ProcessId};
use crate::sys::{self, start};
use crate::text::say;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Prolog,
    Epilog,
}

pub enum Hook {
    GridEngine(Box<grid_engine::Job>, Step),
    Slurm(SlurmHook),
}

impl Hook {
    /// A shepherd above this process settles it, whatever the job's owner has put in the environment.
    pub fn current(step: Step) -> Option<Hook> {
        let Some(shepherd) = process::ancestors().find(|process| process.is_daemon(grid_engine::SHEPHERD))
        else {
            return SlurmHook::current().map(|hook| match (hook, step) {
                (SlurmHook::Prolog | SlurmHook::TaskProlog, Step::Prolog)
                | (SlurmHook::Epilog, Step::Epilog) => Hook::Slurm(hook),
                _ => Hook::Slurm(SlurmHook::Other),
            });
        };
        let job = grid_engine::Job::under(shepherd, Role::RootHook)?;
        let may_be_work = step == Step::Prolog && !sys::is_root() && job.folder.as_ref()?.has_started();
        (job.is_outside_the_job() && !may_be_work).then(|| Hook::GridEngine(Box::new(job), step))
    }

    pub fn run(self, globals: &Globals) -> u8 {
        let on_failure = match self {
            Hook::GridEngine(_, Step::Prolog) => grid_engine::hooks::REQUEUE,
            Hook::Slurm(SlurmHook::TaskProlog) => 1,
            _ => 0,
        };
        // The owner chose the working directory, so no relative path may start there.
        let _ = std::env::set_current_dir("/");
        std::panic::set_hook(Box::new(move |panic| {
            say(panic);
            std::process::exit(on_failure.into());
        }));
        match self {
            Hook::GridEngine(job, step) => in_grid_engine(globals, &job, step),
            Hook::Slurm(SlurmHook::TaskProlog) => task_prolog(globals),
            Hook::Slurm(SlurmHook::Other) => 0,
            Hook::Slurm(hook) => in_slurmd(globals, hook),
        }
    }
}

/// Slurm passes its hooks no arguments.
pub fn slurm_without_arguments(globals: &Globals) -> Option<u8> {
    Some(Hook::Slurm(SlurmHook::current()?).run(globals))
}

fn in_grid_engine(globals: &Globals, job: &grid_engine::Job, step: Step) -> u8 {
    if sys::is_root() {
        start::lift_limits();
    }
    let host = globals.host_named(None, Trust::FileOnly).map_err(JobError::from);
    match step {
        Step::Prolog => host.and_then(|host| grid_engine::hooks::prolog(&host, job)).map_or_else(
            |error| {
                say(&error);
                grid_engine::hooks::exit_code(&error)
            },
            |()| 0,
        ),
        Step::Epilog => {
            let _ =
                host.and_then(|host| grid_engine::hooks::epilog(&host, job)).inspect_err(|error| say(error));
            0
        }
    }
}

fn in_slurmd(globals: &Globals, hook: SlurmHook) -> u8 {
    let Some(job) = slurm::Job::of_root_hook() else { return 0 };
    match globals.host(Trust::FileOnly) {
        // TaskProlog meets the same error, and tells the job.
        Err(error) => journal::warn(&Settings::default(), error),
        Ok(host) if hook == SlurmHook::Prolog => drop(slurm::hooks::prolog(&host, &job)),
        Ok(host) => {
            slurm::hooks::epilog(&host, &job).unwrap_or_else(|error| journal::warn(&host.settings, error))
        }
    }
    0
}

fn task_prolog(globals: &Globals) -> u8 {
    let daemon = process::ancestors().find(|process| process.is_daemon(slurm::STEP_DAEMON));
    let parent = || ProcessId::of(nix::unistd::getppid().as_raw());
    let job = daemon.and_then(|daemon| slurm::Job::under(daemon, Role::TaskHook));
    let job = job.or_else(|| slurm::Job::from_environment(parent()?, Role::TaskHook));
    let grant =
        |host: Host| job.as_ref().map_or(Err(JobError::Unidentified), |job| slurm::hooks::prolog(&host, job));
    let mut script = Script::new(Dialect::TaskProlog);
    let granted = globals.host(Trust::FileOnly).map_err(JobError::from).and_then(grant);
    // Standard error is discarded, so messages go through `print`.
    match &granted {
        Ok(None) => {}
        Ok(Some(variables)) => {
            script.set_all(variables);
            if let Some(caveat) = variables::caveat(variables).filter(|_| is_first_task()) {
                script.print(caveat);
            }
        }
        Err(error) => script.print(&error.to_string()),
    }
    u8::from(print(&script.text).is_err() || granted.is_err())
}

fn is_first_task() -> bool {
    std::env::var("SLURM_LOCALID").is_ok_and(|rank| rank == "0")
}
