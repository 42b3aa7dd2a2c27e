//! Finds compute processes that run outside every hold.

use crate::model::node::{Device, GpuProcess};
use crate::model::variables::HOLD;
use crate::pool::Hold;
use crate::settings::Settings;
use crate::sys::process::{Liveness, Process};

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

fn works_for(found: &GpuProcess, hold: &Hold) -> bool {
    let Some(process) = Process::of(found.id.pid) else { return true };
    hold.contains(&process)
        || match process.environment() {
            Ok(variables) => variables.iter().any(|(name, value)| name == HOLD && *value == hold.record.id),
            // Another user's process, so its owner is all there is to go by.
            Err(_) => found.uid == Some(hold.owner()),
        }
}

pub fn describe(process: &GpuProcess) -> String {
    let user = process.uid.map_or_else(|| "another user".into(), crate::sys::users::name);
    format!("used outside gpulock by {user}'s {} (pid {})", process.name, process.id.pid)
}
