//! What the kernel says of the machine, without any GPU library.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Host {
    pub sys: PathBuf,
    pub dev: PathBuf,
    pub proc: PathBuf,
}

impl Host {
    pub fn new(sysfs: &Path) -> Host {
        Host { sys: sysfs.to_owned(), dev: sysfs.with_file_name("dev"), proc: sysfs.with_file_name("proc") }
    }

    fn pci_folder(&self) -> PathBuf {
        self.sys.join("bus/pci/devices")
    }

    pub fn pci_attribute(&self, address: &str, name: &str) -> Option<String> {
        text(&self.pci_folder().join(address).join(name))
    }

    pub fn numa_node(&self, address: &str) -> Option<u32> {
        self.pci_attribute(address, "numa_node")?.parse().ok()
    }

    /// An NVIDIA GPU that is not set aside for virtual machines.
    pub fn nvidia_card(&self) -> Option<String> {
        const VGA_AND_3D: [&str; 2] = ["0x0300", "0x0302"];
        let is_ours = |address: &String| {
            !self.driver_of(address).is_some_and(|driver| driver.contains("vfio") || driver == "pci-stub")
        };
        self.cards("0x10de", VGA_AND_3D).find(is_ours)
    }

    /// An AMD compute card that no driver has taken. A plain display chip is of the VGA class.
    pub fn driverless_amd_card(&self) -> Option<String> {
        const HEADLESS_AND_ACCELERATOR: [&str; 2] = ["0x0380", "0x1200"];
        self.cards("0x1002", HEADLESS_AND_ACCELERATOR).find(|address| self.driver_of(address).is_none())
    }

    fn cards(&self, vendor: &str, classes: [&str; 2]) -> impl Iterator<Item = String> {
        names(&self.pci_folder()).into_iter().filter(move |address| {
            let is_of = |class: String| classes.iter().any(|wanted| class.starts_with(wanted));
            self.pci_attribute(address, "vendor").is_some_and(|found| found == vendor)
                && self.pci_attribute(address, "class").is_some_and(is_of)
        })
    }

    fn driver_of(&self, address: &str) -> Option<String> {
        let driver = fs::read_link(self.pci_folder().join(address).join("driver")).ok()?;
        Some(driver.file_name()?.to_str()?.to_owned())
    }
}

/// A PCI address as sysfs writes it.
pub fn pci_name([domain, bus, device, function]: [u32; 4]) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}

/// A file's text, trimmed, if it has any.
pub fn text(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A folder's entries, sorted; none if it is missing.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The rest of the line that starts with `key`.
pub fn value_of<'a>(lines: &'a str, key: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(char::is_whitespace)).map(str::trim)
}
