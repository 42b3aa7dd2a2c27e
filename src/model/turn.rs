//! Whose turn it is.
//!
//! The queue has a front, which is served in order, and a backlog for each user. A request stays in the
//! backlog while an earlier one of its user leaves it too few devices, and then joins the end of the front.
//! So users take turns, and since nobody ever joins the front ahead of another, nobody starves.

use super::device_list::{DeviceList, TaggedDevice};
use super::name::RequestName;
use super::node::Node;
use super::share::Share;
use crate::sys::{open_files::FileId, process::Pid};
use std::collections::HashMap;
use std::time::Duration;

/// What a waiter tells those behind it.
#[derive(Clone)]
pub struct Ticket {
    /// On the uptime clock.
    pub arrival: Duration,
    /// When it joined the front. `None` in the backlog.
    pub front_since: Option<Duration>,
    /// The id of the hold that it wants a part of.
    pub level: Option<String>,
    pub devices: DeviceList,
    pub pid: Pid,
    pub count: usize,
    /// How many of `devices` it can do without. Release 0.1.0 does not say, and so is never passed.
    pub spare: Option<usize>,
    pub share: Share,
    /// Bytes of each device, if it asked for memory and not for a share.
    pub memory: Option<u64>,
    pub ignores_busy: bool,
    pub max_time: Option<Duration>,
    pub program: String,
    pub name: Option<RequestName>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaiterState {
    Waiting,
    /// Its process does not run.
    Stopped,
    /// Too few of its devices are in service.
    Stalled,
    /// Its user has as much as `max_gpus_per_user` allows.
    Limited,
}

#[derive(Clone)]
pub struct Waiter {
    pub ticket: Ticket,
    pub uid: u32,
    pub state: WaiterState,
    /// Its ticket, which its process has open for writing. That is in `queue/`, or in a folder inside it.
    pub file: FileId,
}

/// Sorts waiters as they will be served if all want the same devices: the front, and then in rounds
/// the next of each user's backlog.
pub fn sort_for_service(waiters: &mut Vec<Waiter>) {
    waiters.sort_by_key(|it| (it.ticket.front_since.is_none(), it.ticket.front_since, it.ticket.arrival));
    let mut last_of_user = HashMap::new();
    let rank = |(position, waiter): (usize, Waiter)| {
        let last = last_of_user.entry((waiter.uid, waiter.ticket.level.clone())).or_insert((0, position));
        *last = if waiter.ticket.front_since.is_some() { (0, position) } else { (last.0 + 1, last.1) };
        (*last, waiter)
    };
    let mut ranked: Vec<_> = waiters.drain(..).enumerate().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    waiters.extend(ranked.into_iter().map(|(_, waiter)| waiter));
}

/// For each device of `node`, the waiter that gets whatever room it has. `waiters` are in order of service.
pub fn kept_for<'a>(node: &Node, waiters: &'a [Waiter]) -> Vec<Option<&'a Waiter>> {
    let at_front = || waiters.iter().take_while(|it| it.ticket.front_since.is_some());
    let first = |device| at_front().find(|it| it.keeps(device, None));
    TaggedDevice::each(node, 0..node.devices.len()).iter().map(first).collect()
}

impl Waiter {
    /// Whether it keeps later requests inside the hold `level` off `device`.
    pub fn keeps(&self, device: &TaggedDevice, level: Option<&str>) -> bool {
        self.state == WaiterState::Waiting
            && self.ticket.level.as_deref() == level
            && self.ticket.devices.has(device)
    }
}

/// What the waiters ahead leave for one request.
#[derive(Clone)]
pub struct Turn {
    pub ticket: Ticket,
    uid: u32,
    pass_limit: Duration,
    wanted: Vec<TaggedDevice>,
    /// For each of `wanted`, whether no waiter ahead keeps it.
    open: Vec<bool>,
}

impl Turn {
    /// With nobody ahead yet. `wanted` has positions in ascending order.
    pub fn new(node: &Node, wanted: &[usize], ticket: Ticket, uid: u32, pass_limit: Duration) -> Turn {
        let (open, wanted) = (vec![true; wanted.len()], TaggedDevice::each(node, wanted.iter().copied()));
        Turn { ticket, uid, pass_limit, wanted, open }
    }

    pub fn is_open(&self, position: usize) -> bool {
        self.wanted.binary_search_by_key(&position, |it| it.position).is_ok_and(|at| self.open[at])
    }

    pub fn has_come(&self) -> bool {
        self.open.iter().filter(|&&is_open| is_open).count() >= self.ticket.count
    }

    /// Whether `ticket` wants a device that is still open to this request.
    pub fn competes_with(&self, ticket: &Ticket) -> bool {
        let mut devices = self.wanted.iter().zip(&self.open);
        ticket.level == self.ticket.level && devices.any(|(it, &is_open)| is_open && ticket.devices.has(it))
    }

    /// Whether `ticket` wants every device that this request could use.
    fn is_covered_by(&self, ticket: &Ticket) -> bool {
        ticket.level == self.ticket.level && self.wanted.iter().all(|it| ticket.devices.has(it))
    }

    /// Whether `ticket` leaves this request too few devices.
    pub fn is_blocked_by(&self, ticket: &Ticket) -> bool {
        let left = self.wanted.iter().filter(|it| !ticket.devices.has(it));
        ticket.level == self.ticket.level && left.count() < self.ticket.count
    }

    /// Whether `ticket` ends soon enough to pass others.
    pub fn is_short(&self, ticket: &Ticket) -> bool {
        ticket.max_time.is_some_and(|limit| limit <= self.pass_limit)
    }

    fn has_to_respect(&self, waiter: &Waiter) -> bool {
        match waiter.state {
            WaiterState::Waiting => true,
            WaiterState::Stopped | WaiterState::Limited => false,
            // Whatever would do for this request would do for that one too, so passing it gains nothing.
            WaiterState::Stalled => {
                waiter.ticket.count <= self.ticket.count && self.is_covered_by(&waiter.ticket)
            }
        }
    }

    /// Whether `waiter` is an earlier request of the same user that `max_gpus_per_user` holds back.
    pub fn is_limited_with(&self, waiter: &Waiter) -> bool {
        waiter.state == WaiterState::Limited && self.is_own_earlier(waiter)
    }

    pub fn is_own_earlier(&self, waiter: &Waiter) -> bool {
        waiter.uid == self.uid && waiter.ticket.arrival < self.ticket.arrival
    }

    /// Whether `waiter` keeps this request in the backlog.
    pub fn stays_behind(&self, waiter: &Waiter) -> bool {
        self.is_own_earlier(waiter)
            && self.is_blocked_by(&waiter.ticket)
            && (self.has_to_respect(waiter) || self.is_limited_with(waiter))
    }

    /// Gives up what `waiter`, which is ahead, wants. True if something was given up.
    pub fn yield_to(&mut self, waiter: &Waiter) -> bool {
        let yields = self.has_to_respect(waiter) && self.competes_with(&waiter.ticket);
        if yields {
            let devices = self.wanted.iter().zip(&mut self.open);
            devices.for_each(|(it, is_open)| *is_open &= !waiter.ticket.devices.has(it));
        }
        yields
    }

    /// False if nothing on the node could let this request pass `ahead`, so that it need not look.
    pub fn could_pass(&self, ahead: &[Waiter]) -> bool {
        // Such a waiter could use any room that this request finds.
        let needs_no_more = |Waiter { ticket, .. }: &Waiter| {
            let own = &self.ticket;
            let is_smaller = match (ticket.memory, own.memory) {
                (Some(bytes), Some(own_bytes)) => bytes <= own_bytes,
                (None, None) => ticket.share.as_f64() <= own.share.as_f64(),
                (_, own_bytes) => own_bytes.is_none() && own.share == Share::WHOLE,
            };
            is_smaller && ticket.count <= own.count && self.is_covered_by(ticket)
        };
        let mut rivals = ahead.iter().filter(|it| self.has_to_respect(it) && self.competes_with(&it.ticket));
        rivals.clone().next().is_some_and(|first| !needs_no_more(first))
            && !rivals.any(|it| self.is_short(&it.ticket) && needs_no_more(it))
    }
}
