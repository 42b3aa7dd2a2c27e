//! Finds compute processes that run outside every hold.

use crate::model::node::{Device, GpuProcess};
use crate::model::state::OutsideUse;
use crate::pool::hold::Hold;
use crate::settings::Settings;
use crate::sys::process::{Liveness, Process};
use crate::sys::{mark, users};
use crate::text::join;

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
    let is_intruder = |found: &&GpuProcess| {
        let mut ignored = BYSTANDERS.into_iter().chain(settings.ignore_processes.iter().map(String::as_str));
        !ignored.any(|name| is_called(&found.name, name))
            && found.id.liveness() != Liveness::Dead
            && !holds.iter().any(|hold| hold.record.has(&device.uuid) && works_for(found, hold))
    };
    device.processes.iter().filter(is_intruder).collect()
}

/// The kernel keeps only the first 15 bytes of a program's name.
fn is_called(seen: &str, name: &str) -> bool {
    seen == name || (seen.len() == 15 && name.starts_with(seen))
}

/// Nothing here waits for the process, which may be stuck on a dead mount.
pub fn works_for(found: &GpuProcess, hold: &Hold) -> bool {
    let (id, holder) = (&hold.record.id, &hold.record.holder);
    let says_so = match &found.hold_variable {
        Some(variable) => variable == id,
        // Another user's process, so its owner is all there is to go by.
        None => found.uid == Some(hold.owner()),
    };
    // Under `hidepid` another user's process may well be the holder's.
    let Some(process) = Process::of(found.id.pid).filter(|_| !says_so) else { return true };
    let descends = || {
        holder.process().and_then(|it| it.as_seen_here()).is_some_and(|holder| {
            let mut line = process.clone().and_ancestors().take_while(|it| it.started >= holder.started);
            line.any(|it| it.id() == holder)
        })
    };
    mark::of(process.pid).as_ref() == Some(id)
        || holder.group().is_some_and(|group| process.groups().contains(&group))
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
