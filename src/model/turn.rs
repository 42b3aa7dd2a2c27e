//! Whose turn it is: first come, first served among those who compete for a device.

use super::name::RequestName;
use super::node::Node;
use super::share::Share;
use crate::sys::process::Pid;
use std::hash::Hasher;
use std::time::Duration;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
const TAG_LENGTH: usize = 5;
/// A list has to fit in a file name.
const MOST_TAGS: usize = 24;
const LONGEST_BITMAP: usize = 120;

/// What a waiter tells those behind it.
#[derive(Clone)]
pub struct Ticket {
    /// On the uptime clock.
    pub arrival: Duration,
    /// The id of the hold that it wants a part of.
    pub level: Option<String>,
    pub devices: DeviceList,
    pub pid: Pid,
    pub count: usize,
    pub share: Share,
    pub program: String,
    pub name: Option<RequestName>,
    pub max_time: Option<Duration>,
    /// Bytes of each device, if it asked for memory and not for a share.
    pub memory: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaiterState {
    Waiting,
    /// Its process does not run.
    Stopped,
    /// Too few of its devices are in service.
    Stalled,
}

/// The devices that a waiter would take, in one of three forms:
///
/// - `TAGS`: these.
/// - `-TAGS`: all but these.
/// - `-=NODE` and a bitmap: those at the positions of the set bits, where `NODE` is a tag of the whole list.
///
/// Where a list is unclear a device counts as wanted, which only makes two waiters compete.
#[derive(Clone)]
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

    fn has(&self, device: &WantedDevice, node_tag: &str) -> bool {
        let lists = |tags: &str| tags.as_bytes().chunks(TAG_LENGTH).any(|it| it == device.tag.as_bytes());
        if let Some(rest) = self.0.strip_prefix("-=") {
            let digit =
                rest.strip_prefix(node_tag).and_then(|bitmap| bitmap.chars().nth(device.position / 5));
            return digit
                .and_then(|it| it.to_digit(32))
                .is_none_or(|bits| bits >> (device.position % 5) & 1 == 1);
        }
        self.0.strip_prefix('-').map_or_else(|| lists(&self.0), |tags| !lists(tags))
    }
}

#[derive(Clone)]
struct WantedDevice {
    position: usize,
    tag: String,
    /// Whether no waiter ahead wants it.
    is_open: bool,
}

/// What the waiters ahead leave for one request.
#[derive(Clone)]
pub struct Turn {
    level: Option<String>,
    count: usize,
    devices: Vec<WantedDevice>,
    node_tag: String,
}

impl Turn {
    /// With nobody ahead yet.
    pub fn new(node: &Node, wanted: &[usize], count: usize, level: Option<&str>) -> Turn {
        let device = |&position: &usize| WantedDevice {
            position,
            tag: tag([&node.devices[position].uuid]),
            is_open: true,
        };
        Turn {
            level: level.map(String::from),
            count,
            devices: wanted.iter().map(device).collect(),
            node_tag: node_tag(node),
        }
    }

    pub fn is_open(&self, position: usize) -> bool {
        self.devices
            .binary_search_by_key(&position, |it| it.position)
            .is_ok_and(|at| self.devices[at].is_open)
    }

    pub fn has_come(&self) -> bool {
        self.devices.iter().filter(|it| it.is_open).count() >= self.count
    }

    /// Whether `ticket` wants a device that is still open to this request.
    pub fn competes_with(&self, ticket: &Ticket) -> bool {
        ticket.level == self.level
            && self.devices.iter().any(|it| it.is_open && ticket.devices.has(it, &self.node_tag))
    }

    /// Gives up what the earlier `ticket` wants, unless it may be passed. True if something was given up.
    pub fn yield_to(&mut self, ticket: &Ticket, state: WaiterState) -> bool {
        let has_priority = match state {
            WaiterState::Waiting => true,
            WaiterState::Stopped => false,
            // Whatever would do for this request would do for that one too, so passing it gains nothing.
            WaiterState::Stalled => {
                ticket.count <= self.count
                    && self.devices.iter().all(|it| ticket.devices.has(it, &self.node_tag))
            }
        };
        let yields = has_priority && self.competes_with(ticket);
        if yields {
            self.devices.iter_mut().for_each(|it| it.is_open &= !ticket.devices.has(it, &self.node_tag));
        }
        yields
    }
}
