//! What the kernel says about processes.

use nix::errno::Errno;
use nix::libc;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

pub type Pid = i32;

/// The kernel's fixed number for the PID namespace that the machine starts in.
pub const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// What can be seen of a holder. `Unknown` counts as held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Liveness {
    Live,
    Dead,
    Unknown,
}

/// Names one process for good: pids are reused, and differ between namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: Pid,
    /// Clock ticks after boot; 0 if that could not be read.
    pub started: u64,
    pub namespace: u64,
}

impl ProcessId {
    /// `pid` in our namespace, even if `hidepid` hides it.
    pub fn of(pid: Pid) -> Option<ProcessId> {
        let hidden = || exists(pid).then(|| ProcessId { pid, started: 0, namespace: pid_namespace() });
        Process::of(pid).map(|process| process.id()).or_else(hidden)
    }

    pub fn current() -> ProcessId {
        let pid = std::process::id() as Pid;
        Process::current().map_or(ProcessId { pid, started: 0, namespace: pid_namespace() }, |it| it.id())
    }

    /// Like `==`, but a start time that is not known matches any.
    pub fn is(&self, other: &ProcessId) -> bool {
        (self.pid, self.namespace) == (other.pid, other.namespace)
            && [0, other.started].contains(&self.started)
    }

    pub fn is_in_our_namespace(&self) -> bool {
        self.namespace == pid_namespace()
    }

    pub fn liveness(&self) -> Liveness {
        if !self.is_in_our_namespace() {
            // Only the machine's first namespace sees the processes of all others.
            return match liveness_of_any(|process| self.is_from_below(process)) {
                Liveness::Dead if pid_namespace() != FIRST_PID_NAMESPACE => Liveness::Unknown,
                seen => seen,
            };
        }
        if !exists(self.pid) {
            return Liveness::Dead;
        }
        match Process::of(self.pid) {
            Some(process) if self.started_with(&process) && !process.ended => Liveness::Live,
            Some(_) if is_proc_ours() => Liveness::Dead,
            _ => Liveness::Unknown,
        }
    }

    /// The same process by its pid in our namespace, if it lives there or in one below.
    pub fn as_seen_here(&self) -> Option<ProcessId> {
        if self.is_in_our_namespace() {
            return Some(*self);
        }
        all().find(|process| self.is_from_below(process)).map(|process| process.id())
    }

    fn started_with(&self, process: &Process) -> bool {
        self.started == process.started || self.started == 0 || process.started == 0
    }

    /// Whether `process` is this one, seen from an outer namespace.
    fn is_from_below(&self, process: &Process) -> bool {
        let has_its_pid = || match process.status_numbers("NSpid")[..] {
            // Kernels before 4.1 do not say.
            [] => true,
            [pid] => self.namespace == 0 && pid == self.pid as u32,
            [.., inner] => inner == self.pid as u32,
        };
        self.started_with(process) && has_its_pid()
    }

    /// Whether the process has at least begun to exit.
    pub fn is_ending(&self) -> bool {
        self.liveness() == Liveness::Dead || Process::of(self.pid).is_some_and(|process| process.exiting)
    }
}

/// One reading of `/proc/PID/stat`.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    /// The program's name, cut to 15 bytes by the kernel.
    pub name: String,
    pub started: u64,
    /// Dead, and only waiting for its parent to notice.
    pub ended: bool,
    pub exiting: bool,
}

impl Process {
    pub fn of(pid: Pid) -> Option<Process> {
        Process::at(&format!("/proc/{pid}/stat"), pid)
    }

    pub fn current() -> Option<Process> {
        Process::at("/proc/self/stat", std::process::id() as Pid)
    }

    fn at(stat: &str, pid: Pid) -> Option<Process> {
        const EXITING: u64 = 0x4;
        let mut buffer = [0; 1024];
        let length = File::open(stat).ok()?.read(&mut buffer).ok()?;
        let stat = String::from_utf8_lossy(&buffer[..length]);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.splitn(21, ' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Process {
            pid,
            parent: number(1)? as Pid,
            name: name.to_owned(),
            started: super::clock::unshifted_ticks(number(19)?),
            // A main thread that returned early shows as a zombie while the others work on.
            ended: matches!(fields[0], "Z" | "X") && number(17)? <= 1,
            exiting: number(6)? & EXITING != 0 && number(17)? <= 1,
        })
    }

    pub fn id(&self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.started, namespace: pid_namespace() }
    }

    /// This process, its parent, and so on upwards, as far as they can be seen.
    pub fn and_ancestors(self) -> impl Iterator<Item = Process> {
        lineage_from(self.parent, Some(self))
    }

    fn status_numbers(&self, key: &str) -> Vec<u32> {
        let status = read(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace().filter_map(|word| word.parse().ok()).collect()
    }

    pub fn real_uid(&self) -> Option<u32> {
        self.status_numbers("Uid").first().copied()
    }

    /// Whether this is root's program `name`, and not a user's that took the name.
    pub fn is_daemon(&self, name: &str) -> bool {
        self.name.starts_with(name) && self.real_uid() == Some(0)
    }

    pub fn program(&self) -> Option<std::path::PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.pid)).ok()
    }

    pub fn groups(&self) -> Vec<u32> {
        self.status_numbers("Groups")
    }

    /// Whether it is in a cgroup called `name`, or below it. Users can make cgroups of any name under their
    /// own service manager, so those do not count.
    pub fn is_in_cgroup(&self, name: &str) -> bool {
        let cgroups = read(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default();
        cgroups
            .lines()
            .any(|line| line.split('/').take_while(|it| !it.starts_with("user@")).any(|it| it == name))
    }

    /// The first word of the command line, which daemons rewrite to say what they serve.
    pub fn title(&self) -> String {
        let line = read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        line.split('\0').next().unwrap_or_default().to_owned()
    }

    /// The variables that the process was started with. Only its owner and root may look.
    pub fn environment(&self) -> io::Result<Vec<(String, String)>> {
        let block = read(format!("/proc/{}/environ", self.pid))?;
        let pairs = block.split('\0').filter_map(|entry| entry.split_once('='));
        Ok(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

/// A descriptor that becomes readable when the process ends. Needs Linux 5.3.
pub fn exit_signal(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: pidfd_open takes two integers and touches no memory.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Under `hidepid` a signal still tells a hidden process from a missing one.
pub fn exists(pid: Pid) -> bool {
    pid > 0 && nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None) != Err(Errno::ESRCH)
}

/// Reads each process only when it is asked for.
fn lineage_from(mut next: Pid, mut first: Option<Process>) -> impl Iterator<Item = Process> {
    std::iter::from_fn(move || {
        let process = first.take().or_else(|| Process::of(Some(next).filter(|&pid| pid > 0)?))?;
        next = process.parent;
        Some(process)
    })
}

/// This process's parent, grandparent and so on.
pub fn ancestors() -> impl Iterator<Item = Process> {
    lineage_from(nix::unistd::getppid().as_raw(), None)
}

pub fn all() -> impl Iterator<Item = Process> {
    numbered_entries("/proc").filter_map(Process::of)
}

/// Whether a running process passes `test`. The answer is `Dead` only if every process could be read.
pub fn liveness_of_any(test: impl Fn(&Process) -> bool) -> Liveness {
    let (mut saw_init, mut missed_one) = (false, false);
    for pid in numbered_entries("/proc") {
        match Process::of(pid) {
            Some(process) if !process.ended && test(&process) => return Liveness::Live,
            Some(_) => saw_init |= pid == 1,
            None => missed_one |= exists(pid),
        }
    }
    // `hidepid` hides other users' processes, and with them the first.
    if saw_init && !missed_one && is_proc_ours() { Liveness::Dead } else { Liveness::Unknown }
}

/// False in a new PID namespace that has kept the old `/proc`, whose numbers are other processes'.
pub fn is_proc_ours() -> bool {
    static IS_OURS: OnceLock<bool> = OnceLock::new();
    let is_own_pid = |pid: std::path::PathBuf| pid.as_os_str() == std::process::id().to_string().as_str();
    *IS_OURS.get_or_init(|| fs::read_link("/proc/self").is_ok_and(is_own_pid))
}

pub fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Reads a file of procfs or sysfs as text.
pub fn read(path: impl AsRef<std::path::Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    // Through `take`, which spares asking for a size that these files do not have.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn pid_namespace() -> u64 {
    static INODE: OnceLock<u64> = OnceLock::new();
    *INODE.get_or_init(|| fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()))
}
