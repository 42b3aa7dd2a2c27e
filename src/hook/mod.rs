//! All that a scheduler runs as root: the prolog, the epilog, the shepherd and the load sensor, and what they record.

mod closed_devices;
pub mod confine;
mod dcgm;
pub mod health_check;
pub mod journal;
pub mod load_sensor;
mod old_file_modes;
mod prolog;
pub mod release;
pub mod shepherd;
pub mod usage_log;
mod watcher;

use crate::acquire::device_source;
use crate::model::fault::Fault;
use crate::pool::Side;
use crate::scheduler::error::JobError;
use crate::scheduler::{Scheduler, Stage};
use crate::settings::{Settings, load::Overrides};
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
    match (overrides.load_for_hook(Privilege::Root(root), scheduler.node_name()), stage) {
        (Ok(settings), Stage::Prolog) if settings.observe => {
            observe(root, &settings.for_observing(), scheduler)
        }
        (Ok(settings), Stage::Prolog) => {
            if settings.confine {
                watcher::start(root, &settings, scheduler);
            }
            let granted = prolog::run(root, &settings, scheduler);
            let delivered =
                granted.and_then(|variables| variables.map_or(Ok(()), |it| scheduler.deliver(&it)));
            match delivered {
                Ok(()) => {}
                Err(error) if scheduler.have_job_print(&settings, &error) => {
                    journal::refused(&settings, scheduler.job().id, error)
                }
                Err(error) => return refuse(&settings, scheduler, &error),
            }
        }
        (Ok(settings), Stage::Epilog) => {
            // `observe` may have been switched while the job ran.
            epilog(root, &Settings { observe: false, ..settings.clone() }, scheduler);
            epilog(root, &settings.for_observing(), scheduler);
            scheduler.after_epilog(root, &settings);
        }
        (Err(error), Stage::Prolog) => return refuse(&Settings::default(), scheduler, &error.into()),
        (Err(error), Stage::Epilog) => say(error),
    }
    0
}

fn refuse(settings: &Settings, scheduler: &dyn Scheduler, error: &JobError) -> u8 {
    let note = if scheduler.refuse(settings, error) { " (requeued)" } else { "" };
    journal::refused(settings, scheduler.job().id, format_args!("{error}{note}"));
    scheduler.exit_code(error.fault())
}

/// Decides and logs as the prolog would, and tells the job nothing.
fn observe(root: Root, settings: &Settings, scheduler: &dyn Scheduler) {
    if let Err(error) = prolog::run(root, settings, scheduler) {
        journal::refused(settings, scheduler.job().id, error);
    }
}

fn epilog(root: Root, settings: &Settings, scheduler: &dyn Scheduler) {
    let is_over = |node: &str, job: &_| scheduler.epilog_ends(settings, node, job);
    let ended = release::kill_leftovers(root, settings, is_over);
    if let Err(error) = ended.and_then(|()| release::jobs(root, settings, Ending::Epilog, is_over)) {
        say(&error);
        journal::warn(settings, error);
    }
}

/// A prolog that was not given root. On a node without GPUs that does not matter.
pub fn run_unprivileged(scheduler: &dyn Scheduler, overrides: &Overrides) -> u8 {
    leave_the_owners_surroundings(scheduler.exit_code(Fault::Passing));
    let has_no_gpus = |settings: &Settings| {
        device_source(settings, Side::Users).load().is_ok_and(|it| it.devices.is_empty())
    };
    let error = match overrides.load_for_hook(Privilege::User, scheduler.node_name()) {
        Ok(settings) if settings.observe || has_no_gpus(&settings) => return 0,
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
