//! Ends holds in the jobs' pool, and keeps the logs, device files and job map in step with it.

use super::journal::{self, Ending};
use super::{confine, dcgm, usage_log};
use crate::model::record::Job;
use crate::pool::hold::Hold;
use crate::pool::store::{Store, Writable};
use crate::pool::{Pool, Side, error::PoolError};
use crate::settings::Settings;
use crate::sys::privilege::Root;

/// Ends the holds and refusals of the jobs that `chosen` picks. It is given a node's name and a job.
pub fn jobs(
    root: Root,
    settings: &Settings,
    ending: Ending,
    chosen: impl Fn(&str, &Job) -> bool,
) -> Result<(), PoolError> {
    let is_chosen = |hold: &Hold| hold.record.job().is_some_and(|job| chosen(&hold.record.node, job));
    holds(root, settings, ending, is_chosen, &chosen).map(drop)
}

/// Reclaims what ended jobs held, and brings device files and the job map in line with the rest.
pub fn reconcile(root: Root, settings: &Settings) -> Result<(), PoolError> {
    jobs(root, settings, Ending::Reclaimed, |_, _| false)
}

/// Ends the holds and the refusals that are picked, and returns those holds.
pub fn holds(
    root: Root,
    settings: &Settings,
    ending: Ending,
    chosen: impl Fn(&Hold) -> bool,
    chosen_refusal: impl Fn(&str, &Job) -> bool,
) -> Result<Vec<Hold>, PoolError> {
    if Store::open(Pool::Jobs, settings)?.is_none() {
        return Ok(Vec::new());
    }
    // This checks that only root can change the pool, which lists device files to hand back.
    let store = Writable::open(Side::Jobs(root), settings)?;
    let mut pool = store.lock(&|| {})?;
    let mut released = Vec::new();
    let removed =
        pool.release(chosen, &mut released).and(pool.forget_refusals(|it| chosen_refusal(&it.node, &it.job)));

    let remaining: Vec<_> =
        pool.scan.holds.iter().filter(|it| it.is_confirmed).filter_map(Hold::as_job_hold).collect();
    if let Some(Err(error)) = settings.dcgm_folder.as_ref().map(|folder| dcgm::update(folder, &remaining)) {
        journal::warn(settings, error);
    }
    let confined = confine::update(settings, &store.0.dir, &remaining);
    let dead = std::mem::take(&mut pool.scan.dead);
    drop(pool);

    log(root, settings, &dead, Ending::Reclaimed);
    log(root, settings, &released, ending);
    Ok(removed.and(confined).map(|()| released)?)
}

pub(super) fn log(root: Root, settings: &Settings, ended: &[Hold], ending: Ending) {
    for hold in ended.iter().filter(|hold| !hold.record.devices.is_empty()).filter_map(Hold::as_job_hold) {
        journal::ended(settings, &hold, ending);
        usage_log::record(root, settings, &hold, ending);
    }
}
