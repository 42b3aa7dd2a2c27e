//! NVIDIA's cards and MIG instances, through NVML.

use super::health::{self, CardFault};
use super::kernel::{KernelFiles, pci_name};
use super::{ProbeError, lost, nvlink, occupancy, parallel, table, utilisation};
use crate::model::node::{Device, Node, Vendor, ids::pci_address};
use crate::sys::nvml::{mig_slot, total_and_used_memory};
use crate::sys::wait;
use nvml_wrapper::{Device as Card, Nvml, error::NvmlError};
use std::path::Path;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Where Apptainer, Kubernetes, WSL and NixOS put it. They rely on variables that the probe lacks.
const OTHER_FOLDERS: [&str; 4] =
    ["/.singularity.d/libs", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"];

/// The NVIDIA part of the node, with a full table of links.
pub fn survey(
    library: Option<&Path>,
    kernel: &KernelFiles,
    earlier: &Node,
    with_utilisation: bool,
) -> Result<Node, ProbeError> {
    let (nvml, count) = match (library.map_or_else(start_default, start), library) {
        (Ok(started), _) => started,
        (Err(error), Some(library)) => return Err(ProbeError::Library(library.to_owned(), error)),
        (Err(error), None) => {
            return match kernel.sign_of_nvidia_card()? {
                Some(card) => Err(ProbeError::NvidiaDriver(card, error)),
                None => Ok(Node::default()),
            };
        }
    };
    let devices_of = |&index: &u32| match nvml.device_by_index(index) {
        Ok(card) => describe(&card, index, kernel, with_utilisation),
        Err(NvmlError::NoPermission) => Vec::new(),
        Err(error) => vec![Device { index, ..Device::default() }.with_fault(&error.into())],
    };
    let devices = parallel::map(&Vec::from_iter(0..count), devices_of).concat();
    if devices.is_empty() && (count > 0 || kernel.sign_of_nvidia_card()?.is_some()) {
        return Err(ProbeError::Forbidden("/dev/nvidia*"));
    }
    let devices = lost::identify(devices, kernel, earlier);
    let mut node = Node { devices, driver: nvml.sys_driver_version().ok(), ..Node::default() };
    node.links = known_links(&node, earlier).unwrap_or_else(|| nvlink::links(nvml, &node.devices));
    Ok(node)
}

fn start(library: &Path) -> Result<(&'static Nvml, u32), NvmlError> {
    // Never shut down: without persistence mode that takes seconds, which the answer need not wait for.
    let nvml = Box::leak(Box::new(Nvml::builder().lib_path(library.as_os_str()).init()?));
    Ok((nvml, nvml.device_count()?))
}

fn start_default() -> Result<(&'static Nvml, u32), NvmlError> {
    start(Path::new(LIBRARY)).or_else(|error| {
        let mut elsewhere = OTHER_FOLDERS.iter().map(|folder| Path::new(folder).join(LIBRARY));
        match elsewhere.find(|library| library.exists()) {
            Some(library) if matches!(error, NvmlError::LibloadingError(_)) => start(&library),
            _ => Err(error),
        }
    })
}

/// The earlier links, if nothing that they depend on has changed.
fn known_links(node: &Node, earlier: &Node) -> Option<Vec<Vec<u16>>> {
    let layout = |node: &Node| -> Vec<_> {
        let cards = node.devices.iter().filter(|device| device.vendor == Vendor::Nvidia);
        cards.map(|device| (device.uuid.clone(), device.offline)).collect()
    };
    (node.driver == earlier.driver && layout(node) == layout(earlier))
        .then(|| table(node.devices.len(), |a, b| earlier.links.get(a).map_or(0, |row| row[b])))
}

/// The card, or its MIG instances. The uuid is left empty if the card does not answer.
fn describe(card: &Card, index: u32, kernel: &KernelFiles, with_utilisation: bool) -> Vec<Device> {
    let health = || (health::check(card), card.total_energy_consumption().ok(), card.uuid());
    let (mut whole, (health, energy_mj, uuid)) = wait::both(|| labels(card, index, kernel), health);
    match uuid {
        Ok(uuid) => whole.uuid = uuid,
        Err(error) => return vec![whole.with_fault(&error.into())],
    }
    if let Err(fault) = health {
        whole = whole.with_fault(&fault);
    }
    match instances(card, &whole) {
        Ok(Some(instances)) => return instances,
        Ok(None) => {}
        Err(fault) => return vec![whole.with_fault(&fault)],
    }
    // Only a whole card: MIG turns NVLink off.
    if let Err(fault) = health::check_fabric(card) {
        whole = whole.with_fault(&fault);
    }
    whole.energy_mj = energy_mj;
    whole = whole.with_occupancy(card);
    if with_utilisation {
        utilisation::add_nvidia(&mut whole, card);
    }
    vec![whole]
}

fn labels(card: &Card, index: u32, kernel: &KernelFiles) -> Device {
    let pci = card.pci_info().ok().and_then(|pci| pci_address(&pci.bus_id)).map(pci_name);
    Device {
        index,
        model: card.name().unwrap_or_default(),
        memory_mib: memory_mib(card),
        file: card.minor_number().ok().map(|minor| format!("nvidia{minor}")),
        numa: pci.as_ref().and_then(|pci| kernel.numa_node(pci)),
        pci,
        persistence_mode: card.is_in_persistent_mode().ok(),
        ..Device::default()
    }
}

/// `None` unless MIG is on.
fn instances(card: &Card, whole: &Device) -> Result<Option<Vec<Device>>, CardFault> {
    if health::optional(card.mig_mode())?.is_none_or(|mode| mode.current == 0) {
        return Ok(None);
    }
    let mut instances = Vec::new();
    // The count is the most that the card can have, not what it has.
    for number in 0..card.mig_device_count()? {
        let Some(instance) = health::optional(card.mig_device_by_index(number))? else { continue };
        let Some(uuid) = health::optional(instance.uuid())? else { continue };
        let device = Device {
            uuid,
            model: instance.name().unwrap_or_else(|_| format!("{} MIG", whole.model)),
            memory_mib: memory_mib(&instance),
            mig_parent: Some(whole.uuid.clone()),
            mig_slot: mig_slot(&instance).map(|[gpu, compute]| format!("{gpu}/{compute}")),
            ..whole.clone()
        };
        instances.push(device.with_occupancy(&instance));
    }
    if instances.is_empty() { Err(CardFault::NoInstances) } else { Ok(Some(instances)) }
}

fn memory_mib(device: &Card) -> Option<u64> {
    total_and_used_memory(device).ok().map(|(total, _)| total >> 20)
}

impl Device {
    /// The first fault is the one that is shown.
    fn with_fault(self, fault: &CardFault) -> Device {
        let offline = self.offline || fault.is_offline();
        Device { fault: self.fault.or_else(|| Some(fault.to_string())), offline, ..self }
    }

    fn with_occupancy(mut self, card: &Card) -> Device {
        match occupancy::fill_in(&mut self, card) {
            Ok(()) => self,
            Err(fault) => self.with_fault(&fault),
        }
    }
}
