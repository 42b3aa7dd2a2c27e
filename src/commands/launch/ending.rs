//! How a cluster ended, as the keeper reports it to the launcher.

use serde::{Deserialize, Serialize};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Serialize, Deserialize)]
pub enum ClusterEnd {
    Exited {
        code: u8,
        /// To be said after the last of the output.
        remark: Option<String>,
    },
    /// The message of the keeper's `LaunchError`.
    Broken(String),
}

impl ClusterEnd {
    pub fn of_client(status: ExitStatus) -> ClusterEnd {
        ClusterEnd::Exited { code: code(status), remark: None }
    }

    pub fn of_rank(rank: usize, status: ExitStatus) -> ClusterEnd {
        let remark = format!("rank {rank} failed ({status}), so the cluster was stopped");
        ClusterEnd::Exited { code: code(status), remark: Some(remark) }
    }

    pub fn by_signal(signal: i32) -> ClusterEnd {
        ClusterEnd::Exited { code: code(ExitStatus::from_raw(signal)), remark: None }
    }
}

/// As a shell would show it.
fn code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8
}
