//! For processes that stay behind while a command runs, and must keep nothing of its open.

use super::{family, process};
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::{stat::Mode, wait::waitpid};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Leaves the working folder, and closes every descriptor but `kept`. The standard streams become `/dev/null`.
/// The caller must use no other file that it had open, and must end in `exit`, which drops none of them.
pub fn let_go(kept: &[BorrowedFd]) {
    let _ = std::env::set_current_dir("/");
    let open_now: Vec<_> = process::numbered_entries("/proc/self/fd").collect();
    for fd in open_now.into_iter().filter(|&fd| fd > 2 && !kept.iter().any(|it| it.as_raw_fd() == fd)) {
        // SAFETY: whatever owns the descriptor is neither used nor dropped after this.
        unsafe { nix::libc::close(fd) };
    }
    if let Ok(null) = open("/dev/null", OFlag::O_RDWR, Mode::empty()) {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
}

/// Runs `work` in a process that is not this one's child, and that the usual requests to end do not stop.
/// By the time this returns, that process has none of this one's files open.
pub fn start(work: impl FnOnce()) -> io::Result<()> {
    let Some(child) = family::fork()? else {
        let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block();
        let _ = setsid();
        let_go(&[]);
        match family::fork() {
            Ok(None) => work(),
            Ok(Some(_)) => {}
            Err(error) => std::process::exit(error.raw_os_error().unwrap_or(nix::libc::EAGAIN)),
        }
        std::process::exit(0)
    };
    match super::dir::retry(|| waitpid(Pid::from_raw(child), None))? {
        nix::sys::wait::WaitStatus::Exited(_, errno @ 1..) => Err(io::Error::from_raw_os_error(errno)),
        _ => Ok(()),
    }
}
