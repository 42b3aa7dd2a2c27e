//! How a cluster ended, as the keeper reports it to the launcher.

use crate::commands::time_limit;
use crate::sys::family::exit_code;
use serde::{Deserialize, Serialize};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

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
        ClusterEnd::Exited { code: exit_code(status), remark: None }
    }

    pub fn of_rank(rank: usize, status: ExitStatus) -> ClusterEnd {
        let remark = format!("rank {rank} failed ({status}), so the cluster was stopped");
        ClusterEnd::Exited { code: exit_code(status), remark: Some(remark) }
    }

    pub fn at_max_time(limit: Duration) -> ClusterEnd {
        ClusterEnd::Exited { code: time_limit::TIME_IS_UP, remark: Some(time_limit::remark(limit)) }
    }

    pub fn by_signal(signal: i32) -> ClusterEnd {
        ClusterEnd::Exited { code: exit_code(ExitStatus::from_raw(signal)), remark: None }
    }
}
