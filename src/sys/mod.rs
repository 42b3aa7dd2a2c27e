//! System calls and procfs. All of the crate's `unsafe` is in this folder.

pub mod background;
pub mod cgroup;
pub mod child;
mod clock;
pub mod device_program;
pub mod dir;
pub mod family;
pub mod inbox;
pub mod keyboard;
pub mod last_words;
pub mod lifeline;
pub mod mark;
pub mod nvml;
pub mod open_files;
pub mod privilege;
pub mod process;
pub mod signals;
pub mod start;
pub mod stopwatch;
pub mod terminal;
pub mod users;
pub mod wait;

pub use clock::{boot_id, boot_time, unix_time, uptime};

use std::sync::OnceLock;

/// The host's name up to its first dot.
pub fn host_name() -> String {
    full_host_name().split('.').next().unwrap_or_default().to_owned()
}

pub fn full_host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn uid() -> u32 {
    static UID: OnceLock<u32> = OnceLock::new();
    *UID.get_or_init(|| nix::unistd::geteuid().as_raw())
}

/// The path by which others can run this program.
pub fn own_program() -> String {
    std::env::current_exe().map_or_else(|_| "gpulock".into(), |path| path.to_string_lossy().into_owned())
}

pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// The CPUs that this process may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let Ok(set) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)) else { return Vec::new() };
    (0..nix::sched::CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}
