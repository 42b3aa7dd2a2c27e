//! Reads a node from JSON, and refuses what would be unsafe to act on.

use super::Node;
use std::collections::HashSet;

pub const MOST_DEVICES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum InvalidNode {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it is too long to describe a node")]
    TooLong,
    #[error("it lists more than {MOST_DEVICES} devices")]
    TooMany,
    #[error("the uuid {0:?} is not plain letters, digits and `-_.:`")]
    OddIdentity(String),
    #[error("two devices have the uuid {0}")]
    SameIdentity(String),
    #[error("two cards have the index {0}")]
    SameIndex(u32),
    #[error("its links are not a symmetric table with a row for each device")]
    OddLinks,
}

impl Node {
    pub fn parse(json: &[u8]) -> Result<Node, InvalidNode> {
        let node: Node = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))?;
        node.check()?;
        Ok(node)
    }

    pub fn check(&self) -> Result<(), InvalidNode> {
        let count = self.devices.len();
        if count > MOST_DEVICES {
            return Err(InvalidNode::TooMany);
        }
        let (mut identities, mut cards) = (HashSet::new(), HashSet::new());
        for device in &self.devices {
            if !is_plain(&device.uuid) {
                return Err(InvalidNode::OddIdentity(device.uuid.chars().take(80).collect()));
            }
            if !identities.insert(device.uuid.to_ascii_lowercase()) {
                return Err(InvalidNode::SameIdentity(device.uuid.clone()));
            }
            if device.mig_parent.is_none() && !cards.insert((device.vendor, device.index)) {
                return Err(InvalidNode::SameIndex(device.index));
            }
        }
        let is_square = self.links.len() == count && self.links.iter().all(|row| row.len() == count);
        let mirrors = |a: usize| (0..a).all(|b| self.links[a][b] == self.links[b][a]);
        if self.links.is_empty() || is_square && (0..count).all(mirrors) {
            Ok(())
        } else {
            Err(InvalidNode::OddLinks)
        }
    }
}

/// Whether an identity can stand in a file name and, unquoted, in a shell line.
pub fn is_plain(identity: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let name = match identity.split('/').collect::<Vec<_>>()[..] {
        [name] => name,
        [name, gpu, compute] if name.starts_with("MIG-GPU-") && is_number(gpu) && is_number(compute) => name,
        _ => return false,
    };
    // The longest that NVML gives.
    identity.len() < 96
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn parse(value: serde_json::Value) -> Result<Node, InvalidNode> {
        Node::parse(value.to_string().as_bytes())
    }

    #[test]
    fn takes_a_file_that_passed_through_windows() {
        let node = Node::parse("\u{feff}{\r\n\"devices\": [{\"uuid\": \"GPU-1\"}]\r\n}\r\n".as_bytes());
        assert_eq!(node.unwrap().devices[0].uuid, "GPU-1");
    }

    #[test]
    fn takes_only_plain_identities() {
        let with = |uuid: &str| parse(json!({"devices": [{"uuid": uuid}]}));
        for uuid in ["GPU-0a-1b", "0000:3b:00.0", "MIG-GPU-0a/7/0"] {
            assert!(with(uuid).is_ok(), "{uuid}");
        }
        let long = "a".repeat(200);
        for uuid in ["", "..", "-n", "a b", "a,b", "a\n", "$(id)", "a/1/0", "MIG-GPU-a/../0", "é", &long] {
            assert!(matches!(with(uuid), Err(InvalidNode::OddIdentity(_))), "{uuid}");
        }
    }

    #[test]
    fn refuses_devices_that_cannot_be_told_apart() {
        let twins = parse(json!({"devices": [{"uuid": "GPU-a"}, {"uuid": "GPU-A", "index": 1}]}));
        assert!(matches!(twins, Err(InvalidNode::SameIdentity(_))));
        let unnumbered = parse(json!({"devices": [{"uuid": "GPU-a"}, {"uuid": "GPU-b"}]}));
        assert!(matches!(unnumbered, Err(InvalidNode::SameIndex(0))));
    }

    #[test]
    fn refuses_links_that_do_not_fit() {
        for links in [json!([[0]]), json!([[0, 1], [1]]), json!([[0, 1], [2, 0]])] {
            let node = parse(json!({"devices": [{"uuid": "a"}, {"uuid": "b", "index": 1}], "links": links}));
            assert!(matches!(node, Err(InvalidNode::OddLinks)), "{links}");
        }
    }
}
