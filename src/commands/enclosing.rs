//! Finds the hold that the caller runs inside.

use crate::model::record::{Holder, Until};
use crate::model::variables::{self, HOLD, Variables};
use crate::pool::hold::Hold;
use crate::scheduler::slurm::step::Step;
use crate::sys::process::{Process, ProcessId};
use crate::sys::{self, mark, privilege::Privilege};
use std::cell::LazyCell;

/// The innermost live hold around this process: by its variable, or else by its mark, or else by descent.
pub fn hold<'a>(holds: &'a [Hold], inherited: &Variables, privilege: Privilege) -> Option<&'a Hold> {
    let is_ours = |hold: &&Hold| privilege.is_root() || hold.owner() == sys::uid();
    let with_id = |id: &str| holds.iter().filter(is_ours).find(|hold| hold.record.id == id);
    let marked = || with_id(&mark::of_this_process()?);
    // `sudo` and logins can reset the mark. A shell does not count here: what it started before its
    // `prolog` descends from it too.
    let descended = || by_descent(holds, |holder| !matches!(holder, Holder::Shell { .. }));
    variables::get(inherited, HOLD).and_then(with_id).or_else(marked).or_else(descended)
}

/// The hold of the job around this process. `qlogin` has nothing else to go by.
pub fn job_by_descent(holds: &[Hold]) -> Option<&Hold> {
    by_descent(holds, |holder| matches!(holder, Holder::Job(_))).filter(|hold| hold.is_trusted())
}

fn by_descent(holds: &[Hold], counts: fn(&Holder) -> bool) -> Option<&Hold> {
    let candidates = || holds.iter().filter(|hold| counts(&hold.record.holder) && !hold.is_known_by_name());
    let oldest = candidates().map(|hold| hold.record.holder.process().map_or(0, |it| it.started)).min()?;
    let line: Vec<_> = Process::current()?.and_ancestors().take_while(|it| it.started >= oldest).collect();
    let groups = LazyCell::new(|| nix::unistd::getgroups().unwrap_or_default());
    let is_around = |hold: &&Hold| {
        // Anybody can write a record that names any process.
        let may_hold = |process: &Process| hold.is_trusted() || process.real_uid() == Some(hold.writer());
        let is_holder = |id: ProcessId| line.iter().any(|process| process.id() == id && may_hold(process));
        let is_step_of = |job| line.iter().any(|it| Step::served_by(it).is_some_and(|step| step.job == job));
        hold.record.holder.process().is_some_and(is_holder)
            || hold
                .record
                .holder
                .group()
                .is_some_and(|group| hold.is_trusted() && groups.contains(&group.into()))
            || hold.record.job().is_some_and(|job| job.until == Until::Epilog && is_step_of(job.id.number))
    };
    candidates().filter(is_around).max_by_key(|hold| (hold.record.inside.len(), hold.record.since))
}
