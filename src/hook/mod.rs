//! What root keeps for the site besides locks: logs, drained devices, device files and job maps.

pub mod confine;
mod dcgm;
pub mod journal;
pub mod usage_log;

use crate::host::Host;
use crate::pool::{Hold, PoolError, Side};
use journal::Ending;

/// Ends the holds of a pool that `chosen` picks, and returns them.
pub fn release(
    host: &Host,
    side: Side,
    ending: Ending,
    chosen: impl Fn(&Hold) -> bool,
) -> Result<Vec<Hold>, PoolError> {
    if host.pools.existing(side)?.is_none() {
        return Ok(Vec::new());
    }
    // This checks that only root can change the jobs' pool, which lists device files to hand back.
    let store = host.pools.writable(side)?;
    let pool = store.lock()?;
    let mut scan = pool.scan_and_sweep()?;
    let mut failure = Ok(());
    let mut is_released = |hold: &Hold| pool.release(hold).map_err(|error| failure = Err(error)).is_ok();
    let released: Vec<_> = scan.holds.extract_if(.., |hold| chosen(hold) && is_released(hold)).collect();
    scan.holds.retain(|hold| hold.is_confirmed);
    let mirrored = if side == Side::Jobs { mirror(host, &store.dir, &scan.holds) } else { Ok(()) };
    drop(pool);
    if side == Side::Jobs {
        note_ended(host, &scan.dead, Ending::Reclaimed);
        note_ended(host, &released, ending);
    }
    failure.and(mirrored).map(|()| released)
}

/// Ends a new hold that could not be handed to its holder.
pub fn take_back(host: &Host, hold: &Hold) -> Result<(), PoolError> {
    let is_it = |found: &Hold| found.writer == hold.writer && found.record.id == hold.record.id;
    release(host, hold.side, Ending::Reclaimed, is_it).map(drop)
}

/// Reclaims what ended jobs held, and brings device files and the job map in line with the rest.
pub fn reconcile(host: &Host) -> Result<(), PoolError> {
    release(host, Side::Jobs, Ending::Reclaimed, |_| false).map(drop)
}

/// Whether anything outside the pool has to follow it.
pub fn is_mirrored(host: &Host) -> bool {
    host.settings.confine || host.settings.dcgm_folder.is_some()
}

fn mirror(host: &Host, pool: &crate::sys::dir::Dir, holds: &[Hold]) -> Result<(), PoolError> {
    if let Some(Err(error)) = host.settings.dcgm_folder.as_ref().map(|folder| dcgm::update(folder, holds)) {
        journal::warn(&host.settings, error);
    }
    Ok(confine::update(&host.settings, pool, holds)?)
}

pub fn note_ended(host: &Host, holds: &[Hold], ending: Ending) {
    for hold in holds.iter().filter(|hold| !hold.record.devices.is_empty()) {
        journal::ended(&host.settings, hold, ending);
        usage_log::record(host, hold, ending);
    }
}
