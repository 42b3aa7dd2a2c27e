//! gpulock gives each job, shell or command on a Linux node its own GPUs.
//!
//! The modules are layers, listed here from the top. Each imports only those below it, which
//! `tests/system/structure.rs` checks. docs/design.md says what each is for.

mod cli;

mod commands;
#[cfg(fuzzing)]
pub mod fuzzing;
mod probe;

mod hook;

mod scheduler;

mod acquire;

mod device;
mod pool;

mod settings;

mod model;

#[allow(unsafe_code)]
mod sys;
mod text;

pub use cli::main;
pub use probe::main as probe_main;
