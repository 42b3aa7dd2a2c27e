//! Finds the process that keeps a hold alive, for telling a person what to stop.

use super::format::LIFELINE;
use super::hold::{Hold, can_leave_orphans, is_orphan_of};
use super::watch::{has_ended, open_lifeline};
use crate::model::record::Holder;
use crate::sys::lifeline::Lifeline;
use crate::sys::mark;
use crate::sys::open_files::{Access, FileId};
use crate::sys::process::{self, Liveness, Pid, Process};

/// What can be seen of the process that keeps a hold.
pub enum Survivor {
    /// The one that took it.
    Holder(Pid),
    /// One that the holder left behind.
    Heir(Process),
    /// The holder has ended, and what it left behind cannot be seen.
    UnseenHeir,
    Unseen,
}

impl Survivor {
    pub fn pid(&self) -> Option<Pid> {
        match self {
            Survivor::Holder(pid) | Survivor::Heir(Process { pid, .. }) => Some(*pid),
            Survivor::UnseenHeir | Survivor::Unseen => None,
        }
    }

    /// An heir goes by its own name.
    pub fn program_or<'a>(&'a self, holders: &'a str) -> &'a str {
        if let Survivor::Heir(heir) = self { &heir.name } else { holders }
    }
}

pub fn survivor(hold: &Hold) -> Survivor {
    let Some(holder) = hold.record.holder.process() else { return Survivor::Unseen };
    if let Some(seen) = holder.as_seen_here().filter(|seen| seen.liveness() != Liveness::Dead) {
        return Survivor::Holder(seen.pid);
    }
    match heir(hold) {
        Some(heir) => Survivor::Heir(heir),
        None if holder.liveness() == Liveness::Dead => Survivor::UnseenHeir,
        None => Survivor::Unseen,
    }
}

fn heir(hold: &Hold) -> Option<Process> {
    if can_leave_orphans(&hold.record.holder) {
        return process::all().find(|it| !it.ended && is_orphan_of(it, &hold.record.holder));
    }
    // Its lock may be another hold's by now, and searching every process's files is slow.
    if has_ended(hold) {
        return None;
    }
    let lifeline = FileId::of(&open_lifeline(hold).ok().filter(Lifeline::is_held)?.metadata().ok()?);
    let is_named = |path: &std::path::Path| {
        path.ends_with(LIFELINE)
            && path.parent().is_some_and(|lock| hold.locks.names.iter().any(|it| lock.ends_with(it)))
    };
    process::all().find(|it| lifeline.is_open_in(it.pid, Access::Write, is_named)).or_else(|| {
        // Another user's descriptors cannot be read, but the mark can.
        let is_marked = |it: &Process| {
            !it.ended
                && mark::of(it.pid).as_ref() == Some(&hold.record.id)
                && it.real_uid() == Some(hold.owner())
        };
        process::all().filter(is_marked).min_by_key(|it| it.started)
    })
}

/// The holder, or what it left behind, with a pid only if that can be stopped.
pub fn describe(hold: &Hold) -> String {
    let survivor = survivor(hold);
    match (&hold.record.holder, survivor.pid()) {
        (Holder::Command { program, .. }, Some(pid)) => {
            format!("{} (pid {pid})", survivor.program_or(program))
        }
        (Holder::Command { program, .. }, None) if matches!(survivor, Survivor::Unseen) => {
            format!("{program}, which cannot be seen from here")
        }
        (Holder::Shell { program, .. }, Some(pid)) => format!("shell {program} (pid {pid})"),
        (holder @ Holder::Shell { .. }, None) => {
            format!(
                "{holder}, which cannot be seen from here; if it has ended, run: gpulock release {}",
                hold.record.id
            )
        }
        _ => hold.holder_in_words(),
    }
}
