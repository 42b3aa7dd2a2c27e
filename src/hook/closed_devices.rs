//! The device numbers of the GPUs that are not a job's own.
//!
//! They come from the drivers' numbering and not from the inventory. So a job without GPUs does not wait
//! for the driver, and a GPU that is lost, excluded or yet to get its file is closed too.

use crate::model::record::HeldDevice;
use crate::sys::device_program::DeviceNumber;
use crate::sys::dir::{self, Dir, FileError, optional};
use crate::sys::process::read;
use std::io::{self, ErrorKind};
use std::path::Path;

const NVIDIA_MAJOR: u32 = 195;
/// The minors above this are files that every CUDA process needs, such as `nvidiactl`.
const LAST_NVIDIA_CARD: u32 = 247;
const DRM_MAJOR: u32 = 226;
const AMD_VENDOR: &str = "0x1002";
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

pub fn nvidia_cards() -> Vec<DeviceNumber> {
    (0..=LAST_NVIDIA_CARD).map(|minor| (NVIDIA_MAJOR, minor)).collect()
}

pub fn all_but(own: &[HeldDevice], device_folder: &Path) -> dir::Result<Vec<DeviceNumber>> {
    let is_foreign = |file: String| !own.iter().any(|device| device.file.as_ref() == Some(&file));
    let mut closed = nvidia_cards();
    closed.retain(|(_, minor)| is_foreign(format!("nvidia{minor}")));
    let nodes =
        amd_render_nodes(device_folder)?.into_iter().filter(|it| is_foreign(format!("dri/renderD{it}")));
    closed.extend(nodes.map(|minor| (DRM_MAJOR, minor)));
    if own.iter().any(|device| device.card.is_some()) {
        let tables = read("/proc/devices").and_then(|majors| Ok((majors, read(MIG_MINORS)?)));
        let others = tables.and_then(|(majors, minors)| other_instances(own, &majors, &minors));
        closed.extend(others.map_err(FileError::at("find the job's MIG instances in", MIG_MINORS.as_ref()))?);
    }
    Ok(closed)
}

/// A partition has a render node without a vendor, so only those of another vendor are left out.
fn amd_render_nodes(device_folder: &Path) -> dir::Result<Vec<u32>> {
    let mut minors = Vec::new();
    if let Some(folder) = optional(Dir::open(&device_folder.join("dri")))? {
        folder.each_name(|name| {
            let vendor = || read(format!("/sys/class/drm/{name}/device/vendor"));
            let minor = name.strip_prefix("renderD").and_then(|minor| minor.parse::<u32>().ok());
            minors.extend(minor.filter(|_| vendor().ok().is_none_or(|it| it.trim() == AMD_VENDOR)));
            true
        })?;
    }
    Ok(minors)
}

/// The files of every other MIG instance that the job's cards have, or could be given later.
/// `minors` has lines like `gpu0/gi7/access 66` and `gpu0/gi7/ci0/access 67`.
fn other_instances(own: &[HeldDevice], majors: &str, minors: &str) -> io::Result<Vec<DeviceNumber>> {
    let major = majors.lines().find_map(|line| line.strip_suffix(" nvidia-caps")?.trim().parse().ok());
    let (mut cards, mut open) = (Vec::new(), Vec::new());
    for device in own.iter().filter(|device| device.card.is_some()) {
        let card = device.file.as_ref().ok_or(ErrorKind::InvalidData)?.replace("nvidia", "gpu") + "/";
        let slot = device.mig_slot.as_ref().and_then(|slot| slot.split_once('/'));
        let (instance, compute) = slot.ok_or(ErrorKind::InvalidData)?;
        open.extend([format!("{card}gi{instance}/access"), format!("{card}gi{instance}/ci{compute}/access")]);
        cards.push(card);
    }
    let is_closed =
        |name: &str| cards.iter().any(|it| name.starts_with(it)) && !open.iter().any(|it| it == name);
    let closed = minors.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| is_closed(name));
    closed.map(|(_, minor)| major.zip(minor.parse().ok()).ok_or(ErrorKind::InvalidData.into())).collect()
}
