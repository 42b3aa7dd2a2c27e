//! What the node has: the inventory, its cache, and which part of it a caller may see.

pub mod cache;
pub mod drain;
mod error;
mod numa;
mod simulate;
mod source;
pub mod view;

pub use error::DeviceError;
pub use numa::Binding;
pub use simulate::Simulation;
pub use source::{Known, Source};
