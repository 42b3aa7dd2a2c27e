//! Ends holds in the jobs' pool, and keeps the logs, cgroups and job map in step with it.

use super::journal::{self, Ending};
use super::{confine, dcgm, old_file_modes, usage_log};
use crate::model::record::Job;
use crate::pool::hold::{Hold, JobHold};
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

/// Empties and removes the cgroups of the jobs that `chosen` picks. Their GPUs must not move on before that.
pub(super) fn kill_leftovers(
    root: Root,
    settings: &Settings,
    chosen: impl Fn(&str, &Job) -> bool,
) -> Result<(), PoolError> {
    let holds = Pool::Jobs.scan(settings)?.holds;
    for JobHold { job, record, .. } in holds.iter().filter_map(Hold::as_job_hold) {
        if let Some(shepherd) =
            record.holder.process().filter(|_| !job.cgroups.is_empty() && chosen(&record.node, &job))
        {
            // This checks that only root can have written the record.
            Writable::open(Side::Jobs(root), settings)?;
            confine::dissolve(root, &job.cgroups, shepherd)?;
        }
    }
    Ok(())
}

/// Reclaims what ended jobs held, and brings the job map in line with the rest.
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
    let mut pool = store.lock()?;
    let mut released = Vec::new();
    let removed =
        pool.release(chosen, &mut released).and(pool.forget_refusals(|it| chosen_refusal(&it.node, &it.job)));

    let remaining: Vec<_> =
        pool.scan.holds.iter().filter(|it| it.is_confirmed).filter_map(Hold::as_job_hold).collect();
    if let Some(Err(error)) = settings.dcgm_folder.as_ref().map(|folder| dcgm::update(folder, &remaining)) {
        journal::warn(settings, error);
    }
    let restored = old_file_modes::restore(&store.0.dir);
    let dead = std::mem::take(&mut pool.scan.dead);
    drop(pool);

    log(root, settings, &dead, Ending::Reclaimed);
    log(root, settings, &released, ending);
    Ok(removed.and(restored).map(|()| released)?)
}

/// Cleans up after records that have been removed, and logs each hold that has ended with them.
pub(super) fn log(root: Root, settings: &Settings, ended: &[Hold], ending: Ending) {
    for hold in ended.iter().filter_map(Hold::as_job_hold) {
        // A job that an administrator has released may still be running. Its watcher does this then.
        let _ = confine::remove_if_empty(root, &hold.job.cgroups);
    }
    let over = ended.iter().filter(|hold| !hold.record.devices.is_empty() && !hold.is_carried_on);
    for hold in over.filter_map(Hold::as_job_hold) {
        journal::ended(settings, &hold, ending);
        usage_log::record(root, settings, &hold, ending);
    }
}
