//! Which waiters a short request may pass.
//!
//! A waiter may be passed while it is held up by somebody who did not pass it. From the moment that only
//! those who passed it are in its way, nobody else may, so it is late by one `--max-time` at most.

use super::device_list::TaggedDevice;
use super::ledger::Ledger;
use super::memory;
use super::node::Node;
use super::record::Record;
use super::share::Share;
use super::state::{Condition, DeviceState, has_room};
use super::turn::{Turn, Waiter};

/// The node, as a short request finds it.
pub struct Passing<'a> {
    pub node: &'a Node,
    pub records: Vec<&'a Record>,
    /// Of every device, in order.
    pub conditions: Vec<Condition<'a>>,
    /// The part of each device that the holds around the request, and so around its rivals, leave.
    pub enclosing_part: f64,
}

impl Passing<'_> {
    /// What is open to `turn` if it yields only to those of `ahead` that it may not pass.
    pub fn turn(&self, mut turn: Turn, ahead: &[Waiter]) -> Turn {
        let devices = TaggedDevice::each(self.node, 0..self.node.devices.len());
        for (position, waiter) in ahead.iter().enumerate() {
            if !self.is_held_up(waiter, &ahead[..position], &devices) {
                turn.yield_to(waiter);
            }
        }
        turn
    }

    /// Whether `waiter` would go on waiting if all who passed it ended now. In doubt it would not.
    fn is_held_up(&self, waiter: &Waiter, earlier: &[Waiter], devices: &[TaggedDevice]) -> bool {
        let (ticket, level) = (&waiter.ticket, waiter.ticket.level.as_deref());
        let passers = self.records.iter().filter(|it| it.passed.is_some_and(|when| when >= ticket.arrival));
        let passers: Vec<_> = passers.map(|it| &it.id).collect();
        let did_not_pass = |record: &&Record| {
            !passers.contains(&&record.id) && !record.inside.iter().any(|outer| passers.contains(&&outer.id))
        };
        let ledger = Ledger::new(self.records.iter().copied().filter(did_not_pass), level);
        let is_taken = |tagged: &&TaggedDevice| {
            let Condition { device, state, .. } = &self.conditions[tagged.position];
            let for_memory =
                |bytes| memory::share(bytes, device, self.enclosing_part).unwrap_or(Share::LEAST);
            let share = ticket.memory.map_or(ticket.share, for_memory);
            let is_taken = earlier.iter().any(|it| it.keeps(tagged, level))
                || !has_room(device, ledger.load(&device.uuid, device.mig_parent.as_deref(), None), share)
                || (matches!(state, DeviceState::Busy(_)) && !ticket.ignores_busy);
            // A request for all GPUs does without those that are out of service.
            is_taken && state.outage().is_none()
        };
        let taken = devices.iter().filter(|it| ticket.devices.has(it)).filter(is_taken).count();
        ticket.spare.is_some_and(|spare| taken > spare)
    }
}
