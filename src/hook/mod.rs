//! All that a scheduler runs as root: the prolog, the epilog and the load sensor, and what they record.

mod confine;
mod dcgm;
pub mod journal;
pub mod load_sensor;
mod prolog;
pub mod release;
pub mod usage_log;

use crate::acquire::device_source;
use crate::pool::Side;
use crate::scheduler::error::{Fault, JobError};
use crate::scheduler::{Scheduler, Stage};
use crate::settings::{Settings, Trust, load::Overrides};
use crate::sys::privilege::{Privilege, Root};
use crate::sys::{self, start};
use crate::text::say;
use journal::Ending;

/// Runs a prolog or an epilog, and returns its exit code.
pub fn run(root: Root, stage: Stage, scheduler: &dyn Scheduler, overrides: &Overrides) -> u8 {
    // An epilog that fails would put a finished job back in the queue, or drain the node.
    leave_the_owners_surroundings(if stage == Stage::Prolog {
        scheduler.exit_code(Fault::Passing)
    } else {
        0
    });
    start::lift_limits();
    let settings = match overrides.load(Trust::FileOnly(Privilege::Root(root)), scheduler.node_name()) {
        Ok(settings) => settings,
        Err(error) => return fail(&Settings::default(), stage, scheduler, &error.into()),
    };
    let result = match stage {
        Stage::Prolog => prolog::run(root, &settings, scheduler),
        Stage::Epilog => {
            let is_over = |node: &str, job: &_| scheduler.epilog_ends(&settings, node, job);
            release::jobs(root, &settings, Ending::Epilog, is_over).map_err(JobError::from)
        }
    };
    result.map_or_else(|error| fail(&settings, stage, scheduler, &error), |()| 0)
}

fn fail(settings: &Settings, stage: Stage, scheduler: &dyn Scheduler, error: &JobError) -> u8 {
    if stage == Stage::Epilog {
        say(error);
        journal::warn(settings, error);
        return 0;
    }
    let note = if scheduler.refuse(settings, error) { " (requeued)" } else { "" };
    journal::refused(settings, scheduler.job().id, format_args!("{error}{note}"));
    scheduler.exit_code(error.fault())
}

/// A prolog that was not given root. On a node without GPUs that does not matter.
pub fn run_unprivileged(scheduler: &dyn Scheduler, overrides: &Overrides) -> u8 {
    leave_the_owners_surroundings(scheduler.exit_code(Fault::Passing));
    let error = match overrides.load(Trust::FileOnly(Privilege::User), scheduler.node_name()) {
        Ok(settings)
            if device_source(&settings, Side::Users).load().is_ok_and(|it| it.devices.is_empty()) =>
        {
            return 0;
        }
        Ok(_) => JobError::NotRoot(sys::own_program()),
        Err(error) => error.into(),
    };
    scheduler.refuse(&Settings::default(), &error);
    scheduler.exit_code(error.fault())
}

/// The owner chose the working directory, so no relative path may start there. A panic exits with `code`.
pub fn leave_the_owners_surroundings(code: u8) {
    let _ = std::env::set_current_dir("/");
    std::panic::set_hook(Box::new(move |panic| {
        say(panic);
        std::process::exit(code.into());
    }));
}
