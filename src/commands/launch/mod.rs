//! Runs several local processes as one cluster.
//!
//! The launcher, which is the process that the user started, relays the output and takes the
//! signals. Its child, the keeper, is the parent of the ranks. If either is killed, the other stops them.

mod directory;
mod ending;
mod keeper;
mod launcher;
mod layout;
mod member;
mod ports;
mod relay;

pub use launcher::run;
pub use layout::Layout;

use crate::acquire::{AcquireError, Grant};
use crate::host::Host;
use crate::model::node::Node;
use crate::model::share::InvalidShare;
use crate::model::variables::Style;
use ending::Ending;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// For a sleep that only an event should end.
const IDLE: Duration = Duration::from_secs(24 * 3600);

pub struct Plan<'a> {
    pub host: &'a Host,
    pub node: &'a Node,
    /// The answer to the layout's request.
    pub grant: &'a Grant,
    pub layout: &'a Layout,
    pub style: Style,
    pub command: &'a [OsString],
    /// A line for `sh`.
    pub client: Option<&'a OsStr>,
    /// How long the client waits for the ranks to listen.
    pub ready_limit: Duration,
    /// Becomes a command, or says why not and returns the status to exit with.
    pub exec: fn(&mut Command) -> u8,
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("{0} processes cannot each have all the GPUs; give --gpus a number, or add --share 1/{0}")]
    AllForEach(u32),
    #[error(transparent)]
    Share(#[from] InvalidShare),
    #[error(transparent)]
    Acquire(#[from] AcquireError),
    #[error("cannot find {0} free ports; `ss -tan` shows what has them")]
    NoPorts(usize),
    #[error(
        "rank {0} ended before the client could start; with --client, every rank must listen on its {{port}}"
    )]
    EndedEarly(usize),
    #[error(
        "rank {rank} did not listen on {address} within {}; pass it {{port}}, or raise --ready-timeout",
        humantime::format_duration(*limit)
    )]
    Deaf { rank: usize, address: SocketAddr, limit: Duration },
    #[error("the gpulock process that watched over the cluster was killed, so the cluster was stopped")]
    KeeperKilled,
    /// Another of these, which happened in the keeper.
    #[error("{0}")]
    Reported(String),
    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: std::io::Error },
}

impl LaunchError {
    /// For `map_err`.
    fn at(action: &'static str) -> impl FnOnce(std::io::Error) -> LaunchError {
        move |source| LaunchError::System { action, source }
    }
}
