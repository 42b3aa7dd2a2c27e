//! Turns what a driver says of a device's users into processes that can be recognised later.

use crate::model::node::GpuProcess;
use crate::sys::process::{Pid, Process, ProcessId};
use std::collections::BTreeMap;

/// The processes that a driver lists on one device, and the bytes that each has there.
#[derive(Default)]
pub struct MemoryUsers {
    /// Only those that compute. A process that only draws does not keep a GPU from being granted.
    pub computing: Vec<GpuProcess>,
    bytes: BTreeMap<u32, u64>,
}

impl MemoryUsers {
    pub fn add_computing(&mut self, pid: u32, bytes: u64) {
        if let Some(process) = self.add(pid, bytes)
            && !self.computing.iter().any(|known| known.id == process.id)
        {
            self.computing.push(GpuProcess { memory_mib: (bytes > 0).then_some(bytes >> 20), ..process });
        }
    }

    pub fn add_drawing(&mut self, pid: u32, bytes: u64) {
        self.add(pid, bytes);
    }

    /// A pid that names no process here, as the host's pids do in a container, accounts for nothing.
    fn add(&mut self, pid: u32, bytes: u64) -> Option<GpuProcess> {
        let process = describe(Pid::try_from(pid).ok()?)?;
        // A process that computes and draws is in two lists, with all of its memory in each.
        let known = self.bytes.entry(pid).or_default();
        *known = bytes.max(*known);
        Some(process)
    }

    /// The part of `used_bytes` that none of them accounts for, if there is any.
    pub fn unlisted_mib(&self, used_bytes: u64) -> Option<u64> {
        let rest = self.bytes.values().fold(used_bytes, |rest, bytes| rest.saturating_sub(*bytes));
        Some(rest >> 20).filter(|&mib| mib > 0)
    }
}

/// Uses only what the kernel keeps for itself. The `reader` module adds what is in the process's memory.
fn describe(pid: Pid) -> Option<GpuProcess> {
    let (id, uid, name) = match Process::of(pid) {
        Some(process) => (process.id(), process.real_uid(), process.name),
        // Under `hidepid` another user's process has no name, but it is there.
        None => (ProcessId::of(pid)?, None, "unknown".into()),
    };
    Some(GpuProcess { id, uid, name, hold_variable: None, memory_mib: None, utilisation_percent: None })
}
