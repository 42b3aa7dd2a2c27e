//! Grid Engine: Son of Grid Engine, Open Cluster Scheduler and their kin.

pub mod cell;
mod demand;
mod folder;
pub mod job;
pub mod models;
pub mod qmaster;
mod refusal;
pub mod rsmap;
mod scope;
pub mod starter;
pub mod wrapper;
