//! Slurm.

pub mod controller;
pub mod job;
pub mod report;
pub mod step;
