//! The things that gpulock reasons about, and every decision. Nothing here does I/O.

pub mod node;
pub mod placement;
pub mod share;
pub mod variables;
