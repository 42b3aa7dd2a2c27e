//! The things that gpulock reasons about, and every decision. Nothing here does I/O.

pub mod booking;
pub mod choice;
pub mod device_list;
pub mod fault;
pub mod ledger;
pub mod memory;
pub mod name;
pub mod node;
pub mod offer;
pub mod passing;
pub mod placement;
pub mod record;
pub mod request;
pub mod scope;
pub mod share;
pub mod state;
pub mod turn;
pub mod variables;
