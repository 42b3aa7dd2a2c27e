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

pub fn has_amd_driver() -> bool {
    std::path::Path::new("/dev/kfd").exists()
}
