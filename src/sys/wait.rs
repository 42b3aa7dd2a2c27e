//! Waiting with a deadline.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Which of `descriptors` can be read or have been hung up on; none if `deadline` comes first.
pub fn ready(descriptors: &[BorrowedFd], deadline: Instant) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> =
        descriptors.iter().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)).collect();
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        match poll(&mut polled, timeout) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        return Ok(polled.iter().map(|fd| fd.any() == Some(true)).collect());
    }
}

/// Starts a call that cannot be given a timeout. If nobody waits for it, its thread is left behind.
pub fn in_background<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<mpsc::Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    new_thread().spawn(move || drop(sender.send(call())))?;
    Ok(receiver)
}

/// Makes two calls side by side, or in turn if no thread can start.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let helper = new_thread().spawn_scoped(scope, &second);
        (first(), helper.ok().and_then(|it| it.join().ok()).unwrap_or_else(&second))
    })
}

/// With an explicit stack size, because the default can be set from the environment.
fn new_thread() -> thread::Builder {
    thread::Builder::new().stack_size(512 << 10)
}

/// Takes an exclusive `flock`, which lasts until the returned file and its copies are closed.
pub fn lock(file: File, limit: Duration) -> io::Result<File> {
    let deadline = Instant::now() + limit;
    lock_while(&file, limit, || Instant::now() < deadline).map(|_| file)
}

/// Takes an exclusive `flock`, asking `is_patient` after each `interval`. True if it had to wait.
pub fn lock_while(file: &File, interval: Duration, mut is_patient: impl FnMut() -> bool) -> io::Result<bool> {
    match super::dir::retry(|| file.try_lock()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        taken => return taken.map(|()| false),
    }
    let _alarm = super::signals::interrupt_every(interval)?;
    loop {
        match file.lock() {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            Err(_) if is_patient() => {}
            // One last try, since it may be this process that was stopped and so ran out of time.
            Err(_) => return file.try_lock().map(|()| true).map_err(|_| io::ErrorKind::TimedOut.into()),
            Ok(()) => return Ok(true),
        }
    }
}
