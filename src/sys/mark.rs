//! Marks a hold's processes with the hold's id, as their soft `RLIMIT_LOCKS`.
//!
//! That limit limits nothing. It is inherited through `env -i` and sandboxes, and anybody can read it
//! without waiting for the process. Like a variable, it is only the user's word.

use super::process::{Pid, read};
use nix::libc;
use std::ptr::{null, null_mut};

/// Marks `pid` (0 for this process) and what it starts from now on. `None` takes the mark off.
pub fn set(pid: Pid, hold: Option<&str>) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call reads or fills in one `rlimit`, and its other pointer is null.
    unsafe {
        if libc::prlimit(pid, libc::RLIMIT_LOCKS, null(), &mut limit) == 0 {
            limit.rlim_cur = hold.and_then(|id| u64::from_str_radix(id, 16).ok()).unwrap_or(limit.rlim_max);
            libc::prlimit(pid, libc::RLIMIT_LOCKS, &limit, null_mut());
        }
    }
}

pub fn of(pid: Pid) -> Option<String> {
    let limits = read(format!("/proc/{pid}/limits")).ok()?;
    let soft = limits.split_once("Max file locks")?.1.split_whitespace().next()?;
    soft.parse().ok().map(as_id)
}

pub fn of_this_process() -> Option<String> {
    let (soft, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_LOCKS).ok()?;
    (soft != libc::RLIM_INFINITY).then(|| as_id(soft))
}

/// How a hold's id is written.
pub fn as_id(number: u64) -> String {
    format!("{number:012x}")
}
