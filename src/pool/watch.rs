//! Sleeps until something happens that could free a device.

use super::format::{LIFELINE, RECORD, RECORD_LIMIT, Stored};
use super::hold::{Hold, liveness};
use super::queue::TICK;
use crate::model::record::Holder;
use crate::sys::lifeline::Lifeline;
use crate::sys::process::{Liveness, Pid, ProcessId, exit_signal};
use crate::sys::{dir, wait};
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

/// Leaves room under the usual limit of 1024 descriptors. The tick covers whatever is not watched.
const MOST_WATCHED: usize = 900;
/// How soon to look again at a holder that still seems to be ending.
const SOON: Duration = Duration::from_millis(5);

/// The reading end of a hold's lifeline, which is hung up on when the hold is released.
pub(super) fn open_lifeline(hold: &Hold) -> dir::Result<std::fs::File> {
    let lock = hold.locks.folder.open_dir(&hold.locks.names[0])?;
    // `NotFound` is to mean that the hold is gone, not that somebody made a lock by hand.
    lock.open_file(LIFELINE).or_else(|_| lock.open_file(RECORD))
}

/// Whether `hold` has been released, or its holder has died, since it was read. It reads only that lock.
pub fn has_ended(hold: &Hold) -> bool {
    let read = hold.locks.folder.open_dir(&hold.locks.names[0]).and_then(|it| it.read(RECORD, RECORD_LIMIT));
    let is_replaced = match read {
        Ok((bytes, _)) => Stored::parse(&bytes, "").is_none_or(|it| it.into_record().id != hold.record.id),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let is_held = || open_lifeline(hold).is_ok_and(|lifeline| Lifeline::is_held(&lifeline));
    is_replaced || liveness(&hold.record.holder, hold.pool(), is_held) == Liveness::Dead
}

#[derive(Default)]
pub struct Watch {
    /// Each with the pid whose end it tells of, if it does.
    events: Vec<(OwnedFd, Option<Pid>)>,
    /// The processes that could not be watched, as a rule because they had ended.
    ended: Vec<Pid>,
    /// Something ended between the decision and the start of the watch.
    missed: bool,
}

/// How a sleep ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Waking {
    Event,
    /// An event had come before the watch began.
    Missed,
    /// A tick, or the deadline.
    Timeout,
}

impl Watch {
    fn add(&mut self, event: impl Into<OwnedFd>, pid: Option<Pid>) {
        if self.events.len() < MOST_WATCHED {
            self.events.push((event.into(), pid));
        }
    }

    /// Watches a waiter's lifeline. `None` stands for a waiter that has just left.
    pub(super) fn add_ticket(&mut self, lifeline: Option<std::fs::File>) {
        match lifeline {
            Some(lifeline) => self.add(lifeline, None),
            None => self.missed = true,
        }
    }

    /// Watches for a process's end. False if that cannot be done.
    pub fn add_process(&mut self, process: &ProcessId) -> bool {
        self.add_pid_if(process, || process.liveness() != Liveness::Dead)
    }

    /// The pid is opened first and checked after, so that the descriptor is not of a later user of the pid.
    fn add_pid_if(&mut self, process: &ProcessId, is_still_its_pid: impl FnOnce() -> bool) -> bool {
        let signal = process.is_in_our_namespace().then(|| exit_signal(process.pid).ok()).flatten();
        let is_silent = |it: &OwnedFd| wait::ready(&[it.as_fd()], Instant::now()).is_ok_and(|it| !it[0]);
        let added = signal
            .filter(|it| is_silent(it) && is_still_its_pid())
            .map(|signal| self.add(signal, Some(process.pid)));
        self.ended.extend(added.is_none().then_some(process.pid));
        added.is_some()
    }

    pub fn add_hold(&mut self, hold: &Hold) {
        let is_command = matches!(hold.record.holder, Holder::Command { .. });
        let process = hold.record.holder.process();
        // It is slow to check that the pid is still the command's. If it is not, the next tick finds that out.
        if is_command && hold.is_confirmed && process.is_some_and(|it| self.add_pid_if(&it, || true)) {
            return;
        }
        if hold.is_known_by_name() {
            // The next look reads its lock.
            return self.missed = true;
        }
        let watches_process = process.is_some_and(|process| self.add_process(&process));
        let lifeline = match open_lifeline(hold) {
            Ok(reader) if reader.metadata().is_ok_and(|it| it.file_type().is_fifo()) => reader,
            Err(error) if error.kind() == ErrorKind::NotFound => return self.missed = true,
            _ => return,
        };
        let is_held = (is_command || !hold.is_confirmed) && Lifeline::is_held(&lifeline);
        if !hold.is_confirmed && !is_held {
            self.missed = true;
        } else if is_command && !is_held {
            let seen = process.and_then(|process| process.as_seen_here());
            self.missed |= !seen.is_some_and(|seen| self.add_process(&seen) || !seen.is_ending());
        } else {
            // A holder in a namespace below this one can be watched by the pid that it has here.
            let seen = process.filter(|_| !watches_process).and_then(|process| process.as_seen_here());
            let watches_process = watches_process || seen.is_some_and(|seen| self.add_process(&seen));
            self.missed |=
                !watches_process && liveness(&hold.record.holder, hold.pool(), || is_held) == Liveness::Dead;
            self.add(lifeline, None);
        }
    }

    /// Also gives the processes that have ended. `last` is how the sleep before this one ended.
    pub fn sleep(mut self, deadline: Option<Instant>, last: Option<Waking>) -> (Waking, Vec<Pid>) {
        let time = match (self.missed, last) {
            (false, _) => TICK,
            (true, Some(Waking::Missed)) => SOON,
            (true, _) => Duration::ZERO,
        };
        let wake = deadline.into_iter().fold(Instant::now() + time, Instant::min);
        let events: Vec<_> = self.events.iter().map(|(event, _)| event.as_fd()).collect();
        let ready = wait::ready(&events, wake).unwrap_or_default();
        self.ended.extend(self.events.iter().zip(&ready).filter_map(|((_, pid), &it)| pid.filter(|_| it)));
        let waking = match (self.missed, ready.contains(&true)) {
            (true, _) => Waking::Missed,
            (false, true) => Waking::Event,
            (false, false) => Waking::Timeout,
        };
        (waking, self.ended)
    }
}
