//! From the states of a request's candidates to the devices that it gets.

use super::node::{Device, Node};
use super::placement::{self, Criteria, Offer, Sharing};
use super::request::{Count, Request};
use super::share::{Load, Share};
use super::state::{Condition, DeviceState, has_room};
use crate::text::join;
use std::collections::BTreeSet;

const FLOATING_POINT_ERROR: f64 = 1e-9;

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
    /// The most whole devices that it may come to.
    pub allowance: f64,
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
        let outages = Vec::from_iter(broken.iter().filter_map(Condition::outage));
        if working.len() < request.least() {
            return Err(format!("{request} cannot be granted: {}", outages.join("; ")));
        }
        let count = if request.count == Count::All { working.len() } else { request.least() };
        Ok(Choice { node, request, working, outages, count, share, allowance: f64::INFINITY })
    }

    fn share_on(&self, device: &Device) -> Share {
        if self.request.memory.is_some() { self.request.share_on(device) } else { self.share }
    }

    /// Whether it could be met with no more than `gpus` whole devices in all.
    pub fn fits_in(&self, gpus: f64) -> bool {
        let is_modest = |it: &&Condition| self.comes_to_at_most(self.share_on(it.device), gpus);
        self.working.iter().filter(is_modest).count() >= self.count
    }

    fn comes_to_at_most(&self, share: Share, gpus: f64) -> bool {
        self.count as f64 * share.as_f64() <= gpus + FLOATING_POINT_ERROR
    }

    pub fn is_full(&self, candidate: &Condition) -> bool {
        !self.has_room(candidate, self.share_on(candidate.device))
    }

    fn has_room(&self, candidate: &Condition, share: Share) -> bool {
        match self.request.is_settled {
            true => candidate.load.has_room_for(share),
            false => has_room(candidate.device, candidate.load, share),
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
        let usable: Vec<_> = usable.collect();
        let has_sides = usable.windows(2).any(|pair| pair[0].device.numa != pair[1].device.numa);
        let criteria = Criteria {
            count: self.count,
            models: self.request.typed.clone(),
            sharing: if self.request.memory.is_some() { Sharing::Pack } else { self.request.sharing },
            spares: self.request.spares.clone(),
            near: if has_sides { near() } else { Vec::new() },
        };
        let choose = |group: Vec<&Condition>| {
            // A hold has one share of all its devices, which must be enough on the smallest.
            let smallest = group.iter().min_by_key(|it| it.device.memory_mib);
            let share = smallest.map_or(self.share, |it| self.share_on(it.device));
            let fitting = group.iter().filter(|it| self.has_room(it, share));
            let offers: Vec<_> = fitting.map(|it| Offer { device: it.position, load: it.load }).collect();
            self.comes_to_at_most(share, self.allowance)
                .then(|| placement::choose(self.node, &offers, &criteria, seed))?
        };
        let best = match self.request.memory.or(self.request.min_memory) {
            Some(_) => smallest_first(&usable, self.count).find_map(choose),
            None => choose(usable),
        };
        if best.is_some() {
            return Ok(best);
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

/// The groups of devices to try in turn, so that large cards stay free for those who need them.
/// A group has the sizes from one to another, and a narrow range comes before a wide one.
fn smallest_first<'a, 'b>(
    usable: &'b [&'b Condition<'a>],
    count: usize,
) -> impl Iterator<Item = Vec<&'b Condition<'a>>> {
    let sizes: BTreeSet<_> = usable.iter().map(|it| it.device.memory_mib).collect();
    let ending_at = |&largest| sizes.range(..=largest).rev().map(move |&smallest| smallest..=largest);
    let ranges: Vec<_> = sizes.iter().flat_map(ending_at).collect();
    // CUDA gives a process only one MIG instance, so several devices are whole cards if they can be.
    let groups = [count <= 1, true].map(|allows_mig| {
        ranges.clone().into_iter().map(move |range| {
            let is_in =
                |it: &Device| range.contains(&it.memory_mib) && (allows_mig || it.mig_parent.is_none());
            usable.iter().copied().filter(|it| is_in(it.device)).collect()
        })
    });
    groups.into_iter().flatten()
}
