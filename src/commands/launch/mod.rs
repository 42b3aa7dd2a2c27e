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

use super::Invocation;
use super::error::CommandError;
use super::take::{TakeOptions, inherited_variables};
use super::time_limit::{GRACE, STOP_LIMIT};
use crate::acquire::AcquireError;
use crate::model::share::InvalidShare;
use crate::model::{node::Node, variables::Style};
use crate::pool::hold::Hold;
use crate::settings::Settings;
use ending::ClusterEnd;
use layout::Layout;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

/// For a sleep that only an event should end.
const IDLE: Duration = Duration::from_secs(24 * 3600);

pub struct Cluster {
    pub processes: u32,
    pub command: Vec<OsString>,
    /// A line for `sh`.
    pub client: Option<OsString>,
    /// How long the client waits for the ranks to listen.
    pub ready_limit: Duration,
    /// Becomes a command, or says why not and returns the status to exit with.
    pub exec: fn(&mut Command) -> u8,
}

/// A cluster that has its GPUs.
struct Plan<'a> {
    settings: &'a Settings,
    cluster: &'a Cluster,
    layout: Layout,
    node: Node,
    hold: &'a Hold,
    /// Of the hold's devices in the node.
    positions: Vec<usize>,
    style: Style,
    granted: Instant,
}

/// `each` is what one process asks for.
pub fn run(invocation: &Invocation, each: TakeOptions, cluster: &Cluster) -> Result<u8, CommandError> {
    let settings = &invocation.settings()?;
    let node = each.devices(settings)?;
    let layout = Layout::new(cluster.processes, each.request, &node)?;
    let all = TakeOptions { request: layout.request.clone(), ..each };
    let (grant, node) = all.take_for_command(settings, invocation.privilege, node, &cluster.command[0])?;
    let positions =
        (0..node.devices.len()).filter(|&at| grant.hold.record.has(&node.devices[at].uuid)).collect();
    let style = all.style(settings, &inherited_variables());
    Ok(launcher::run(&Plan {
        settings,
        cluster,
        layout,
        node,
        hold: &grant.hold,
        positions,
        style,
        granted: Instant::now(),
    })?)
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
    #[error("cannot {action}: {source}{}", crate::text::limit_advice(source).unwrap_or_default())]
    System { action: &'static str, source: std::io::Error },
}

impl LaunchError {
    /// For `map_err`.
    fn at(action: &'static str) -> impl FnOnce(std::io::Error) -> LaunchError {
        move |source| LaunchError::System { action, source }
    }
}
