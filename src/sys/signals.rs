//! Signal masks, and an alarm for calls that have no timeout.

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, SigmaskHow, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use std::time::Duration;

/// Puts the earlier signal mask back when it is dropped.
pub struct Mask(Option<SigSet>);

pub fn block(signals: &[Signal]) -> Mask {
    Mask(signals.iter().copied().collect::<SigSet>().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
}

/// A process that is stopped while it has a mutex stops everybody.
pub fn block_stops() -> Mask {
    block(&[Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU])
}

/// For the last steps of a process, which must all happen. It must start no program after this.
pub fn refuse_interrupts() {
    std::mem::forget(block(&[Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP]));
}

/// Makes this thread's blocking calls fail with `EINTR` once per `interval`, until the result is dropped.
pub fn interrupt_every(interval: Duration) -> nix::Result<(Timer, Mask)> {
    // This signal does nothing by default either, so the handler can stay, and an exec removes it.
    let signal = Signal::SIGURG;
    extern "C" fn do_nothing(_: nix::libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe {
        sigaction(signal, &SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty()))
    }?;
    let mask = Mask(SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).ok());
    let to_this_thread =
        SigevNotify::SigevThreadId { signal, thread_id: nix::unistd::gettid().as_raw(), si_value: 0 };
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(to_this_thread))?;
    timer.set(
        Expiration::Interval(interval.max(Duration::from_millis(1)).into()),
        TimerSetTimeFlags::empty(),
    )?;
    Ok((timer, mask))
}

impl Drop for Mask {
    fn drop(&mut self) {
        let _ = self.0.map(|earlier| earlier.thread_set_mask());
    }
}
