//! Finds the hold that the caller runs inside.

use crate::model::variables::{HOLD, Inherited};
use crate::pool::{Hold, Holder, Life, Scheduler, Side};
use crate::scheduler::slurm::Step;
use crate::sys;
use crate::sys::process::{Process, ProcessId};
use std::cell::LazyCell;

/// The innermost live hold around this process.
pub fn enclosing<'a>(holds: &'a [Hold], inherited: &Inherited) -> Option<&'a Hold> {
    // In a user namespace, such as Bazel's sandbox, root's records seem to be nobody's.
    let is_our_job =
        |hold: &Hold| hold.side == Side::Jobs && hold.record.job().is_some_and(|job| job.owner == sys::uid());
    let is_ours = |hold: &&Hold| sys::is_root() || hold.owner() == sys::uid() || is_our_job(hold);
    let named =
        inherited.get(HOLD).and_then(|id| holds.iter().filter(is_ours).find(|hold| hold.record.id == id));
    // For callers whose environment was cleared on the way. A shell does not count here:
    // what it started before its `prolog` descends from it too.
    named.or_else(|| by_descent(holds, |holder| !matches!(holder, Holder::Shell { .. })))
}

/// The hold of the job around this process. `qlogin` has nothing else to go by.
pub fn job_by_descent(holds: &[Hold]) -> Option<&Hold> {
    by_descent(holds, |holder| matches!(holder, Holder::Job(_)))
        .filter(|hold| hold.is_trusted() && hold.record.refusal.is_none())
}

fn by_descent(holds: &[Hold], counts: fn(&Holder) -> bool) -> Option<&Hold> {
    let candidates = || holds.iter().filter(|hold| counts(&hold.record.holder));
    let oldest = candidates().map(|hold| hold.record.holder.process().map_or(0, |it| it.started)).min()?;
    let line = Process::current()?.and_ancestors().take_while(|process| process.started >= oldest);
    let line: Vec<_> = line.collect();
    let groups = LazyCell::new(|| nix::unistd::getgroups().unwrap_or_default());
    let is_around = |hold: &&Hold| {
        let is_holder =
            |id: ProcessId| line.iter().any(|process| process.id() == id && vouches(process, hold));
        hold.record.holder.process().is_some_and(is_holder)
            || hold.group().is_some_and(|group| hold.is_trusted() && groups.contains(&group.into()))
            || hold.record.job().is_some_and(|job| {
                (job.id.scheduler, job.life) == (Scheduler::Slurm, Life::Allocation)
                    && line.iter().any(|it| Step::served_by(it).is_some_and(|step| step.job == job.id.number))
            })
    };
    candidates().filter(is_around).max_by_key(|hold| (hold.record.inside.len(), hold.record.since))
}

/// Anybody can write a record that names any process.
fn vouches(holder: &Process, hold: &Hold) -> bool {
    hold.is_trusted() || holder.real_uid() == Some(hold.writer)
}
