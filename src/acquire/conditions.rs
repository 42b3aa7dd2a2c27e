//! Gathers what the state of each device depends on, and has `model::state` decide.

use super::busy;
use crate::device::drain::Drained;
use crate::model::ledger::Ledger;
use crate::model::node::Node;
use crate::model::state::{Condition, Observation};
use crate::pool::hold::Hold;
use crate::settings::Settings;

pub struct Conditions<'a> {
    pub settings: &'a Settings,
    pub node: &'a Node,
    pub holds: &'a [Hold],
    pub drained: &'a Drained,
}

/// The devices that the `exclude` setting names. One file serves many nodes, so an entry may name none.
pub fn excluded(node: &Node, settings: &Settings) -> Vec<usize> {
    settings.exclude.chunks(1).flat_map(|id| node.find_all(id).unwrap_or_default()).collect()
}

impl<'a> Conditions<'a> {
    /// Every device, as seen from outside all holds.
    pub fn of_all(&self) -> Vec<Condition<'a>> {
        let ledger = Ledger::new(self.holds.iter().map(|hold| &hold.record), None);
        self.of(0..self.node.devices.len(), &excluded(self.node, self.settings), &ledger, None)
    }

    /// The devices at `positions`, leaving out the load of the account `own`.
    pub fn of(
        &self,
        positions: impl Iterator<Item = usize>,
        excluded: &[usize],
        ledger: &Ledger,
        own: Option<&str>,
    ) -> Vec<Condition<'a>> {
        let condition = |position: usize| {
            let device = &self.node.devices[position];
            let load = ledger.load(&device.uuid, device.mig_parent.as_deref(), own);
            let observation = Observation {
                device,
                is_excluded: excluded.contains(&position),
                drain_reason: self.drained.reason(device),
                load,
            };
            let is_held = || self.holds.iter().any(|hold| hold.record.overlaps(device));
            let state = observation.state(|| busy::intruders(device, self.holds, self.settings), is_held);
            Condition { position, device, load, state }
        };
        positions.map(condition).collect()
    }
}
