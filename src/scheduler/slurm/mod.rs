//! Slurm.

pub mod controller;
pub mod health;
pub mod job;
pub mod picks;
pub mod report;
mod requeue;
pub mod step;
