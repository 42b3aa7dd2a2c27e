//! The state that a process inherits: put in order at the start, and handed on as it was found.

use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

/// Defines the C `main`. Rust's own start-up ignores SIGPIPE and opens closed streams, which a
/// command under `run` would inherit, and reads `/proc/self/maps`, which takes time.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $main().into()
        }
    };
}

/// Failed writes are to be errors, and children are to be waited for.
const DISPOSITIONS: [(Signal, SigHandler); 3] = [
    (Signal::SIGPIPE, SigHandler::SigIgn),
    (Signal::SIGXFSZ, SigHandler::SigIgn),
    (Signal::SIGCHLD, SigHandler::SigDfl),
];

struct StartState {
    ignored: [bool; DISPOSITIONS.len()],
    umask: Mode,
}

static INHERITED: OnceLock<StartState> = OnceLock::new();

pub fn settle() {
    let mut streams = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
    // SAFETY: the array has the three entries that poll is told of.
    unsafe { libc::poll(streams.as_mut_ptr(), 3, 0) };
    for _closed in streams.iter().filter(|stream| stream.revents & libc::POLLNVAL != 0) {
        // Fills the number until an exec, so that no message lands in a lock's file.
        std::mem::forget(open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty()));
    }
    let ignored = DISPOSITIONS.map(|(number, handler)| {
        // SAFETY: no handler function is installed.
        matches!(unsafe { signal(number, handler) }, Ok(SigHandler::SigIgn))
    });
    // glibc would map 64 MB for each thread, which takes time and counts against a job's limits.
    // SAFETY: it takes two integers, and there is no other thread yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    // Others must be able to read this user's locks.
    let _ = INHERITED.set(StartState { ignored, umask: umask(Mode::from_bits_truncate(0o022)) });
}

/// Makes `command` start with the signal dispositions and umask that gpulock was started with.
pub fn hand_on(command: &mut Command) -> &mut Command {
    let restore = || -> io::Result<()> {
        let Some(inherited) = INHERITED.get() else { return Ok(()) };
        for ((number, _), ignored) in DISPOSITIONS.into_iter().zip(inherited.ignored) {
            // SAFETY: no handler function is installed.
            unsafe { signal(number, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }?;
        }
        umask(inherited.umask);
        Ok(())
    };
    // SAFETY: the closure allocates nothing and makes only async-signal-safe calls.
    unsafe { command.pre_exec(restore) }
}

/// Grid Engine runs root's hooks under the limits that the job's owner asked for.
pub fn lift_limits() {
    use Resource::{RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_MEMLOCK};
    for resource in [RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_MEMLOCK] {
        if setrlimit(resource, RLIM_INFINITY, RLIM_INFINITY).is_err() {
            let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
        }
    }
}

/// Runs `work` in a process that the scheduler does not wait for. False if there can be none.
/// This process must have no other threads.
pub fn in_daemon(work: impl FnOnce()) -> bool {
    let detached = || {
        let _ = nix::unistd::setsid();
        let _ = std::env::set_current_dir("/");
        if let Ok(null) = open("/dev/null", OFlag::O_RDWR, Mode::empty()) {
            use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
        work();
        0
    };
    fork_for(detached).is_some()
}

/// Runs `work` in a child, and returns its exit code. `None` if it crashed, or could not be started.
/// This process must have no other threads.
pub fn in_child(work: impl FnOnce() -> u8) -> Option<u8> {
    let child = fork_for(work)?;
    let WaitStatus::Exited(_, code) = super::dir::retry(|| waitpid(child, None)).ok()? else { return None };
    code.try_into().ok()
}

fn fork_for(work: impl FnOnce() -> u8) -> Option<nix::unistd::Pid> {
    // SAFETY: with one thread, the child's copy of every lock is free.
    match unsafe { fork() }.ok()? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => {
            // The parent may have taken the shepherd's name.
            let _ = nix::sys::prctl::set_name(c"gpulock");
            std::process::exit(work().into())
        }
    }
}
