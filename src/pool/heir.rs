//! Finds the process that keeps a hold alive, for telling a person what to stop.

use super::format::LIFELINE;
use super::hold::{Hold, can_leave_orphans, is_orphan_of};
use super::watch::open_lifeline;
use crate::model::record::Holder;
use crate::sys::lifeline::Lifeline;
use crate::sys::open_files::{Access, FileId};
use crate::sys::process::{self, Liveness, Pid};

/// The holder if it lives, or else a process that it left behind, if one can be seen.
pub fn live_process(hold: &Hold) -> Option<Pid> {
    let holder = hold.record.holder.process()?;
    if let Some(seen) = holder.as_seen_here().filter(|seen| seen.liveness() != Liveness::Dead) {
        return Some(seen.pid);
    }
    let heir = match can_leave_orphans(&hold.record.holder) {
        true => process::all().find(|it| !it.ended && is_orphan_of(it, &hold.record.holder)),
        false => {
            let lifeline = FileId::of(&open_lifeline(hold).ok().filter(Lifeline::is_held)?.metadata().ok()?);
            let is_named = |path: &std::path::Path| {
                path.ends_with(LIFELINE)
                    && path.parent().is_some_and(|lock| hold.locks.names.iter().any(|it| lock.ends_with(it)))
            };
            process::all().find(|it| lifeline.is_open_in(it.pid, Access::Write, is_named))
        }
    };
    heir.map(|process| process.pid)
}

/// The holder, with a pid that can be stopped if its own process has ended.
pub fn describe(hold: &Hold) -> String {
    match (&hold.record.holder, live_process(hold)) {
        (Holder::Command { program, .. }, Some(pid)) => format!("{program} (pid {pid})"),
        (Holder::Shell { program, .. }, Some(pid)) => format!("shell {program} (pid {pid})"),
        (holder @ Holder::Shell { .. }, None) => {
            format!(
                "{holder}, which cannot be seen from here; if it has ended, run: gpulock release {}",
                hold.record.id
            )
        }
        (holder, _) => holder.to_string(),
    }
}
