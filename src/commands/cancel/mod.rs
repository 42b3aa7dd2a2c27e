//! `gpulock cancel`: ends one's own waiting requests, and with `--running` one's commands.

mod processes;

use super::error::CommandError;
use super::{Invocation, time_limit::GRACE};
use crate::model::name::RequestName;
use crate::model::record::Holder;
use crate::pool::store::{Store, Writable};
use crate::pool::{Pool, heir, hold::Hold, queue};
use crate::settings::Settings;
use crate::sys::process::{Pid, ProcessId};
use crate::sys::{self, privilege::Privilege};
use crate::text::{join, say};
use std::time::Duration;

/// A waiter has nothing to save. This is only for `prolog` to tell its shell.
const WAITERS_GRACE: Duration = Duration::from_secs(1);

pub enum Requests {
    Pids(Vec<Pid>),
    Named(RequestName),
    All,
}

impl Requests {
    /// Root may name anybody's pid. A name and `--all` mean one's own even for root.
    fn include(&self, privilege: Privilege, uid: u32, pids: &[Pid], name: Option<&RequestName>) -> bool {
        let is_own = uid == sys::uid();
        match self {
            Requests::Pids(asked) => {
                (is_own || privilege.is_root()) && pids.iter().any(|it| asked.contains(it))
            }
            Requests::Named(asked) => is_own && name == Some(asked),
            Requests::All => is_own,
        }
    }
}

/// What became of the waiters that were asked for.
#[derive(Default)]
struct Cancelled {
    pids: Vec<Pid>,
    /// How many are in a container or sandbox whose processes cannot be seen from here.
    out_of_reach: usize,
}

pub fn run(invocation: &Invocation, requests: &Requests, running: bool) -> Result<u8, CommandError> {
    let (settings, privilege) = (invocation.settings()?, invocation.privilege);
    // The waiters go first, or they would start on the GPUs that the commands leave.
    let Cancelled { pids: mut matched, mut out_of_reach } = cancel_waiters(&settings, privilege, requests)?;
    say(format_args!("cancelled {}", counted(matched.len(), "waiting request")));

    let holds = Pool::Users.scan(&settings)?.holds;
    let (mut commands, mut shells) = (Vec::new(), Vec::new());
    for hold in holds.iter().filter(|hold| hold.record.job().is_none()) {
        let pids = pids_of(hold);
        if requests.include(privilege, hold.writer(), &pids, hold.record.name.as_ref()) {
            matched.extend(pids);
            match hold.record.holder {
                Holder::Command { .. } => commands.push(hold),
                Holder::Shell { .. } => shells.push(hold),
                _ => {}
            }
        }
    }
    // A command inside another that is stopped is a part of it, as a rank is of its cluster.
    let ids: Vec<_> = commands.iter().map(|hold| &hold.record.id).collect();
    commands.retain(|hold| !hold.record.inside.iter().any(|outer| ids.contains(&&outer.id)));

    let is_unmatched = matched.is_empty() && out_of_reach == 0;
    if running {
        let left = stop_commands(&settings, &commands, &holds)?;
        say(format_args!("stopped {}", counted(commands.len() - left, "running command")));
        out_of_reach += left;
    } else if !commands.is_empty() {
        say(format_args!(
            "left {} alone; add --running to stop what runs",
            counted(commands.len(), "command")
        ));
    }
    for shell in shells {
        say(format_args!(
            "{} keeps its GPUs until it ends or evaluates `gpulock epilog`",
            heir::describe(shell)
        ));
    }
    let problem = match requests {
        _ if out_of_reach > 0 => CancelError::OutOfReach(counted(out_of_reach, "request")),
        Requests::Named(name) if is_unmatched => {
            CancelError::NoSuchRequest(format!("the name {}", name.text))
        }
        Requests::Pids(asked) if asked.iter().any(|pid| !matched.contains(pid)) => {
            let unknown = asked.iter().filter(|pid| !matched.contains(pid));
            CancelError::NoSuchRequest(format!("pid {}", join(unknown, ", ")))
        }
        _ => return Ok(0),
    };
    Err(problem.into())
}

fn cancel_waiters(
    settings: &Settings,
    privilege: Privilege,
    requests: &Requests,
) -> Result<Cancelled, CommandError> {
    let mut cancelled = Cancelled::default();
    let Some(pool) = Store::open(Pool::Users, settings)?.map(Writable) else { return Ok(cancelled) };
    // Without the mutex, one waiter's end could let the next one start. If it is stuck, none can start anyway.
    let _mutex = pool.mutex(&|| {});
    let mut waiters = Vec::new();
    queue::each_waiter(&pool.0.dir, |waiter| {
        let includes =
            |pids: &[Pid]| requests.include(privilege, waiter.uid, pids, waiter.ticket.name.as_ref());
        if includes(&[waiter.ticket.pid]) {
            match processes::of_waiter(&waiter) {
                Some(process) => {
                    waiters.push(process);
                    cancelled.pids.push(waiter.ticket.pid);
                }
                None => cancelled.out_of_reach += 1,
            }
        }
    })?;
    processes::stop(WAITERS_GRACE, |_| waiters.clone());
    Ok(cancelled)
}

/// The pids by which `status` may have shown a hold.
fn pids_of(hold: &Hold) -> Vec<Pid> {
    hold.record.holder.process().map(|it| it.pid).into_iter().chain(heir::survivor(hold).pid()).collect()
}

/// Returns how many of `commands` still have their hold afterwards.
fn stop_commands(settings: &Settings, commands: &[&Hold], all: &[Hold]) -> Result<usize, CommandError> {
    let is_part_of = |hold: &Hold, command: &Hold| {
        let mut ids = hold.record.inside.iter().map(|outer| &outer.id).chain([&hold.record.id]);
        hold.writer() == command.writer() && ids.any(|id| *id == command.record.id)
    };
    let parts: Vec<_> = all.iter().filter(|hold| commands.iter().any(|it| is_part_of(hold, it))).collect();
    processes::stop(GRACE, |known: &[ProcessId]| processes::of_holds(&parts, known));
    let left = Pool::Users.scan(settings)?.holds;
    Ok(commands.iter().filter(|command| left.iter().any(|hold| is_part_of(hold, command))).count())
}

/// How many requests of this user wait.
pub fn own_waiters(settings: &Settings) -> Result<usize, CommandError> {
    let mut count = 0;
    if let Some(pool) = Store::open(Pool::Users, settings)? {
        queue::each_waiter(&pool.dir, |waiter| count += usize::from(waiter.uid == sys::uid()))?;
    }
    Ok(count)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[derive(Debug, thiserror::Error)]
pub enum CancelError {
    #[error("no request of yours has {0}; `gpulock status` lists them")]
    NoSuchRequest(String),
    #[error(
        "could not end {0}: a process is stuck, is another user's, or is outside this container; \
         see `gpulock status`"
    )]
    OutOfReach(String),
}
