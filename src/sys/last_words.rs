//! Output that a process still prints if SIGTERM ends it.

use super::inbox::is_ignored;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::sync::OnceLock;

static TEXT: OnceLock<String> = OnceLock::new();

pub fn on_sigterm(text: String) {
    extern "C" fn print_and_die(signal: libc::c_int) {
        let text = TEXT.get().map_or("", String::as_str);
        // SAFETY: both calls are async-signal-safe, and the text never changes.
        unsafe {
            libc::write(1, text.as_ptr().cast(), text.len());
            libc::raise(signal);
        }
    }
    if TEXT.set(text).is_ok() && !is_ignored(Signal::SIGTERM) {
        let once = SigAction::new(SigHandler::Handler(print_and_die), SaFlags::SA_RESETHAND, SigSet::empty());
        // SAFETY: the handler takes no lock and allocates nothing.
        let _ = unsafe { sigaction(Signal::SIGTERM, &once) };
    }
}
