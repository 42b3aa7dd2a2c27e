//! What any form of listing says about a job, and the answers that follow from it.

use super::host_list::HostList;
use super::{JobOnNode, ScontrolError, SlurmReport, gres};
use crate::scheduler::answer::excerpt;

/// Any other state, a future one included, may still have processes on its nodes.
const STATES_WITHOUT_NODES: [&str; 15] = [
    "PENDING",
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REQUEUED",
    "REQUEUE_HOLD",
    "REQUEUE_FED",
    "SPECIAL_EXIT",
    "REVOKED",
];

pub const COMPLETING: &str = "COMPLETING";

pub struct SlurmListing {
    /// Complete but for the booking and the CPUs.
    pub summary: SlurmReport,
    pub state: String,
    pub nodes: String,
    pub details: Vec<NodeDetails>,
}

/// A host list, and what each of its nodes has.
pub struct NodeDetails {
    pub nodes: String,
    pub cpus: String,
    pub gres: String,
}

impl SlurmListing {
    fn has_nodes(&self) -> bool {
        !STATES_WITHOUT_NODES.contains(&self.state.as_str())
    }

    pub fn restarts_if_on(&self, node: &str) -> Result<Option<u32>, ScontrolError> {
        Ok((self.has_nodes() && HostList::parse(&self.nodes)?.contains(node))
            .then_some(self.summary.restarts))
    }

    pub fn report(
        self,
        &JobOnNode { job, node, resource }: &JobOnNode,
    ) -> Result<SlurmReport, ScontrolError> {
        let not_running = || ScontrolError::NotRunning { job, state: excerpt(&self.state) };
        if !self.has_nodes() {
            return Err(not_running());
        }
        if self.restarts_if_on(node)?.is_none() {
            return Err(ScontrolError::NotOnNode { job, node: node.to_owned(), nodes: excerpt(&self.nodes) });
        }
        let NodeDetails { gres, cpus, .. } = details_on(self.details, node)?;
        // Slurm forgets the details as a job ends, which must not read as "booked nothing".
        if gres.is_empty() && self.state == COMPLETING {
            return Err(not_running());
        }
        Ok(SlurmReport {
            booking: gres::booking(&gres, resource)?,
            has_gres: !gres.is_empty(),
            cpus,
            ..self.summary
        })
    }
}

fn details_on(all: Vec<NodeDetails>, node: &str) -> Result<NodeDetails, ScontrolError> {
    for details in all {
        if HostList::parse(&details.nodes)?.contains(node) {
            return Ok(details);
        }
    }
    Err(ScontrolError::NoDetails(node.to_owned()))
}
