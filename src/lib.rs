//! gpulock gives each job, shell or command on a Linux node its own GPUs.
//!
//! Data moves one way: who asks (`cli`, `scheduler`), what the node has (`device`),
//! which devices (`placement`), lock them (`pool`), tell the work (`export`).

mod acquire;
mod cli;
mod commands;
mod device;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hook;
mod host;
mod model;
mod pool;
mod probe;
mod scheduler;
mod settings;
#[allow(unsafe_code)]
mod sys;
mod text;

pub use cli::main;
pub use probe::main as probe_main;
