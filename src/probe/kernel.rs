//! What the kernel says of the machine, without any GPU library.

use crate::sys::dir::{FileError, optional};
use std::fs;
use std::path::{Path, PathBuf};

const NVIDIA: &str = "0x10de";
const VGA_AND_3D: [&str; 2] = ["0x0300", "0x0302"];
const AMD: &str = "0x1002";
/// AMD's plain display chips are of the VGA class.
const HEADLESS_AND_ACCELERATOR: [&str; 2] = ["0x0380", "0x1200"];

/// Where the kernel's file systems are.
pub struct KernelFiles {
    pub sys: PathBuf,
    pub dev: PathBuf,
    pub proc: PathBuf,
}

impl KernelFiles {
    pub fn new(sysfs: &Path) -> KernelFiles {
        KernelFiles {
            sys: sysfs.to_owned(),
            dev: sysfs.with_file_name("dev"),
            proc: sysfs.with_file_name("proc"),
        }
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

    /// The address of an NVIDIA GPU, or else its device file: some containers and boards show no PCI bus.
    pub fn sign_of_nvidia_card(&self) -> Result<Option<String>, FileError> {
        if let Some(address) = self.cards(NVIDIA, VGA_AND_3D)?.into_iter().find(|card| self.is_ours(card)) {
            return Ok(Some(address));
        }
        let is_card =
            |name: &String| name.strip_prefix("nvidia").is_some_and(|rest| rest.parse::<u32>().is_ok());
        let file = names(&self.dev)?.into_iter().find(is_card).map(|name| format!("/dev/{name}"));
        // Where there is a bus, it has the last word: device files outlive their cards.
        Ok(file.filter(|_| names(&self.pci_folder()).is_ok_and(|bus| bus.is_empty())))
    }

    /// The addresses of AMD's compute cards.
    pub fn amd_cards(&self) -> Result<Vec<String>, FileError> {
        Ok(self.cards(AMD, HEADLESS_AND_ACCELERATOR)?.into_iter().filter(|card| self.is_ours(card)).collect())
    }

    /// Whether the bus surely has no GPU at all, not even one that is lent to a virtual machine for now.
    pub fn has_no_gpu_hardware(&self) -> bool {
        let kinds = [(NVIDIA, VGA_AND_3D), (AMD, HEADLESS_AND_ACCELERATOR)];
        kinds
            .into_iter()
            .all(|(vendor, classes)| self.cards(vendor, classes).is_ok_and(|cards| cards.is_empty()))
    }

    fn cards(&self, vendor: &str, classes: [&str; 2]) -> Result<Vec<String>, FileError> {
        let mut cards = Vec::new();
        for address in names(&self.pci_folder())? {
            let attribute = |name| read(&self.pci_folder().join(&address).join(name));
            if attribute("vendor")?.is_some_and(|found| found == vendor)
                && attribute("class")?.is_some_and(|class| classes.iter().any(|it| class.starts_with(it)))
            {
                cards.push(address);
            }
        }
        Ok(cards)
    }

    /// Whether a card is not set aside for virtual machines.
    fn is_ours(&self, address: &str) -> bool {
        !self.driver_of(address).is_some_and(|driver| driver.contains("vfio") || driver == "pci-stub")
    }

    pub fn driver_of(&self, address: &str) -> Option<String> {
        let driver = fs::read_link(self.pci_folder().join(address).join("driver")).ok()?;
        Some(driver.file_name()?.to_str()?.to_owned())
    }
}

/// A PCI address as sysfs writes it.
pub fn pci_name([domain, bus, device, function]: [u32; 4]) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}

/// A file's text, trimmed; `None` if the file is missing.
pub fn read(file: &Path) -> Result<Option<String>, FileError> {
    let text = optional(crate::sys::process::read(file).map_err(FileError::at("read", file)))?;
    Ok(text.map(|text| text.trim().to_owned()))
}

/// A file's text if it has any, for a detail that the probe can do without.
pub fn text(file: &Path) -> Option<String> {
    read(file).ok().flatten().filter(|text| !text.is_empty())
}

/// A folder's entries, sorted; none if it is missing.
pub fn names(folder: &Path) -> Result<Vec<String>, FileError> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| entry.map(name)).collect());
    let mut names: Vec<_> = optional(listed.map_err(FileError::at("list", folder)))?.unwrap_or_default();
    names.sort_unstable();
    Ok(names)
}

/// The rest of the line that starts with `key`.
pub fn value_of<'a>(lines: &'a str, key: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(char::is_whitespace)).map(str::trim)
}
