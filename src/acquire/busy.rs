//! Finds compute processes that run outside every hold.

use crate::model::node::{Device, GpuProcess};
use crate::model::state::OutsideUse;
use crate::pool::hold::Hold;
use crate::settings::Settings;
use crate::sys::process::{Liveness, Process};
use crate::sys::{mark, users};
use crate::text::join;
use std::cell::LazyCell;

/// Display servers, MPS and monitoring daemons, which sit on a GPU without wanting it.
const BYSTANDERS: [&str; 16] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_x11",
    "kwin_wayland",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-persistenced",
    "nv-fabricmanager",
    "nv-hostengine",
    "dcgm-exporter",
    "nvidia-smi",
    "rocm-smi",
    "amd-smi",
];

/// The live processes on `device` that none of `holds` accounts for.
pub fn intruders<'a>(device: &'a Device, holds: &[Hold], settings: &Settings) -> Vec<&'a GpuProcess> {
    let holds = LazyCell::new(|| Vec::from_iter(holds.iter().filter(|hold| hold.record.has(&device.uuid))));
    let is_intruder = |found: &&GpuProcess| {
        let mut ignored = BYSTANDERS.into_iter().chain(settings.ignore_processes.iter().map(String::as_str));
        !ignored.any(|name| is_called(&found.name, name))
            && !works_for(found, &holds)
            && found.id.liveness() != Liveness::Dead
    };
    device.processes.iter().filter(is_intruder).collect()
}

/// The kernel keeps only the first 15 bytes of a program's name.
fn is_called(seen: &str, name: &str) -> bool {
    seen == name || (seen.len() == 15 && name.starts_with(seen))
}

/// Whether it works for one of `holds`. Nothing here waits for the process, which may be stuck on a dead mount.
pub fn works_for(found: &GpuProcess, holds: &[&Hold]) -> bool {
    if holds.is_empty() {
        return false;
    }
    let says_so = |hold: &&Hold| match &found.hold_variable {
        Some(variable) => *variable == hold.record.id,
        // Another user's process, so its owner is all there is to go by.
        None => found.uid == Some(hold.owner()),
    };
    let holders = holds.iter().filter_map(|hold| hold.record.holder.process());
    if holders.clone().any(|it| it.is(&found.id)) || holds.iter().any(says_so) {
        return true;
    }
    // Under `hidepid` another user's process may well be the holder's.
    let Some(process) = Process::of(found.id.pid) else { return true };
    let is_marked = || mark::of(process.pid).is_some_and(|id| holds.iter().any(|it| it.record.id == id));
    let groups = LazyCell::new(|| process.groups());
    let descends = || {
        let holders = Vec::from_iter(holders.filter_map(|it| it.as_seen_here()));
        let oldest = holders.iter().map(|it| it.started).min().unwrap_or(u64::MAX);
        let mut line = process.clone().and_ancestors().take_while(|it| it.started >= oldest);
        line.any(|it| holders.iter().any(|holder| holder.is(&it.id())))
    };
    is_marked()
        || holds.iter().filter_map(|it| it.record.holder.group()).any(|it| groups.contains(&it))
        || descends()
}

pub fn describe(usage: &OutsideUse) -> String {
    let name = |process: &&GpuProcess| {
        let user = process.uid.map_or_else(|| "another user".into(), users::name);
        format!("{user}'s {} (pid {})", process.name, process.id.pid)
    };
    match usage {
        OutsideUse::Processes(processes) => {
            format!("used outside gpulock by {}", join(processes.iter().map(name), ", "))
        }
        OutsideUse::MemoryMib(mib) => {
            format!("used outside gpulock: {mib} MiB are taken by a process that cannot be seen from here")
        }
    }
}
