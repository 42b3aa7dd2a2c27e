//! Who uses an NVIDIA card or MIG instance, and whether there can be a second user.

use super::health::{CardFault, optional};
use super::processes::MemoryUsers;
use crate::model::node::Device;
use crate::sys::nvml::{self, ProcessList};
use nvml_wrapper::Device as Card;
use nvml_wrapper::enum_wrappers::device::ComputeMode;

/// Fills in the processes and unlisted memory of `device`, and whether it is exclusive.
pub fn fill_in(device: &mut Device, card: &Card) -> Result<(), CardFault> {
    let used_before = used_bytes(card)?;
    let computing = optional(nvml::processes(card, ProcessList::Compute))?.unwrap_or_default();
    // These two lists may fail, because the memory of their processes then shows as unlisted.
    let mps_clients = nvml::processes(card, ProcessList::MpsClients).unwrap_or_default();
    let drawing = nvml::processes(card, ProcessList::Graphics).unwrap_or_default();
    let mut users = MemoryUsers::default();
    for &(pid, bytes) in computing.iter().chain(&mps_clients) {
        users.add_computing(pid, bytes);
    }
    for (pid, bytes) in drawing {
        users.add_drawing(pid, bytes);
    }
    // A process that starts or ends meanwhile is missing from the lists, and from one of the two figures.
    let used = used_before.min(used_bytes(card)?);
    device.memory_used_mib = used.map(|bytes| bytes >> 20);
    device.unlisted_memory_mib = used.and_then(|used| users.unlisted_mib(used));
    device.processes = users.computing;
    // MIG instances do not have their card's compute mode.
    device.is_exclusive = device.mig_parent.is_none()
        && mps_clients.is_empty()
        && matches!(optional(card.compute_mode())?, Some(ComputeMode::ExclusiveProcess));
    Ok(())
}

/// Without the driver's reserve, from driver 510 on.
fn used_bytes(card: &Card) -> Result<Option<u64>, CardFault> {
    // Memory that is a NUMA node, as on Grace Hopper, also holds the kernel's file cache.
    if card.numa_node_id().is_ok() {
        return Ok(None);
    }
    let used = card.memory_info().map(|memory| memory.used);
    optional(used.or_else(|_| nvml::total_and_used_memory(card).map(|(_, used)| used)))
}
