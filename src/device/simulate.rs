//! Nodes that are made up or replayed.

use super::DeviceError;
use crate::model::node::parse::InvalidNode;
use crate::model::node::{Device, Node};
use crate::settings::value::Simulation;
use crate::sys::{child::OUTPUT_LIMIT, dir::FileError, wait};
use nix::libc::O_NONBLOCK;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

impl Simulation {
    /// `timeout` is how long the writer of a pipe may take.
    pub fn node(&self, name: &str, timeout: Duration) -> Result<Node, DeviceError> {
        let node = match self {
            Simulation::Count(count) => {
                Node { devices: (0..*count).map(|index| made_up(name, index)).collect(), ..Node::default() }
            }
            Simulation::Replay(path) => replay(path, timeout)?,
        };
        Ok(Node { simulated: true, ..node })
    }
}

fn made_up(node: &str, index: u32) -> Device {
    // Spelled out, because locks are named for the result: no new compiler or crate may change it.
    let stir = |state: u128, byte: u8| {
        (state ^ u128::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).rotate_left(61)
    };
    let bits = node.bytes().chain(index.to_le_bytes()).fold(1, stir);
    let hex = format!("{bits:032x}");
    Device {
        index,
        uuid: format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]),
        model: "Simulated GPU".into(),
        file: Some(format!("nvidia{index}")),
        ..Device::default()
    }
}

fn replay(path: &Path, timeout: Duration) -> Result<Node, DeviceError> {
    // A pipe, as from `--simulate <(gpulock-probe)`, can be read only once, and a waiter asks many times.
    static FROM_PIPE: OnceLock<Node> = OnceLock::new();
    if let Some(node) = FROM_PIPE.get() {
        return Ok(node.clone());
    }
    let (json, is_pipe) = read_in_time(path, timeout).map_err(FileError::at("read", path))?;
    let node = if json.len() > OUTPUT_LIMIT { Err(InvalidNode::TooLong) } else { Node::parse(&json) };
    let node = node.map_err(|source| DeviceError::ReplayInvalid { path: path.to_owned(), source })?;
    Ok(if is_pipe { FROM_PIPE.get_or_init(|| node).clone() } else { node })
}

/// The file's bytes, and whether it is a pipe. It never blocks, so that a FIFO cannot hang a hook.
fn read_in_time(path: &Path, timeout: Duration) -> io::Result<(Vec<u8>, bool)> {
    let deadline = Instant::now() + timeout;
    let file = File::options().read(true).custom_flags(O_NONBLOCK).open(path)?;
    let (mut limited, mut json) = ((&file).take(OUTPUT_LIMIT as u64 + 1), Vec::new());
    while let Err(error) = limited.read_to_end(&mut json) {
        if error.kind() != ErrorKind::WouldBlock {
            return Err(error);
        }
        if wait::ready(&[file.as_fd()], deadline)? != [true] {
            return Err(ErrorKind::TimedOut.into());
        }
    }
    Ok((json, file.metadata()?.file_type().is_fifo()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_number_is_a_count_and_anything_else_a_file() {
        assert_eq!("1024".parse::<Simulation>().unwrap(), Simulation::Count(1024));
        assert_eq!("./4".parse::<Simulation>().unwrap(), Simulation::Replay("./4".into()));
        for text in ["1025", "99999999999999999999", "-1", ""] {
            assert!(text.parse::<Simulation>().is_err(), "{text}");
        }
    }

    #[test]
    fn made_up_devices_differ_early_in_their_uuids_across_nodes() {
        let nodes = ["n1", "n2"].map(|name| Simulation::Count(1024).node(name, Duration::ZERO).unwrap());
        let devices = nodes.iter().flat_map(|node| &node.devices);
        assert_eq!(devices.map(|device| &device.uuid[..12]).collect::<HashSet<_>>().len(), 2048);
        nodes[0].check().unwrap();
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = Simulation::Replay("/dev/zero".into()).node("n", Duration::ZERO).unwrap_err();
        assert!(matches!(error, DeviceError::ReplayInvalid { source: InvalidNode::TooLong, .. }));
    }
}
