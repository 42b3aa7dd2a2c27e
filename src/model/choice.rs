//! From the states of a request's candidates to the devices that it gets.

use super::node::Node;
use super::placement::{self, Criteria, Offer};
use super::request::{Count, Request};
use super::share::{Load, Share};
use super::state::{Condition, DeviceState, has_room};
use crate::text::join;

pub struct Choice<'a> {
    node: &'a Node,
    request: &'a Request,
    /// The candidates that are in service.
    pub working: Vec<Condition<'a>>,
    /// For each of the others, why it is not.
    pub outages: Vec<String>,
    /// How many of them the request needs.
    pub count: usize,
    /// What it would add to the load of each.
    share: Share,
}

impl<'a> Choice<'a> {
    /// Fails, with the reason, if the candidates would not do even if they were all free.
    pub fn new(
        node: &'a Node,
        request: &'a Request,
        share: Share,
        candidates: Vec<Condition<'a>>,
    ) -> Result<Self, String> {
        let (working, broken): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|it| request.is_settled || it.state.outage().is_none());
        let outages = Vec::from_iter(
            broken.iter().filter_map(|it| Some(format!("GPU {}: {}", it.device.index, it.state.outage()?))),
        );
        if working.len() < request.least() {
            return Err(format!("{request} cannot be granted: {}", outages.join("; ")));
        }
        let count = if request.count == Count::All { working.len() } else { request.least() };
        Ok(Choice { node, request, working, outages, count, share })
    }

    pub fn is_full(&self, candidate: &Condition) -> bool {
        match self.request.is_settled {
            true => !candidate.load.has_room_for(self.share),
            false => !has_room(candidate.device, candidate.load, self.share),
        }
    }

    pub fn is_busy(&self, candidate: &Condition) -> bool {
        matches!(candidate.state, DeviceState::Busy(_))
            && !self.request.ignore_busy
            && !self.request.is_settled
    }

    /// The positions of the best devices that can be had now and that `is_open` allows, if there are enough.
    /// `near` gives the NUMA nodes of the work's CPUs.
    pub fn best(
        &self,
        is_open: impl Fn(usize) -> bool,
        near: impl FnOnce() -> Vec<u32>,
        seed: u64,
    ) -> Result<Option<Vec<usize>>, String> {
        let usable =
            self.working.iter().filter(|it| !self.is_full(it) && !self.is_busy(it) && is_open(it.position));
        let offers: Vec<_> = usable.map(|it| Offer { device: it.position, load: it.load }).collect();
        let numa = |offer: &Offer| self.node.devices[offer.device].numa;
        let has_sides = offers.windows(2).any(|pair| numa(&pair[0]) != numa(&pair[1]));
        let criteria = Criteria {
            count: self.count,
            models: self.request.typed.clone(),
            sharing: self.request.sharing,
            near: if has_sides { near() } else { Vec::new() },
        };
        if let Some(positions) = placement::choose(self.node, &offers, &criteria, seed) {
            return Ok(Some(positions));
        }
        let all_idle: Vec<_> =
            self.working.iter().map(|it| Offer { device: it.position, load: Load::IDLE }).collect();
        if placement::choose(self.node, &all_idle, &criteria, seed).is_none() {
            let models = join(self.working.iter().map(|it| &it.device.model), ", ");
            return Err(format!("{} cannot be made from {models}", self.request));
        }
        Ok(None)
    }
}
