//! The processor time that this thread has spent on a task. Being stopped, or starved, costs none.

use nix::time::ClockId;
use std::cell::OnceCell;
use std::time::{Duration, Instant};

/// Until then only the wall clock is read, which takes no system call.
const UNCOUNTED: Duration = Duration::from_millis(10);

pub struct Stopwatch {
    began: Instant,
    counted_from: OnceCell<Duration>,
}

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch { began: Instant::now(), counted_from: OnceCell::new() }
    }

    pub fn spent(&self) -> Duration {
        if self.began.elapsed() <= UNCOUNTED {
            return Duration::ZERO;
        }
        let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or_else(|_| self.began.elapsed(), Into::into);
        used.saturating_sub(*self.counted_from.get_or_init(|| used))
    }
}
