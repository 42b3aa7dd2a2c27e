//! Signals as events that can be polled.

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

const REQUESTS_TO_END: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// Readable when a child has ended or this process is asked to. After a fork it serves each side.
pub struct Inbox {
    signals: SignalFd,
    earlier_mask: SigSet,
}

pub struct Arrival {
    pub signal: Signal,
    /// As from a terminal, and not from another process.
    pub is_from_kernel: bool,
}

impl Inbox {
    pub fn open() -> io::Result<Inbox> {
        // Blocking an ignored signal would bring it back, and so undo `nohup`.
        Inbox::open_for(REQUESTS_TO_END.into_iter().filter(|&signal| !is_ignored(signal)))
    }

    pub fn open_for(signals: impl IntoIterator<Item = Signal>) -> io::Result<Inbox> {
        let set: SigSet = signals.into_iter().chain([Signal::SIGCHLD]).collect();
        let signals = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Inbox { signals, earlier_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    /// Empties the inbox, and returns the first request to end that was in it.
    pub fn take(&self) -> Option<Signal> {
        self.arrivals().map(|arrival| arrival.signal).reduce(|first, _| first)
    }

    /// Takes the signals out one by one, and drops those about children.
    pub fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        std::iter::from_fn(|| self.signals.read_signal().ok().flatten()).filter_map(|info| {
            let signal = Signal::try_from(info.ssi_signo as i32).ok().filter(|&it| it != Signal::SIGCHLD)?;
            Some(Arrival { signal, is_from_kernel: info.ssi_code == libc::SI_KERNEL })
        })
    }

    /// Lets signals act again, as they must in a program that is about to start.
    pub fn close(&self) {
        let _ = self.earlier_mask.thread_set_mask();
    }

    /// A shell leaves its loop only if the command died of Ctrl-C. Returns in a PID namespace's first process.
    pub fn die_of(&self, signal: Signal) {
        // SAFETY: no handler function is installed.
        let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
        let _ = raise(signal).and_then(|()| SigSet::from(signal).thread_unblock());
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

pub(super) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
