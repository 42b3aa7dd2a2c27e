//! The machine's clocks, with the shift of a time namespace taken out so that all processes agree.

use super::process::read;
use nix::time::ClockId;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

/// Changes at every boot. Some containers have their own, and it is empty where `/proc` hides it.
pub fn boot_id() -> &'static str {
    static ID: OnceLock<String> = OnceLock::new();
    ID.get_or_init(|| read("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned())
}

/// When this kernel started.
pub fn boot_time() -> SystemTime {
    SystemTime::now() - unshifted(ClockId::CLOCK_BOOTTIME, shifts().boottime)
}

/// A clock that all processes share and nobody sets.
pub fn uptime() -> Duration {
    unshifted(ClockId::CLOCK_MONOTONIC, shifts().monotonic)
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A start time from `/proc/PID/stat` as the rest of the machine reads it, or 0 if that cannot be known.
pub(super) fn unshifted_ticks(ticks: u64) -> u64 {
    const NANOSECONDS_PER_TICK: i128 = 10_000_000;
    match shifts().boottime {
        shift if shift % NANOSECONDS_PER_TICK != 0 => 0,
        shift => u64::try_from(i128::from(ticks) - shift / NANOSECONDS_PER_TICK).unwrap_or(0),
    }
}

fn unshifted(clock: ClockId, shift: i128) -> Duration {
    let shown = clock.now().map(Duration::from).unwrap_or_default();
    Duration::from_nanos(u64::try_from(shown.as_nanos() as i128 - shift).unwrap_or(0))
}

/// In nanoseconds.
struct Shifts {
    monotonic: i128,
    boottime: i128,
}

fn shifts() -> &'static Shifts {
    static SHIFTS: OnceLock<Shifts> = OnceLock::new();
    SHIFTS.get_or_init(|| {
        // Two lines of `CLOCK SECONDS NANOSECONDS`. Kernels without time namespaces have no such file.
        let text = read("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers = text.split_whitespace().filter_map(|word| word.parse::<i128>().ok());
        let mut next = || numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0);
        Shifts { monotonic: next(), boottime: next() }
    })
}
