//! Slurm.

pub mod controller;
pub mod job;
pub mod picks;
pub mod report;
pub mod step;
