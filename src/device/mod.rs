//! What the node has: the inventory, its cache, and which part of it a caller may see.

pub mod apptainer;
pub mod cache;
pub mod drain;
mod error;
pub mod numa;
mod simulate;
mod source;
pub mod view;

pub use error::DeviceError;
pub use source::{Known, Source};

use crate::model::node::Device;
use crate::settings::Settings;
use nix::unistd::{AccessFlags, access};

pub fn has_amd_driver() -> bool {
    std::path::Path::new("/dev/kfd").exists()
}

/// Whether the mode of the device's file keeps this process out.
pub fn is_closed_to_this_process(settings: &Settings, device: &Device) -> bool {
    let try_it = |file| access(&settings.device_folder.join(file), AccessFlags::R_OK | AccessFlags::W_OK);
    device.file.as_ref().is_some_and(|file| try_it(file) == Err(nix::Error::EACCES))
}
