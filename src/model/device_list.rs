//! A set of devices, written briefly enough for a file name.

use super::node::Node;
use std::hash::Hasher;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
const TAG_LENGTH: usize = 5;
/// A list has to fit in a file name.
const MOST_TAGS: usize = 24;
const LONGEST_BITMAP: usize = 120;

/// The devices that a waiter would take, in one of three forms:
///
/// - `TAGS`: these.
/// - `-TAGS`: all but these.
/// - `-=NODE` and a bitmap: those at the positions of the set bits, where `NODE` is a tag of the whole list.
///
/// Where a list is unclear a device counts as wanted, which only makes two waiters compete.
#[derive(Clone, PartialEq, Eq)]
pub struct DeviceList(pub String);

/// A short stand-in for one UUID, or for a list of them.
fn tag<'a>(uuids: impl IntoIterator<Item = &'a String>) -> String {
    let mut hasher = fnv::FnvHasher::default();
    uuids.into_iter().for_each(|uuid| hasher.write(uuid.as_bytes()));
    let hash = hasher.finish() ^ (hasher.finish() >> 32);
    (0..TAG_LENGTH).map(|place| char::from(ALPHABET[(hash >> (5 * place)) as usize % 32])).collect()
}

fn node_tag(node: &Node) -> String {
    tag(node.devices.iter().map(|device| &device.uuid))
}

impl DeviceList {
    /// `wanted` has positions in ascending order.
    pub fn new(node: &Node, wanted: &[usize]) -> DeviceList {
        let is_wanted = |at: usize| wanted.binary_search(&at).is_ok();
        let tags = |are_wanted: bool| -> String {
            let listed = node.devices.iter().enumerate().filter(|(at, _)| is_wanted(*at) == are_wanted);
            listed.map(|(_, device)| tag([&device.uuid])).collect()
        };
        DeviceList(if wanted.len() <= MOST_TAGS {
            tags(true)
        } else if node.devices.len() - wanted.len() <= MOST_TAGS {
            format!("-{}", tags(false))
        } else {
            let bits = |digit: usize| {
                (0..5).map(|bit| usize::from(is_wanted(digit * 5 + bit)) << bit).sum::<usize>()
            };
            let digits = (0..node.devices.len().div_ceil(5)).take(LONGEST_BITMAP);
            let bitmap: String = digits.map(|digit| char::from(ALPHABET[bits(digit)])).collect();
            format!("-={}{bitmap}", node_tag(node))
        })
    }

    pub fn has(&self, device: &TaggedDevice) -> bool {
        let lists = |tags: &str| tags.as_bytes().chunks(TAG_LENGTH).any(|it| it == device.tag.as_bytes());
        if let Some(rest) = self.0.strip_prefix("-=") {
            let digit = rest
                .strip_prefix(&device.node_tag)
                .and_then(|bitmap| bitmap.chars().nth(device.position / 5));
            return digit
                .and_then(|it| it.to_digit(32))
                .is_none_or(|bits| bits >> (device.position % 5) & 1 == 1);
        }
        self.0.strip_prefix('-').map_or_else(|| lists(&self.0), |tags| !lists(tags))
    }
}

/// A device, ready to be looked up in lists.
#[derive(Clone)]
pub struct TaggedDevice {
    pub position: usize,
    tag: String,
    node_tag: String,
}

impl TaggedDevice {
    pub fn each(node: &Node, positions: impl IntoIterator<Item = usize>) -> Vec<TaggedDevice> {
        let node_tag = node_tag(node);
        let tagged = |position: usize| TaggedDevice {
            position,
            tag: tag([&node.devices[position].uuid]),
            node_tag: node_tag.clone(),
        };
        positions.into_iter().map(tagged).collect()
    }
}
