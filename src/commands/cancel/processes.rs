//! Finds the processes of a request, and stops them.
//!
//! A pid in a record or a ticket is only its writer's word, so only the writer's own processes count.

use crate::pool::{heir, hold::Hold, queue::Waiter};
use crate::sys::mark;
use crate::sys::open_files::Access;
use crate::sys::process::{self, Liveness, Pid, Process, ProcessId};
use nix::sys::signal::{Signal, kill};
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(20);
/// How long a process gets to die of SIGKILL. One that has much memory, or is in a driver, needs seconds.
const KILL_LIMIT: Duration = Duration::from_secs(10);

/// The process that has the ticket open. In a container it has another pid than the ticket says.
pub fn of_waiter(waiter: &Waiter) -> Option<ProcessId> {
    let is_in_a_queue = |path: &Path| path.ancestors().any(|folder| folder.ends_with("queue"));
    let mut candidates = Process::of(waiter.ticket.pid).into_iter().chain(process::all());
    let has_it = |it: &Process| {
        it.real_uid() == Some(waiter.uid) && waiter.file.is_open_in(it.pid, Access::Write, is_in_a_queue)
    };
    candidates.find(has_it).map(|process| process.id())
}

/// What keeps `holds` alive, has their mark or is `known` already, and all that descends from those.
pub fn of_holds(holds: &[&Hold], known: &[ProcessId]) -> Vec<ProcessId> {
    let keepers: Vec<_> = holds.iter().filter_map(|hold| Some((heir::survivor(hold).pid()?, hold))).collect();
    let is_first = |process: &Process| {
        let is_writers = |hold: &Hold| process.real_uid() == Some(hold.writer());
        let is_marked = |id: String| holds.iter().any(|hold| hold.record.id == id && is_writers(hold));
        known.contains(&process.id())
            || keepers.iter().any(|&(pid, hold)| pid == process.pid && is_writers(hold))
            || mark::of(process.pid).is_some_and(is_marked)
    };
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    let mut found = Vec::new();
    for process in process::all().filter(|it| !it.ended && it.pid != std::process::id() as Pid) {
        if is_first(&process) { &mut found } else { children.entry(process.parent).or_default() }
            .push(process);
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found.iter().map(Process::id).collect()
}

/// Sends SIGTERM to what `find` gives, and after `grace` SIGKILL to what it gives then. `find` is told its
/// last answer, so that a process is not lost when its parent ends.
pub fn stop(grace: Duration, find: impl Fn(&[ProcessId]) -> Vec<ProcessId>) {
    let send = |process: &ProcessId, signal| kill(nix::unistd::Pid::from_raw(process.pid), signal);
    let alive = |mut processes: Vec<ProcessId>| {
        processes.retain(|process| process.liveness() != Liveness::Dead);
        processes
    };
    let mut left = alive(find(&[]));
    // Under `--max-time` and `launch`, gpulock would pass the signal on, and the command would get it twice.
    let parents: HashSet<_> = left.iter().filter_map(|it| Process::of(it.pid)).map(|it| it.parent).collect();
    let program = |pid| Process::of(pid)?.program();
    let passes_it_on = |pid| parents.contains(&pid) && program(pid) == std::env::current_exe().ok();
    for process in &left {
        let signal = (!passes_it_on(process.pid)).then_some(Signal::SIGTERM);
        let _ = send(process, signal).and_then(|()| send(process, Some(Signal::SIGCONT)));
    }
    let began = Instant::now();
    while !left.is_empty() && began.elapsed() < grace + KILL_LIMIT {
        std::thread::sleep(PAUSE);
        left = alive(find(&left));
        if began.elapsed() >= grace {
            left.retain(|process| send(process, Some(Signal::SIGKILL)).is_ok());
        }
    }
}
