//! Tells, from procfs, whether the system call that a traced process is about to make concerns others.

use super::Sandbox;
use nix::libc;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

#[cfg(target_arch = "x86_64")]
const POLL: i64 = libc::SYS_poll;
#[cfg(not(target_arch = "x86_64"))]
const POLL: i64 = libc::SYS_ppoll;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Jobs,
    Users,
}

/// What a step looks at or changes. All locks of a pool count as one, since their names are drawn by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    /// Nothing that another contender could notice.
    Itself,
    /// Who is using a device.
    Use,
    Processes,
    /// Whether they have writers.
    Lifelines,
    /// The three above: what a waiter waits for, and what a command's end changes.
    Events,
    Existence(Pool),
    Mutex(Pool),
    Folders(Pool),
    /// Whether a lock has the file of this name.
    Entry(Pool, &'static str),
    /// Their length and mode. The text never changes.
    Records(Pool),
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub name: &'static str,
    object: Object,
    changes: bool,
    descriptor: i32,
}

impl Step {
    pub fn look(name: &'static str, object: Object) -> Step {
        Step { name, object, changes: false, descriptor: -1 }
    }

    pub fn change(name: &'static str, object: Object) -> Step {
        Step { changes: true, ..Step::look(name, object) }
    }

    /// Whether it can matter which of the two comes first.
    pub fn conflicts_with(self, other: Step) -> bool {
        use Object::{Events, Lifelines, Processes, Use};
        let is_shared = matches!(
            (self.object, other.object),
            (Events, Use | Processes | Lifelines) | (Use | Processes | Lifelines, Events)
        );
        (is_shared || self.object == other.object) && (self.changes || other.changes)
    }

    pub fn is_wait(self) -> bool {
        self.name == "wait"
    }

    /// A held mutex would be waited for in a thread, out of the tracer's sight.
    pub fn would_block(self, pid: Option<Pid>) -> bool {
        let Some(pid) = pid.filter(|_| self.name == "lock") else { return false };
        let mutex = File::open(format!("/proc/{pid}/fd/{}", self.descriptor)).unwrap();
        // Not by closing: another test's fork may have copied the descriptor.
        mutex.try_lock().map(|()| mutex.unlock().unwrap()).is_err()
    }

    /// Of the command that `run` has become, only the end counts.
    pub fn about_to_be_taken(pid: Pid, sandbox: &Sandbox, is_command: bool) -> Option<Step> {
        let call = Call::of(pid);
        let [first, second, third] = call.arguments;
        let at = || Some(call.file(first)?.join(call.text(second)));
        let (name, path, changes) = match call.number {
            libc::SYS_exit_group if is_command => return Some(Step::change("exit", Object::Events)),
            libc::SYS_exit_group => return Some(Step::look("exit", Object::Itself)),
            _ if is_command => return None,
            libc::SYS_execve => return Some(Step::look("exec", Object::Use)),
            libc::SYS_kill | libc::SYS_pidfd_open => return Some(Step::look("check", Object::Processes)),
            POLL => return call.is_for_a_pool().then(|| Step::look("wait", Object::Events)),
            libc::SYS_clock_nanosleep => {
                // Others get their turns anyway, so no time need pass.
                call.memory().write_all_at(&[0; size_of::<libc::timespec>()], third).unwrap();
                return None;
            }
            libc::SYS_write if first == 1 => return Some(Step::look("print", Object::Use)),
            libc::SYS_openat if third as i32 & libc::O_CREAT != 0 => ("create", at()?, true),
            libc::SYS_openat => ("open", at()?, false),
            libc::SYS_mkdirat => ("mkdir", at()?, true),
            libc::SYS_mknodat => ("mkfifo", at()?, true),
            libc::SYS_linkat => ("link", at()?, true),
            libc::SYS_unlinkat => ("remove", at()?, true),
            libc::SYS_flock => ("lock", call.file(first)?, true),
            libc::SYS_getdents64 => ("list", call.file(first)?, false),
            libc::SYS_read => ("read", call.file(first)?, false),
            libc::SYS_statx => ("inspect", call.file(first)?, false),
            libc::SYS_write => ("write", call.file(first)?, true),
            libc::SYS_fchmod => ("confirm", call.file(first)?, true),
            libc::SYS_close => ("close", call.file(first)?, true),
            _ => return None,
        };
        let within = |pool, folder| Some((pool, path.strip_prefix(sandbox.path(folder)).ok()?));
        let (pool, inner) = within(Pool::Jobs, "jobs").or_else(|| within(Pool::Users, "lock/pool"))?;
        let is_lifeline =
            inner.ends_with("alive") || (inner.starts_with("queue") && inner.extension().is_some());
        let opens_to_write = name == "open" && third as i32 & libc::O_RDWR != 0;
        let object = match name {
            "lock" => Object::Mutex(pool),
            "close" if call.details(first).contains("\nlock:") => Object::Mutex(pool),
            "close" if is_lifeline && call.is_open_for_writing(first) => Object::Lifelines,
            "read" | "open" if is_lifeline && (name == "read" || opens_to_write) => Object::Lifelines,
            "inspect" | "write" | "confirm" if inner.ends_with("record") => Object::Records(pool),
            "close" | "read" | "inspect" => return None,
            _ if inner.ends_with(".mutex") => return None,
            _ if inner.starts_with("queue") => Object::Queue,
            _ if inner.ends_with("record") => Object::Entry(pool, "record"),
            _ if is_lifeline => Object::Entry(pool, "alive"),
            "open" | "mkdir" if inner.as_os_str().is_empty() => Object::Existence(pool),
            _ => Object::Folders(pool),
        };
        let descriptor = if name == "lock" { first as i32 } else { -1 };
        Some(Step { name, object, changes: changes || opens_to_write, descriptor })
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {:?}", self.name, self.object)
    }
}

struct Call {
    pid: Pid,
    number: i64,
    arguments: [u64; 3],
}

impl Call {
    fn of(pid: Pid) -> Call {
        let line = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        let words: Vec<_> = line.split(' ').collect();
        let arguments = [1, 2, 3].map(|at| u64::from_str_radix(&words[at][2..], 16).unwrap());
        Call { pid, number: words[0].parse().unwrap(), arguments }
    }

    fn memory(&self) -> File {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.pid)).unwrap()
    }

    fn text(&self, address: u64) -> String {
        let mut bytes = [0; 512];
        self.memory().read_at(&mut bytes, address).unwrap();
        std::ffi::CStr::from_bytes_until_nul(&bytes).unwrap().to_string_lossy().into_owned()
    }

    fn file(&self, descriptor: u64) -> Option<PathBuf> {
        if descriptor as i32 == libc::AT_FDCWD {
            return Some(PathBuf::new());
        }
        let path = fs::read_link(format!("/proc/{}/fd/{}", self.pid, descriptor as i32)).ok()?;
        Some(path.to_str()?.trim_end_matches(" (deleted)").into())
    }

    fn details(&self, descriptor: u64) -> String {
        fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", self.pid)).unwrap()
    }

    fn is_open_for_writing(&self, descriptor: u64) -> bool {
        let link = fs::symlink_metadata(format!("/proc/{}/fd/{descriptor}", self.pid)).unwrap();
        !link.permissions().readonly()
    }

    /// Whether a `poll` is on anything but standard streams and the output of a query.
    fn is_for_a_pool(&self) -> bool {
        let [list, length, _] = self.arguments;
        length == 0 || {
            let mut first = [0; 4];
            self.memory().read_exact_at(&mut first, list).unwrap();
            let file = self.file(u32::from_ne_bytes(first).into()).unwrap();
            !file.to_string_lossy().starts_with("pipe:")
        }
    }
}
