//! What people and their programs run. No root hook reaches this folder.

pub mod booked;
pub mod doctor;
pub mod launch;
pub mod shell;
pub mod status;
pub mod usage;
