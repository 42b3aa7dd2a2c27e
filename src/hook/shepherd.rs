//! `gpulock-shepherd`, Grid Engine's `shepherd_cmd`: runs the prolog, and then becomes the real shepherd.
//!
//! execd starts it for each job and each task on each host. The prolog runs in a child process, so that
//! nothing that happens to it, a crash included, can keep a job without GPUs from starting.

use super::confine::Confinement;
use super::{journal, prolog, watcher};
use crate::acquire::booked;
use crate::device::has_amd_driver;
use crate::model::{fault::Fault, variables, variables::Variables};
use crate::pool::{Side, asking::Asking};
use crate::scheduler::grid_engine::wrapper::Wrapper;
use crate::scheduler::{Scheduler, error::JobError};
use crate::settings::{Settings, load::Overrides};
use crate::sys::privilege::{self, Privilege, Root};
use crate::sys::start;
use crate::text::say;

/// What the child exits with. After any other end, it has decided nothing.
const START: u8 = 0;
const REFUSED: u8 = 3;
const CRASHED: &str = "the prolog crashed";

/// How a child gets the job's variables. After a crash, a second child only handles that failure.
type Step = fn(Root, &Settings, &Wrapper) -> Result<Option<Variables>, JobError>;

/// Returns only if the job does not start.
pub fn run() -> u8 {
    // execd passes root's real id, and its admin user's effective one.
    let found = privilege::as_root(|root| Some((root, Wrapper::of_this_process(root)?)));
    let Some((root, wrapper)) = found.flatten() else {
        say("gpulock-shepherd is for sge_execd to run, as its shepherd_cmd");
        return 2;
    };
    let in_child = |step: Step| {
        let code = start::in_child(|| privilege::as_root(|_| prepare(root, &wrapper, step)).unwrap_or(1));
        code.filter(|code| [START, REFUSED].contains(code))
    };
    let crashed: Step = |_, _, _| Err(JobError::Recorded(CRASHED.into()));
    match in_child(grant).or_else(|| in_child(crashed)) {
        Some(REFUSED) => {}
        None if wrapper.may_have_booked_gpus(&Settings::default()) => {
            wrapper.give_up(Fault::Passing, CRASHED)
        }
        _ => {
            let error = wrapper.become_shepherd();
            wrapper.give_up(Fault::Passing, format_args!("cannot start sge_shepherd: {error}"));
        }
    }
    1
}

fn prepare(root: Root, wrapper: &Wrapper, step: Step) -> u8 {
    super::leave_the_owners_surroundings(1);
    start::lift_limits();
    let scheduler = &wrapper.scheduler;
    let Ok(settings) = Overrides::default().load_for_hook(Privilege::Root(root), None) else { return 1 };
    let settings = if settings.observe { settings.for_observing() } else { settings };
    watcher::start(root, &settings, scheduler);
    let granted = step(root, &settings, wrapper);
    if settings.observe {
        granted.map_or_else(|error| journal::refused(&settings, scheduler.job().id, error), drop);
        return START;
    }
    let delivered = granted.and_then(|it| it.map_or(Ok(()), |variables| scheduler.deliver(&variables)));
    let Err(error) = delivered.or_else(|error| recover(root, &settings, wrapper, error)) else {
        return START;
    };
    super::refuse(&settings, scheduler, &error);
    wrapper.give_up(error.fault(), &error);
    REFUSED
}

/// The first of a job's tasks on a host takes the GPUs. Each later one adds a record to that hold.
fn grant(root: Root, settings: &Settings, wrapper: &Wrapper) -> Result<Option<Variables>, JobError> {
    let (scheduler, run) = (&wrapper.scheduler, wrapper.scheduler.job());
    if !wrapper.is_parallel_task() {
        return prolog::run(root, settings, scheduler);
    }
    let _one_task_at_a_time = Asking::wait(settings, Side::Jobs(root), run.id)?;
    let confinement = Confinement::enter(root, settings, scheduler);
    let cgroups = confinement.iter().flatten().flat_map(|it| it.cgroups.clone()).collect();
    let mut ended = Vec::new();
    let joined = booked::join(root, settings, run.id, &mut ended, |job| scheduler.as_task_of(job, cgroups));
    super::release::log(root, settings, &ended, journal::Ending::Reclaimed);
    let Some(record) = joined? else { return prolog::run(root, settings, scheduler) };
    confinement?.map_or(Ok(()), |it| it.apply(root, settings, &record.devices))?;
    Ok(Some(record.variables))
}

/// Succeeds if the shepherd is to start in spite of `error`, with no GPU.
fn recover(root: Root, settings: &Settings, wrapper: &Wrapper, error: JobError) -> Result<(), JobError> {
    let (scheduler, needs_gpus) = (&wrapper.scheduler, wrapper.may_have_booked_gpus(settings));
    if needs_gpus && !wrapper.has_client() {
        return Err(error);
    }
    let job = scheduler.job().id;
    let _ = scheduler.deliver(&variables::hiding(has_amd_driver()));
    let entered = Confinement::enter(root, settings, scheduler);
    match entered.and_then(|it| it.map_or(Ok(()), |it| it.apply(root, settings, &[]))) {
        // No job with GPUs starts on such a node. Any other failure could be the owner's way out.
        Err(error @ JobError::Unconfinable(_)) if !needs_gpus => {
            journal::warn(settings, format_args!("started job={job} unconfined: {error}"));
        }
        Err(error) => return Err(error),
        Ok(()) if needs_gpus => {
            wrapper.have_job_print(&error)?;
            journal::refused(settings, job, error);
        }
        Ok(()) => journal::warn(settings, format_args!("started job={job} without GPUs: {error}")),
    }
    Ok(())
}
