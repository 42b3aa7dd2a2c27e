//! How hard each GPU works. Only `gpulock status` asks, so no grant waits for these calls.

use super::kernel::KernelFiles;
use crate::model::node::Device;
use nvml_wrapper::{Device as Card, error::NvmlError};
use std::time::{Duration, SystemTime};

/// NVML's longest sampling period.
const PERIOD: Duration = Duration::from_secs(1);

/// For a whole card: under MIG the driver has no such figures.
pub fn add_nvidia(device: &mut Device, card: &Card) {
    device.utilisation_percent = card.utilization_rates().ok().map(|rates| rates.gpu);
    if device.processes.is_empty() {
        return;
    }
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(PERIOD);
    // A process that computed nothing has no sample.
    let samples = match card.process_utilization_stats(since.as_micros() as u64) {
        Ok(samples) => samples,
        Err(NvmlError::NotFound) => Vec::new(),
        Err(_) => return,
    };
    for process in &mut device.processes {
        let own = samples.iter().filter(|sample| sample.pid == process.id.pid as u32);
        process.utilisation_percent = Some(own.map(|sample| sample.sm_util).max().unwrap_or(0));
    }
}

/// For a whole card: the figure says nothing of one partition.
pub fn of_amd(pci: &str, kernel: &KernelFiles) -> Option<u32> {
    // Asking a card that sleeps either fails or wakes it.
    match kernel.pci_attribute(pci, "power/runtime_status").as_deref() {
        Some("suspended") => Some(0),
        _ => kernel.pci_attribute(pci, "gpu_busy_percent").and_then(|percent| percent.parse().ok()),
    }
}
