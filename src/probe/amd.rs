//! AMD's GPUs, from the tree that the kernel's KFD driver keeps in sysfs.

use super::kernel::{KernelFiles, names, pci_name, read, text, value_of};
use super::processes::MemoryUsers;
use super::{ProbeError, score, table, utilisation};
use crate::device::view::may_open;
use crate::model::node::{Device, Node, Vendor};
use crate::sys::dir::FileError;
use crate::sys::process::pid_namespace;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const KFD: &str = "class/kfd/kfd";
/// The kernel's fixed number for the first PID namespace, whose pids KFD reports.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Four compute units. The display chip in a desktop Ryzen has two.
const DISPLAY_CHIP_SIMDS: u64 = 8;

/// A CPU, a GPU or a partition of a GPU.
struct KfdNode {
    folder: PathBuf,
    properties: String,
}

/// The AMD part of the node, with a full table of links.
pub fn survey(kernel: &KernelFiles, has_nvidia: bool, with_utilisation: bool) -> Result<Node, ProbeError> {
    let (all, mut has_forbidden) = kfd_nodes(kernel)?;
    let (mut gpus, mut index) = (Vec::new(), 0);
    for gpu in all.iter().filter(|node| node.number("simd_count") > 0) {
        let is_for_compute = gpu.is_for_compute(has_nvidia);
        // ROCr counts the GPUs that it can open, display chips too.
        if may_open(&kernel.dev.join(gpu.file())) {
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
        let lists_no_gpu = all.iter().all(|node| node.number("simd_count") == 0);
        for card in kernel.amd_cards()? {
            match kernel.driver_of(&card) {
                None => return Err(ProbeError::AmdDriver(card)),
                Some(_) if lists_no_gpu => return Err(ProbeError::AmdNotListed(card)),
                Some(_) => {}
            }
        }
        return Ok(Node::default());
    }
    let devices = gpus.iter().map(|(index, gpu)| gpu.describe(*index, &all, kernel, with_utilisation));
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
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
    let version = text(&kernel.sys.join("module/amdgpu/version"));
    let driver = version.map_or("amdgpu".into(), |version| format!("amdgpu {version}"));
    Ok(Node { devices, links, driver: Some(driver), simulated: false })
}

/// The nodes in KFD's order, and whether it keeps others from this process.
fn kfd_nodes(kernel: &KernelFiles) -> Result<(Vec<KfdNode>, bool), FileError> {
    let listing = kernel.sys.join(KFD).join("topology/nodes");
    let mut numbers: Vec<u32> = names(&listing)?.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    let (mut nodes, mut has_forbidden) = (Vec::new(), false);
    for folder in numbers.iter().map(|number| listing.join(number.to_string())) {
        match read(&folder.join("properties")) {
            Ok(Some(properties)) => nodes.push(KfdNode { folder, properties }),
            // To skip a GPU that ROCr counts would give every later one the wrong index.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            // The kernel refuses the file to a process whose device cgroup lacks the GPU.
            _ => has_forbidden = true,
        }
    }
    Ok((nodes, has_forbidden))
}

/// Zero for a property that is missing, as the kernel has it for one that does not apply.
fn number_in(properties: &str, key: &str) -> u64 {
    value_of(properties, key).and_then(|value| value.parse().ok()).unwrap_or(0)
}

impl KfdNode {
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

    /// Domain, bus, device and function. A partition has its own number as the function.
    fn location(&self) -> [u32; 4] {
        let id = self.number("location_id") as u32;
        [self.number("domain") as u32, id >> 8 & 0xff, id >> 3 & 0x1f, id & 7]
    }

    fn first_function(&self) -> String {
        let [domain, bus, device, _] = self.location();
        pci_name([domain, bus, device, 0])
    }

    /// Looks at no other KFD node, so that a container that has only this one gives it the same name.
    fn is_partition(&self, kernel: &KernelFiles) -> bool {
        let own = pci_name(self.location());
        let mode = kernel.pci_attribute(&self.first_function(), "current_compute_partition");
        let is_made_up_function =
            own != self.first_function() && kernel.pci_attribute(&own, "class").is_none();
        is_made_up_function || mode.is_some_and(|mode| mode != "SPX" && mode.ends_with("PX"))
    }

    fn describe(
        &self,
        index: u32,
        all: &[KfdNode],
        kernel: &KernelFiles,
        with_utilisation: bool,
    ) -> Result<Device, FileError> {
        let is_partition = self.is_partition(kernel);
        let pci = if is_partition { self.first_function() } else { pci_name(self.location()) };
        let serial = self.number("unique_id");
        let is_twin = |other: &KfdNode| {
            other.number("unique_id") == serial
                && other.location() != self.location()
                && !other.is_partition(kernel)
        };
        // Partitions can share their card's serial number.
        let uuid = if is_partition {
            format!("{pci}-{}", self.number("drm_render_minor"))
        } else if serial == 0 || all.iter().any(is_twin) {
            pci.clone()
        } else {
            format!("GPU-{serial:016x}")
        };
        // The figures are the whole card's, so they say nothing of one partition.
        let is_whole = all.iter().filter(|other| other.first_function() == pci).count() <= 1 && !is_partition;
        let used =
            || kernel.pci_attribute(&pci, "mem_info_vram_used")?.parse::<u64>().ok().filter(|_| is_whole);
        let used_before = used();
        let users = self.users(&kernel.sys.join(KFD).join("proc"))?;
        // A process that starts or ends meanwhile is missing from the list, and from one of the two figures.
        let used = used_before.min(used());
        Ok(Device {
            index,
            uuid,
            vendor: Vendor::Amd,
            model: self.model(kernel.pci_attribute(&pci, "product_name")),
            memory_mib: self.memory_mib(),
            file: Some(self.file()),
            numa: kernel.numa_node(&pci),
            memory_used_mib: used.map(|bytes| bytes >> 20),
            utilisation_percent: (with_utilisation && is_whole)
                .then(|| utilisation::of_amd(&pci, kernel))
                .flatten(),
            unlisted_memory_mib: used.and_then(|used| users.unlisted_mib(used)),
            pci: Some(pci),
            processes: users.computing,
            ..Device::default()
        })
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
        let banks =
            names(&folder).ok()?.into_iter().filter_map(|bank| text(&folder.join(bank).join("properties")));
        let own = banks.filter(|bank| FRAME_BUFFER_HEAPS.contains(&number_in(bank, "heap_type")));
        Some(own.map(|bank| number_in(&bank, "size_in_bytes") >> 20).sum()).filter(|&total| total > 0)
    }

    /// Those with a queue or memory here. Every ROCm process is listed for every GPU that it can see.
    fn users(&self, listing: &Path) -> Result<MemoryUsers, FileError> {
        let mut users = MemoryUsers::default();
        let Some(id) = read(&self.folder.join("gpu_id"))?.filter(|_| pid_namespace() == HOST_PID_NAMESPACE)
        else {
            return Ok(users);
        };
        for pid in names(listing)?.iter().filter_map(|name| name.parse::<u32>().ok()) {
            // A process can end at any moment, and its files then fail in various ways.
            let folder = listing.join(pid.to_string());
            let bytes = text(&folder.join(format!("vram_{id}"))).and_then(|it| it.parse().ok()).unwrap_or(0);
            let queues = folder.join("queues");
            let is_here = |queue: &String| text(&queues.join(queue).join("gpuid")).as_ref() == Some(&id);
            if bytes > 0 || names(&queues).unwrap_or_default().iter().any(is_here) {
                users.add_computing(pid, bytes);
            }
        }
        Ok(users)
    }
}
