//! The names of devices: those that people give, and those that programs are given.

use super::{Device, Node, Vendor};

impl Node {
    /// The positions named by an index, a UUID or its unique prefix, a PCI address, a device file,
    /// or a name that ends in an index. A MIG card stands for all its instances.
    pub fn find(&self, id: &str) -> Vec<usize> {
        let id = id.trim();
        let all: Vec<_> = (0..self.devices.len()).collect();
        if let Ok(index) = id.parse() {
            return self.with_index(&all, index);
        }
        let by_uuid = self.with_uuid(&all, id);
        // `GPU-3` is a prefix that may fit nothing, never the index 3.
        if !by_uuid.is_empty() || id.starts_with("GPU-") || id.starts_with("MIG-") {
            return by_uuid;
        }
        if let Some(address) = pci_address(id) {
            return self
                .such_that(&all, |device| device.pci.as_deref().and_then(pci_address) == Some(address));
        }
        let file = id.strip_prefix("/dev/").unwrap_or(id);
        let stem = file.trim_end_matches(|last: char| last.is_ascii_digit());
        if id.contains('/') || stem == "nvidia" {
            return self.such_that(&all, |device| device.file.as_deref() == Some(file));
        }
        let is_name = stem.starts_with(char::is_alphabetic) && !stem.contains([',', ':', ' ']);
        match file[stem.len()..].parse() {
            Ok(index) if is_name => self.with_index(&all, index),
            _ => Vec::new(),
        }
    }

    /// The positions that `ids` name, which may also be ranges of indices. An id that names none is the error.
    pub fn find_all<'a>(&self, ids: &'a [String]) -> Result<Vec<usize>, &'a str> {
        let all: Vec<_> = (0..self.devices.len()).collect();
        let range = |id: &str| {
            id.split_once('-').and_then(|(low, high)| Some(low.parse::<u32>().ok()?..=high.parse().ok()?))
        };
        let mut positions = Vec::new();
        for id in ids {
            let found = range(id).map_or_else(
                || self.find(id),
                |it| self.such_that(&all, |device| it.contains(&device.index)),
            );
            if found.is_empty() {
                return Err(id);
            }
            positions.extend(found);
        }
        Ok(positions)
    }

    /// The entries for the vendor's variable: indices where they are certainly right, else UUIDs.
    pub fn ids(&self, positions: &[usize], force_uuid: bool) -> Vec<String> {
        let cuda_agrees = self.cuda_counts_alike();
        let id = |device: &Device| {
            let by_index = match device.vendor {
                Vendor::Nvidia => cuda_agrees && !force_uuid,
                // ROCr takes nothing but an index for a card that has no UUID, or whose partitions share it.
                Vendor::Amd => {
                    let is_split = self
                        .devices
                        .iter()
                        .any(|it| it.pci.is_some() && it.pci == device.pci && it.index != device.index);
                    !force_uuid || !device.uuid.starts_with("GPU-") || is_split
                }
            };
            if by_index { device.index.to_string() } else { device.uuid.clone() }
        };
        positions.iter().map(|&position| id(&self.devices[position])).collect()
    }

    /// Whether CUDA, told to use PCI order, gives every card the driver's index.
    fn cuda_counts_alike(&self) -> bool {
        let cards = || self.devices.iter().filter(|device| device.vendor == Vendor::Nvidia);
        cards().zip(0..).all(|(card, nth)| card.index == nth && card.mig_parent.is_none() && !card.offline)
            && cards().filter_map(|card| pci_address(card.pci.as_deref()?)).is_sorted()
    }

    pub(super) fn positions_of(&self, vendor: Vendor) -> Vec<usize> {
        (0..self.devices.len()).filter(|&position| self.devices[position].vendor == vendor).collect()
    }

    pub(super) fn with_index(&self, among: &[usize], index: u32) -> Vec<usize> {
        self.such_that(among, |device| device.index == index)
    }

    /// The device or MIG card with this UUID, or the only one whose UUID starts so.
    pub(super) fn with_uuid(&self, among: &[usize], id: &str) -> Vec<usize> {
        let exact = self.such_that(among, |device| {
            device.uuids().any(|uuid| uuid.eq_ignore_ascii_case(id)) || device.has_old_mig_id(id)
        });
        if !exact.is_empty() || id.len() <= "GPU-".len() {
            return exact;
        }
        let fits = |uuid: &&str| uuid.get(..id.len()).is_some_and(|start| start.eq_ignore_ascii_case(id));
        let mut fitting = among.iter().flat_map(|&position| self.devices[position].uuids()).filter(fits);
        match fitting.next() {
            Some(uuid) if fitting.all(|other| other == uuid) => self.with_uuid(among, uuid),
            _ => Vec::new(),
        }
    }

    fn such_that(&self, among: &[usize], test: impl Fn(&Device) -> bool) -> Vec<usize> {
        among.iter().copied().filter(|&position| test(&self.devices[position])).collect()
    }
}

impl Device {
    fn uuids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.uuid.as_str()).chain(self.mig_parent.as_deref())
    }

    /// Drivers that give instances their own UUIDs still accept `MIG-<card>/<gi>/<ci>`.
    fn has_old_mig_id(&self, id: &str) -> bool {
        id.strip_prefix("MIG-").and_then(|rest| rest.split_once('/')).is_some_and(|(card, slot)| {
            self.mig_parent.as_deref() == Some(card) && self.mig_slot.as_deref() == Some(slot)
        })
    }
}

/// Domain, bus, device and function, whether written by sysfs, nvidia-smi or lspci.
pub fn pci_address(text: &str) -> Option<[u32; 4]> {
    let (rest, function) = text.split_once('.').unwrap_or((text, "0"));
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let hex = |part| u32::from_str_radix(part, 16).ok();
    Some([hex(domain)?, hex(bus)?, hex(device)?, hex(function)?])
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Four cards whose device files run against their indices.
    pub fn cards(vendor: Vendor) -> Node {
        let card = |(uuid, index): (&str, u32)| Device {
            index,
            uuid: uuid.into(),
            vendor,
            pci: Some(format!("0000:{index}b:00.0")),
            file: Some(format!("nvidia{}", 3 - index)),
            ..Device::default()
        };
        let devices = ["GPU-aa00", "GPU-aa11", "GPU-bb22", "GPU-cc33"].into_iter().zip(0..).map(card);
        Node { devices: devices.collect(), ..Node::default() }
    }

    /// Three cards, the middle one as two instances.
    pub fn with_mig() -> Node {
        let mut node = cards(Vendor::Nvidia);
        for (device, (uuid, slot)) in node.devices[1..].iter_mut().zip([("MIG-dd", "7/0"), ("MIG-ee", "8/0")])
        {
            (device.index, device.uuid) = (1, uuid.into());
            (device.mig_parent, device.mig_slot) = (Some("GPU-bb22".into()), Some(slot.into()));
        }
        node.devices[3].index = 2;
        node
    }

    #[test]
    fn finds_a_device_by_each_of_its_names() {
        let node = cards(Vendor::Nvidia);
        let uuids = ["GPU-bb22", "GPU-b", "gpu-BB"];
        let addresses = ["0000:2b:00.0", "00000000:2B:00.0", "2b:00.0"];
        for id in
            ["2", " 2", "gpu2", "gpu_2", "/dev/nvidia1", "nvidia1"].iter().chain(&uuids).chain(&addresses)
        {
            assert_eq!(node.find(id), [2], "{id}");
        }
        for id in ["", "4", "-1", "0-2", "gpu", "gpu0,1", "GPU-aa", "GPU-2", "/dev/nvidia4", "0000:ff:00.0"] {
            assert_eq!(node.find(id), [0; 0], "{id}");
        }
        assert_eq!(with_mig().find("1"), [1, 2]);
        assert_eq!(with_mig().find("MIG-ee"), [2]);
    }

    #[test]
    fn gives_indices_only_where_cuda_counts_alike() {
        let changed = |change: fn(&mut Node)| {
            let mut node = cards(Vendor::Nvidia);
            change(&mut node);
            node.ids(&[0], false)
        };
        assert_eq!(changed(|node| node.devices[1].fault = Some("memory errors".into())), ["0"]);
        assert_eq!(changed(|node| node.devices[1].offline = true), ["GPU-aa00"]);
        assert_eq!(changed(|node| drop(node.devices.remove(1))), ["GPU-aa00"]);
        assert_eq!(changed(|node| node.devices[3].pci = Some("0000:01:00.0".into())), ["GPU-aa00"]);
        assert_eq!(with_mig().ids(&[0, 2], false), ["GPU-aa00", "MIG-ee"]);
        assert_eq!(cards(Vendor::Nvidia).ids(&[3], true), ["GPU-cc33"]);
    }

    #[test]
    fn never_gives_rocr_a_pci_address() {
        let mut node = cards(Vendor::Amd);
        node.devices[1].uuid = "0000:1b:00.0".into();
        assert_eq!(node.ids(&[0, 1], true), ["GPU-aa00", "1"]);
        node.devices[1].pci = node.devices[0].pci.clone();
        assert_eq!(node.ids(&[0, 2], true), ["0", "GPU-bb22"]);
    }
}
