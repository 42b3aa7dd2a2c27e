//! Names cards that no longer answer, so that the holds on them can still be shown and ended.

use super::kernel::{KernelFiles, names, text, value_of};
use crate::model::node::{Device, Node, Vendor, parse::is_plain};

/// Fills in each empty uuid: from the last sample, else from the kernel driver's list, else with
/// one that no card has. Such devices have a fault, so no new hold is ever named for them.
pub fn identify(devices: Vec<Device>, kernel: &KernelFiles, earlier: &Node) -> Vec<Device> {
    let nameless = devices.iter().filter(|device| device.uuid.is_empty()).count();
    if nameless == 0 {
        return devices;
    }
    let is_answering = |other: &Device| devices.iter().any(|device| is_same_card(device, other));
    let mut unclaimed = listed_by_kernel(kernel);
    unclaimed.retain(|card| !is_answering(card));
    // If the kernel lists more, some are hidden from this process, and there is no telling which is which.
    if unclaimed.len() != nameless {
        unclaimed.clear();
    }
    let mut unclaimed = unclaimed.into_iter();
    let mut named: Vec<Device> = Vec::new();
    for device in &devices {
        if !device.uuid.is_empty() {
            named.push(device.clone());
            continue;
        }
        let is_unused =
            |other: &Device| !is_answering(other) && !named.iter().any(|one| is_same_card(one, other));
        let was_here = |other: &&Device| other.vendor == Vendor::Nvidia && other.index == device.index;
        let mut known: Vec<_> = earlier.devices.iter().filter(was_here).cloned().collect();
        known.retain(is_unused);
        let listed = unclaimed.next().filter(is_unused);
        if known.is_empty() {
            known.push(
                listed.unwrap_or_else(|| Device { uuid: format!("lost-{}", device.index), ..device.clone() }),
            );
        }
        named.extend(known.into_iter().map(|known| Device {
            index: device.index,
            fault: device.fault.clone(),
            offline: true,
            energy_mj: None,
            processes: Vec::new(),
            ..known
        }));
    }
    named
}

fn is_same_card(named: &Device, other: &Device) -> bool {
    let card = |device: &Device| device.mig_parent.clone().unwrap_or_else(|| device.uuid.clone());
    !named.uuid.is_empty() && (card(named) == card(other) || named.pci.is_some() && named.pci == other.pci)
}

/// In PCI order, as NVML has them.
fn listed_by_kernel(kernel: &KernelFiles) -> Vec<Device> {
    let folder = kernel.proc.join("driver/nvidia/gpus");
    let card = |pci: String| {
        let information = text(&folder.join(&pci).join("information")).unwrap_or_default();
        let uuid = value_of(&information, "GPU UUID:").filter(|uuid| is_plain(uuid));
        Device {
            uuid: uuid.unwrap_or(&pci).to_owned(),
            model: value_of(&information, "Model:").unwrap_or_default().to_owned(),
            file: value_of(&information, "Device Minor:").map(|minor| format!("nvidia{minor}")),
            numa: kernel.numa_node(&pci),
            pci: Some(pci),
            ..Device::default()
        }
    };
    names(&folder).unwrap_or_default().into_iter().map(card).collect()
}
