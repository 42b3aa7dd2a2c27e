//! Reads what Slurm booked from the plain text of `scontrol -d show job`. Nothing here does I/O.

pub mod error;
mod gres;
pub mod host_list;
pub mod job;
mod nodes;
pub mod plain;
mod seal;

pub use error::ScontrolError;
pub use gres::{booking as offered, counts_by_type};
pub use nodes::count_other_nodes;
pub use seal::{Seal, without_records};

use crate::model::booking::Booking;
use host_list::HostList;
use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct JobOnNode<'a> {
    pub job: u64,
    pub node: &'a str,
    pub resource: &'a str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmReport {
    pub booking: Booking,
    /// Whether the job has any GRES on the node, of whatever name.
    pub has_gres: bool,
    /// Slurm's numbers for the job's CPUs on the node, as in `0-3,8`. Only plain text has them.
    pub cpus: String,
    /// `None` when the job's own text imitates the line that names the owner.
    pub owner_uid: Option<u32>,
    pub name: String,
    pub restarts: u32,
    pub is_batch: bool,
    pub may_requeue: bool,
    pub batch_host: Option<String>,
    pub part: Option<JobPart>,
    pub partition: String,
    pub node_count: u32,
    /// A host list; empty if there is none.
    pub required_nodes: String,
    /// A host list; empty if there is none.
    pub excluded_nodes: String,
}

/// Where a job stands in an array or in a heterogeneous job. It is shown as Slurm names it: `7_5`, `12+1`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobPart {
    Task { array: u64, index: u64 },
    Component { leader: u64, offset: u64 },
}

impl fmt::Display for JobPart {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            JobPart::Task { array, index } => write!(out, "{array}_{index}"),
            JobPart::Component { leader, offset } => write!(out, "{leader}+{offset}"),
        }
    }
}

impl SlurmReport {
    /// Whether the job asked for `node` by name. An unreadable list may have.
    pub fn requires(&self, node: &str) -> bool {
        HostList::parse(&self.required_nodes).map_or(true, |required| required.contains(node))
    }
}

#[cfg(test)]
mod tests;
