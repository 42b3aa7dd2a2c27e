//! Grid Engine: Son of Grid Engine, Open Cluster Scheduler and their kin.

mod folder;
pub mod hooks;
mod job;
pub mod qmaster;
pub mod report;
pub mod starter;

pub use job::{Cell, Job, is_not_an_admin_host, with_complexes};

/// The one process that is the parent of a job's prolog, work and epilog.
pub const SHEPHERD: &str = "sge_shepherd";
