//! The state of a device. Requests, `status`, `doctor` and the load sensor all go by this.

use super::node::{Device, GpuProcess};
use super::share::{Load, Share};

pub enum DeviceState<'a> {
    Free,
    /// Held in part.
    Shared,
    Held,
    Busy(OutsideUse<'a>),
    Drained(&'a str),
    Unhealthy(&'a str),
    Excluded,
}

/// Use of a device that no hold accounts for.
pub enum OutsideUse<'a> {
    Processes(Vec<&'a GpuProcess>),
    /// Memory whose user cannot be seen, as from inside a container.
    MemoryMib(u64),
}

/// What is known of one device at one moment.
pub struct Observation<'a> {
    pub device: &'a Device,
    pub is_excluded: bool,
    pub drain_reason: Option<&'a str>,
    /// What others hold of it, at the level of whoever asks.
    pub load: Load,
}

impl<'a> Observation<'a> {
    /// `intruders` lists the processes outside every hold, and `is_held` tells whether a hold at any level
    /// has the device. Each is called only if its answer matters.
    pub fn state(
        &self,
        intruders: impl FnOnce() -> Vec<&'a GpuProcess>,
        is_held: impl FnOnce() -> bool,
    ) -> DeviceState<'a> {
        match (&self.device.fault, self.drain_reason) {
            (Some(fault), _) => DeviceState::Unhealthy(fault),
            (None, Some(reason)) => DeviceState::Drained(reason),
            _ if self.is_excluded => DeviceState::Excluded,
            _ if !has_room(self.device, self.load, Share::LEAST) => DeviceState::Held,
            _ => match (intruders(), self.unexplained_memory()) {
                (processes, _) if !processes.is_empty() => {
                    DeviceState::Busy(OutsideUse::Processes(processes))
                }
                (_, Some(mib)) if !is_held() => DeviceState::Busy(OutsideUse::MemoryMib(mib)),
                _ if self.load == Load::IDLE => DeviceState::Free,
                _ => DeviceState::Shared,
            },
        }
    }

    /// Up to a quarter of a large card, or most of a small one, can be a desktop that cannot be seen.
    fn unexplained_memory(&self) -> Option<u64> {
        let total = self.device.memory_mib?;
        let desktop = (total / 4).max(4096).min(total / 4 * 3);
        self.device.unlisted_memory_mib.filter(|&used| used > desktop)
    }
}

pub fn has_room(device: &Device, load: Load, share: Share) -> bool {
    load.has_room_for(share) && (load == Load::IDLE || !device.is_exclusive)
}

impl DeviceState<'_> {
    /// Why it is out of service, if it is.
    pub fn outage(&self) -> Option<String> {
        match self {
            DeviceState::Unhealthy(fault) => Some(fault.to_string()),
            DeviceState::Drained(reason) => Some(format!("drained ({reason})")),
            _ => None,
        }
    }
}

/// One device with its state.
pub struct Condition<'a> {
    /// In the node's list of devices.
    pub position: usize,
    pub device: &'a Device,
    pub load: Load,
    pub state: DeviceState<'a>,
}

impl Condition<'_> {
    /// Which device is out of service and why, if this one is.
    pub fn outage(&self) -> Option<String> {
        Some(format!("GPU {}: {}", self.device.index, self.state.outage()?))
    }
}
