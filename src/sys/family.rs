//! Forking, and stopping every process that descends from this one.

use super::process::{self, Pid, Process};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::ForkResult;
use nix::{libc, unistd};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long a thread that `wait::in_background` left behind gets to end.
const THREAD_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Returns the child's pid, and in the child `None`. The child must end in an exec or in `exit`.
pub fn fork() -> io::Result<Option<Pid>> {
    // Such a thread may hold a lock, which the child would then keep for ever.
    let deadline = Instant::now() + THREAD_LIMIT;
    while process::numbered_entries("/proc/self/task").count() > 1 {
        if Instant::now() >= deadline {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: with one thread, the child's copy of every lock is free.
    Ok(match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Some(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// A child that has ended, if there is one.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: waitpid fills in one integer. nix's own fails on a death by a real-time signal.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(status)))
}

/// As a shell would show it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8
}

/// Spares a look at every process of the node.
pub fn is_childless() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) == Err(Errno::ECHILD)
}

/// The processes that this one goes on to start, and all that they start in turn.
pub struct Family {
    /// Children that came with the process, as the `tee` does in `exec gpulock ... > >(tee log)`.
    strangers: HashSet<Pid>,
}

impl Family {
    /// From now on orphans become this process's children, so that no descendant gets out of sight.
    pub fn found() -> io::Result<Family> {
        if !process::is_proc_ours() {
            return Err(io::Error::other("/proc shows another PID namespace; mount this one's"));
        }
        nix::sys::prctl::set_child_subreaper(true)?;
        let earlier = Family { strangers: HashSet::new() }.members();
        Ok(Family { strangers: earlier.iter().map(|process| process.pid).collect() })
    }

    /// Zombies count. A child stays one until it is reaped here, so however quickly
    /// processes fork and exit during the scan, an empty answer is true.
    fn members(&self) -> Vec<Process> {
        if is_childless() {
            return Vec::new();
        }
        let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
        for process in process::all().filter(|process| !self.strangers.contains(&process.pid)) {
            children.entry(process.parent).or_default().push(process);
        }
        let mut members = Vec::new();
        let mut parents = vec![std::process::id() as Pid];
        while let Some(parent) = parents.pop() {
            let found = children.remove(&parent).unwrap_or_default();
            parents.extend(found.iter().map(|process| process.pid));
            members.extend(found);
        }
        members
    }

    /// Sends SIGTERM, and after `grace` SIGKILL. Returns when no member is left.
    pub fn stop(&self, grace: Duration) {
        let deadline = Instant::now() + grace;
        let mut asked = HashSet::new();
        let mut pause = Duration::from_millis(1);
        loop {
            while reap().is_some() {}
            let members = self.members();
            if members.is_empty() {
                return;
            }
            let is_first_round = asked.is_empty();
            for member in members {
                let send = |signal| kill(unistd::Pid::from_raw(member.pid), signal);
                // What a process starts in order to clean up is left alone while that process lives.
                let is_due = is_first_round || member.parent == std::process::id() as Pid;
                if Instant::now() >= deadline {
                    let _ = send(Signal::SIGKILL);
                } else if is_due && asked.insert(member.pid) {
                    let _ = send(Signal::SIGTERM).and_then(|()| send(Signal::SIGCONT));
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
