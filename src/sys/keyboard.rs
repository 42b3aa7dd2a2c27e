//! Ends the process at one key, without Enter, and leaves the terminal as it was however the process ends.

use super::wait;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, read, tcgetpgrp};
use std::io::{self, stdin, stdout};
use std::os::fd::AsFd;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// How soon the keyboard is taken again after `fg`.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// These neither end the process nor stop it in the foreground.
const HARMLESS: [Signal; 6] =
    [Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGURG, Signal::SIGWINCH, Signal::SIGTTIN, Signal::SIGTTOU];

static EARLIER_MODES: OnceLock<libc::termios> = OnceLock::new();
static IS_LISTENING: Mutex<bool> = Mutex::new(true);

/// Puts the terminal back when it is dropped.
pub struct QuitKey(());

impl QuitKey {
    /// A thread listens, so that the key also works while the caller waits for a driver.
    pub fn listen(key: u8) -> io::Result<QuitKey> {
        wait::in_background(move || {
            while !was_pressed(key) {}
            // Waits for the screen that is being drawn.
            let _output = stdout().lock();
            drop(QuitKey(()));
            std::process::exit(0)
        })?;
        Ok(QuitKey(()))
    }
}

impl Drop for QuitKey {
    fn drop(&mut self) {
        let _ = IS_LISTENING.lock().map(|mut is_listening| *is_listening = false);
        restore();
    }
}

fn was_pressed(key: u8) -> bool {
    if !IS_LISTENING.lock().is_ok_and(|is_listening| *is_listening && is_ours() && take_keyboard().is_ok()) {
        std::thread::sleep(LOOK_EVERY);
        return false;
    }
    let mut typed = [0; 64];
    let has_input = wait::ready(&[stdin().as_fd()], Instant::now() + LOOK_EVERY).is_ok_and(|it| it[0]);
    // After Ctrl-Z and `bg`, what is typed is for the shell.
    has_input && is_ours() && read(stdin(), &mut typed).is_ok_and(|length| typed[..length].contains(&key))
}

/// Whether standard input is a terminal that has this process in its foreground.
fn is_ours() -> bool {
    tcgetpgrp(stdin()) == Ok(getpgrp())
}

fn take_keyboard() -> nix::Result<()> {
    let mut modes = tcgetattr(stdin())?;
    let by_lines = LocalFlags::ICANON | LocalFlags::ECHO;
    if modes.local_flags.intersects(by_lines) {
        EARLIER_MODES.get_or_init(|| modes.clone().into());
        Signal::iterator().filter(|it| !HARMLESS.contains(it)).for_each(restore_before);
        modes.local_flags -= by_lines;
        modes.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        tcsetattr(stdin(), SetArg::TCSANOW, &modes)?;
    }
    Ok(())
}

fn restore_before(signal: Signal) {
    extern "C" fn restore_and_repeat(signal: libc::c_int) {
        restore();
        // SAFETY: `raise` touches no memory. The handler has been reset, so now the signal has its usual effect.
        unsafe { libc::raise(signal) };
    }
    let action = SigAction::new(
        SigHandler::Handler(restore_and_repeat),
        SaFlags::SA_RESETHAND | SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only calls that are safe in one, and an earlier action is put back unchanged.
    unsafe {
        // A signal that is ignored, as under `nohup`, stays so.
        if let Ok(earlier) = sigaction(signal, &action)
            && !matches!(earlier.handler(), SigHandler::SigDfl)
        {
            let _ = sigaction(signal, &earlier);
        }
    }
}

/// Safe in a signal handler.
fn restore() {
    if let Some(modes) = EARLIER_MODES.get().filter(|_| is_ours()) {
        // SAFETY: the call only reads one `termios`.
        unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, modes) };
    }
}
