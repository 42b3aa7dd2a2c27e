//! AMD's GPUs, from the tree that the kernel's KFD driver keeps in sysfs.

use super::host::{Host, names, pci_name, text, value_of};
use super::{ProbeError, processes, score, table};
use crate::device::view::may_open;
use crate::model::node::{Device, GpuProcess, Node, Vendor};
use crate::sys::process::pid_namespace;
use std::path::{Path, PathBuf};

const KFD: &str = "class/kfd/kfd";
/// The kernel's fixed number for the first PID namespace, whose pids KFD reports.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Four compute units. The display chip in a desktop Ryzen has two.
const DISPLAY_CHIP_SIMDS: u64 = 8;

/// One of KFD's nodes that is a GPU.
struct Gpu {
    folder: PathBuf,
    properties: String,
}

/// The AMD part of the node, with a full table of links.
pub fn survey(host: &Host, has_nvidia: bool) -> Result<Node, ProbeError> {
    let nodes = host.sys.join(KFD).join("topology/nodes");
    let mut numbers: Vec<u32> = names(&nodes).iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    let (mut gpus, mut index, mut has_forbidden) = (Vec::new(), 0, false);
    for folder in numbers.iter().map(|number| nodes.join(number.to_string())) {
        // The kernel refuses the file to a process whose device cgroup lacks the GPU.
        let Some(properties) = text(&folder.join("properties")) else {
            has_forbidden = true;
            continue;
        };
        let gpu = Gpu { folder, properties };
        let is_for_compute = gpu.is_for_compute(has_nvidia);
        // ROCr counts the GPUs that it can open, display chips too.
        if gpu.number("simd_count") > 0 && may_open(&host.dev.join(gpu.file())) {
            gpus.extend(is_for_compute.then_some((index, gpu)));
            index += 1;
        } else {
            has_forbidden |= is_for_compute;
        }
    }
    if gpus.is_empty() && !has_nvidia {
        if has_forbidden {
            return Err(ProbeError::Forbidden("/dev/kfd and /dev/dri/renderD*"));
        }
        return host
            .driverless_amd_card()
            .map_or(Ok(Node::default()), |card| Err(ProbeError::AmdDriver(card)));
    }
    let devices: Vec<_> = gpus.iter().map(|(index, gpu)| gpu.describe(*index, host)).collect();
    let links = table(gpus.len(), |a, b| {
        let path = match (&devices[a], &devices[b]) {
            (a, b) if a.pci == b.pci => score::SAME_BOARD,
            (a, b) if a.numa == b.numa => score::SAME_NUMA_NODE,
            _ => score::OTHER_NUMA_NODE,
        };
        let [hive, other_hive] = [a, b].map(|position| gpus[position].1.number("hive_id"));
        path + u16::from(hive != 0 && hive == other_hive) * score::DIRECT_LINK
    });
    // The module has no version when it came with the kernel.
    let version = text(&host.sys.join("module/amdgpu/version"));
    let driver = version.map_or("amdgpu".into(), |version| format!("amdgpu {version}"));
    Ok(Node { devices, links, driver: Some(driver), simulated: false })
}

/// Zero for a property that is missing, as the kernel has it for one that does not apply.
fn number_in(properties: &str, key: &str) -> u64 {
    value_of(properties, key).and_then(|value| value.parse().ok()).unwrap_or(0)
}

impl Gpu {
    fn number(&self, key: &str) -> u64 {
        number_in(&self.properties, key)
    }

    /// Beside NVIDIA cards, a chip without a serial number is taken for the CPU's own graphics.
    fn is_for_compute(&self, has_nvidia: bool) -> bool {
        self.number("simd_count") > DISPLAY_CHIP_SIMDS && !(has_nvidia && self.number("unique_id") == 0)
    }

    fn file(&self) -> String {
        format!("dri/renderD{}", self.number("drm_render_minor"))
    }

    fn describe(&self, index: u32, host: &Host) -> Device {
        let (domain, location) = (self.number("domain") as u32, self.number("location_id") as u32);
        let address = |function| pci_name([domain, location >> 8 & 0xff, location >> 3 & 0x1f, function]);
        // Partitions can share their card's serial number, and put their own number in the function.
        let mode = host.pci_attribute(&address(0), "current_compute_partition");
        let is_partition = matches!(mode.as_deref(), Some("DPX" | "TPX" | "QPX" | "CPX"));
        let pci = address(if is_partition { 0 } else { location & 7 });
        let uuid = match self.number("unique_id") {
            _ if is_partition => format!("{pci}-{}", self.number("drm_render_minor")),
            0 => pci.clone(),
            serial => format!("GPU-{serial:016x}"),
        };
        Device {
            index,
            uuid,
            vendor: Vendor::Amd,
            model: self.model(host.pci_attribute(&pci, "product_name")),
            memory_mib: self.memory_mib(),
            file: Some(self.file()),
            numa: host.numa_node(&pci),
            pci: Some(pci),
            processes: self.processes(&host.sys.join(KFD).join("proc")),
            ..Device::default()
        }
    }

    /// Only some server cards know their name, so the compiler's target is given too.
    fn model(&self, product: Option<String>) -> String {
        let product = product.unwrap_or_else(|| "AMD GPU".into());
        match self.number("gfx_target_version") {
            0 => product,
            target => format!("{product} gfx{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100),
        }
    }

    fn memory_mib(&self) -> Option<u64> {
        const FRAME_BUFFER_HEAPS: [u64; 2] = [1, 2];
        let folder = self.folder.join("mem_banks");
        let banks = names(&folder).into_iter().filter_map(|bank| text(&folder.join(bank).join("properties")));
        let own = banks.filter(|bank| FRAME_BUFFER_HEAPS.contains(&number_in(bank, "heap_type")));
        Some(own.map(|bank| number_in(&bank, "size_in_bytes") >> 20).sum()).filter(|&total| total > 0)
    }

    /// Those with a queue or memory here. Every ROCm process is listed for every GPU that it can see.
    fn processes(&self, listing: &Path) -> Vec<GpuProcess> {
        let Some(id) = text(&self.folder.join("gpu_id")).filter(|_| pid_namespace() == HOST_PID_NAMESPACE)
        else {
            return Vec::new();
        };
        let works_here = |pid: &String| {
            let queues = listing.join(pid).join("queues");
            text(&listing.join(pid).join(format!("vram_{id}"))).is_some_and(|bytes| bytes != "0")
                || names(&queues)
                    .iter()
                    .any(|queue| text(&queues.join(queue).join("gpuid")).as_ref() == Some(&id))
        };
        processes::describe(names(listing).into_iter().filter(works_here).filter_map(|pid| pid.parse().ok()))
    }
}
