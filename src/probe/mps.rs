//! Finds NVIDIA's Multi-Process Service, through which several processes can use a card that takes only one.

use super::reader::ProcessDetails;
use crate::model::node::{Node, visible};
use crate::model::variables::CUDA;
use crate::sys::process::{self, Pid, Process};

/// What the kernel keeps of the name of both the server and the control daemon.
const SHORT_NAME: &str = "nvidia-cuda-mps";
const CONTROL_DAEMON: &str = "nvidia-cuda-mps-control";

/// The processes that may be a control daemon for this user. Another user's daemon serves only that user.
pub fn possible_daemons(node: &Node) -> Vec<Pid> {
    if !node.devices.iter().any(|device| device.is_exclusive) {
        return Vec::new();
    }
    let may_serve_us = |process: &Process| {
        process.name == SHORT_NAME
            && process.real_uid().is_some_and(|uid| uid == 0 || uid == crate::sys::uid())
    };
    process::all().filter(may_serve_us).map(|process| process.pid).collect()
}

/// Marks the cards that MPS serves as not exclusive. The server starts only with its first client, so
/// until then the control daemon is the only sign.
pub fn open_served_cards<'a>(node: &mut Node, possible_daemons: impl Iterator<Item = &'a ProcessDetails>) {
    for daemon in possible_daemons.filter(|details| details.program.as_deref() == Some(CONTROL_DAEMON)) {
        for position in visible::positions(node, |name| daemon.device_list.clone().filter(|_| name == CUDA)) {
            node.devices[position].is_exclusive = false;
        }
    }
    for device in &mut node.devices {
        device.is_exclusive &= !device.processes.iter().any(|process| process.name.starts_with(SHORT_NAME));
    }
}
