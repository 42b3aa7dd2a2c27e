//! Root's prolog: find the job, ask, acquire, confine, record, deliver.

use super::journal::{self, Ending};
use super::{confine::Confinement, old_file_modes, release};
use crate::acquire::{AcquireError, booked};
use crate::model::record::{Job, Record, Until};
use crate::model::{request::Request, variables::Variables};
use crate::pool::{Pool, Side};
use crate::scheduler::{BookedJob, Scheduler, error::JobError, inventory::Inventory};
use crate::settings::Settings;
use crate::sys::{privilege::Root, wait};
use std::time::Duration;

/// Records of ended jobs that hold no device do no harm, until they are this many.
const MOST_IDLE_RECORDS: usize = 512;

/// The variables to deliver. `None` on a node without GPUs.
pub fn run(
    root: Root,
    settings: &Settings,
    scheduler: &dyn Scheduler,
) -> Result<Option<Variables>, JobError> {
    // Find the job. A hook that is run twice gives the same answer.
    let this_run = scheduler.job();
    let is_this_run = |job: &Job| job.until == this_run.until;
    if let Some(variables) = this_run.earlier_answer(settings, &Pool::Jobs.scan(settings)?, is_this_run)? {
        return Ok(Some(variables));
    }

    // Ask the driver and the scheduler, side by side.
    let inventory = Inventory::start(settings, Side::Jobs(root))?;
    if inventory.has_no_gpus() {
        return Ok(None);
    }
    // Even with broken settings, because the answer tells how the job can be sent back.
    let ask = || scheduler.ask(settings);
    // The kernel takes milliseconds to move a process to a cgroup, so that is done meanwhile.
    let enter = || Confinement::enter(root, settings, scheduler);
    let (booked, confinement) = if settings.confine { wait::both(ask, enter) } else { (ask(), Ok(None)) };
    JobError::check_settings(settings)?;
    let (mut booked, confinement) = (booked?, confinement?);
    booked.job.cgroups.extend(confinement.iter().flat_map(|it| it.cgroups.clone()));

    // Acquire, confine and record. If that fails, the job's tasks need the reason.
    let record = grant(root, settings, scheduler, &booked, inventory, confinement).inspect_err(|error| {
        if booked.job.until == Until::Epilog {
            let _ = booked::leave_refusal(settings, Side::Jobs(root), &booked.job, error.to_string());
        }
    })?;
    Ok(Some(record.variables))
}

fn grant(
    root: Root,
    settings: &Settings,
    scheduler: &dyn Scheduler,
    booked: &BookedJob,
    inventory: Inventory,
    confinement: Option<Confinement>,
) -> Result<Record, JobError> {
    if booked.job.run > 0 {
        release::jobs(root, settings, Ending::Reclaimed, |node, job| booked.supersedes(settings, node, job))?;
    }
    let node = inventory.finish(booked.booked_nothing())?;
    let (request, new) = scheduler.plan(settings, booked, &node, Side::Jobs(root))?;
    // In a trial, the site's own scripts have put the jobs on other GPUs than these holds say.
    let request = Request { ignore_busy: settings.observe, ..request };
    let take = |patience| {
        let mut ended = Vec::new();
        let taken = booked::take(settings, node.clone(), &request, &new, patience, &mut ended);
        release::log(root, settings, &ended, Ending::Reclaimed);
        taken
    };
    let hold = match take(Duration::ZERO) {
        Err(AcquireError::Shortage(_)) => {
            reclaim(root, settings, scheduler).unwrap_or_else(|error| journal::warn(settings, error));
            take(scheduler.patience(settings))?
        }
        taken => taken?,
    };

    let enforce = || {
        if settings.dcgm_folder.is_some() || settings.job_pool.join(old_file_modes::LIST).exists() {
            release::reconcile(root, settings)?;
        }
        confinement.map_or(Ok(()), |it| it.apply(root, settings, &hold.record.devices))
    };
    if let Err(error) = enforce() {
        release::holds(
            root,
            settings,
            Ending::Reclaimed,
            |it| it.identity() == hold.identity(),
            |_, _| false,
        )?;
        return Err(error);
    }
    hold.as_job_hold().inspect(|hold| journal::granted(settings, hold));
    Ok(hold.record)
}

/// Frees what jobs hold whose epilog never ran, which only the scheduler can tell.
fn reclaim(root: Root, settings: &Settings, scheduler: &dyn Scheduler) -> Result<(), JobError> {
    let scan = Pool::Jobs.scan(settings)?;
    let records = scan.holds.iter().map(|hold| &hold.record);
    let holding = records.filter(|it| !it.devices.is_empty() || scan.holds.len() > MOST_IDLE_RECORDS);
    // A refused job ends at once, so a refusal that is still here has most likely missed its epilog.
    let refused = scan.refusals.iter().map(|it| (it.node.as_str(), &it.job));
    let suspects = holding.filter_map(|it| Some((it.node.as_str(), it.job()?))).chain(refused);
    let gone = scheduler
        .have_left(settings, &Vec::from_iter(suspects.filter(|(_, job)| job.until == Until::Epilog)));
    if !gone.is_empty() {
        let is_gone = |node: &str, job: &Job| {
            gone.iter().any(|it| (it.0, it.1.id, it.1.run) == (node, job.id, job.run))
        };
        release::jobs(root, settings, Ending::Reclaimed, is_gone)?;
    }
    Ok(())
}
