//! Chooses devices. Pure: the same offers, request and seed give the same choice.
//!
//! A choice is of one vendor and has the models that were asked for. Among those, in this order:
//!
//! 1. several devices are whole cards, because CUDA gives a process only one MIG instance;
//! 2. the least loaded devices, or the most loaded when packing, and then those not to be spared;
//! 3. all of one model;
//! 4. the highest sum of links between them;
//! 5. the most devices near the caller's CPUs;
//! 6. the fewest and weakest links to idle devices of their model, which leaves the best sets for later;
//! 7. the shuffle.
//!
//! Only the fourth needs a search; `search` says where that stops being exact.

mod matching;
mod search;
#[cfg(test)]
mod tests;

use crate::model::node::{Device, Node, Vendor};
use crate::model::share::Load;
use matching::Matching;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

/// A device that the request may use, and that has room for it.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub device: usize,
    pub load: Load,
}

/// The part of a request that decides which devices are best.
#[derive(Clone, Debug)]
pub struct Criteria {
    pub count: usize,
    /// The part of `count` that must be of certain models.
    pub models: Vec<(String, usize)>,
    pub sharing: Sharing,
    /// As in `Request`.
    pub spares: Option<Vec<usize>>,
    /// The NUMA nodes of the caller's CPUs.
    pub near: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Spread,
    /// Fills devices that are in use first, so that whole ones stay free.
    Pack,
}

#[derive(Clone, Copy)]
struct Candidate {
    position: usize,
    /// Numbers the models on offer.
    model: usize,
    /// Its rank by rule 2; lower is better.
    tier: usize,
    /// Rules 5 and 6 as one number that can be summed; higher is better.
    merit: i64,
}

/// More than the links of all devices to each other can add up to.
const NEAR_MERIT: i64 = 1 << 40;

/// The positions of the best devices, ascending, or `None` if the offers cannot meet the request.
pub fn choose(node: &Node, offers: &[Offer], criteria: &Criteria, seed: u64) -> Option<Vec<usize>> {
    if criteria.count > offers.len() {
        return None;
    }
    let candidates = ranked_candidates(node, offers, criteria, seed);
    let matching = Matching::new(node, &candidates, criteria)?;
    if criteria.count == 0 {
        return Some(Vec::new());
    }
    let mut starts = Vec::new();
    for family in families(node, &candidates, criteria.count) {
        if let Some(first) = matching.first_fit(&family, 0..family.len()) {
            let is_mig = |one: &Candidate| node.devices[one.position].mig_parent.is_some();
            let has_mig = criteria.count > 1 && family.iter().any(is_mig);
            let tiers: Vec<_> = first.iter().map(|&member| family[member].tier).collect();
            let is_mixed = family.iter().any(|one| one.model != family[0].model);
            starts.push(((has_mig, tiers, is_mixed), family, first));
        }
    }
    let best_rank = starts.iter().map(|(rank, ..)| rank).min()?.clone();
    let finalists = starts.into_iter().filter(|(rank, ..)| *rank == best_rank);
    let choices = finalists.map(|(_, family, first)| search::best(node, &family, &matching, first));
    let (_, mut positions) = choices.min_by_key(|(score, _)| Reverse(*score))?;
    positions.sort_unstable();
    Some(positions)
}

/// The offers, best first by all that can be said of one device alone.
fn ranked_candidates(node: &Node, offers: &[Offer], criteria: &Criteria, seed: u64) -> Vec<Candidate> {
    let cost = |offer: &Offer| {
        let packed = (criteria.sharing == Sharing::Pack).then_some(Reverse(offer.load));
        let worth = |spared: &Vec<_>| (spared.contains(&offer.device), node.devices[offer.device].memory_mib);
        (packed, offer.load, criteria.spares.as_ref().map(worth))
    };
    let mut costs: Vec<_> = offers.iter().map(cost).collect();
    costs.sort_unstable();
    costs.dedup();
    let mut models = HashMap::new();
    let mut idle: Vec<Vec<usize>> = Vec::new();
    let mut candidates = Vec::with_capacity(offers.len());
    for offer in offers {
        let device = &node.devices[offer.device];
        let known = models.len();
        let model =
            *models.entry((device.vendor, &device.model, device.mig_parent.is_some())).or_insert(known);
        idle.resize(models.len(), Vec::new());
        idle[model].extend((offer.load == Load::IDLE).then_some(offer.device));
        let tier = costs.partition_point(|other| *other < cost(offer));
        let is_near = device.numa.is_some_and(|numa| criteria.near.contains(&numa));
        candidates.push(Candidate {
            position: offer.device,
            model,
            tier,
            merit: i64::from(is_near) * NEAR_MERIT,
        });
    }
    // A device that is in use is already lost to later sets.
    for (candidate, _) in candidates.iter_mut().zip(offers).filter(|(_, offer)| offer.load == Load::IDLE) {
        let (position, peers) = (candidate.position, &idle[candidate.model]);
        let links = node.links.get(position).map_or(0, |row| {
            peers.iter().filter(|&&peer| peer != position).map(|&peer| i64::from(row[peer])).sum()
        });
        candidate.merit -= links + peers.len() as i64 - 1;
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut candidates);
    candidates.sort_by_key(|candidate| (candidate.tier, Reverse(candidate.merit)));
    candidates
}

/// The groups that a choice may come from: each model, each vendor's whole cards, and each vendor.
fn families(node: &Node, candidates: &[Candidate], count: usize) -> Vec<Vec<Candidate>> {
    #[derive(PartialEq, Eq, Hash)]
    enum Likeness {
        Model(usize),
        Cards(Vendor),
        All(Vendor),
    }
    let mut numbers = HashMap::new();
    let mut families: Vec<Vec<Candidate>> = Vec::new();
    for &candidate in candidates {
        let Device { vendor, mig_parent, .. } = &node.devices[candidate.position];
        let cards = mig_parent.is_none().then_some(Likeness::Cards(*vendor));
        for family in [Likeness::Model(candidate.model), Likeness::All(*vendor)].into_iter().chain(cards) {
            let number = *numbers.entry(family).or_insert(families.len());
            families.resize(numbers.len(), Vec::new());
            families[number].push(candidate);
        }
    }
    families.retain(|family| family.len() >= count);
    // On a node with one model all three kinds are the same group, which is searched only once. Of two groups
    // that share a device one contains the other, so they are the same if they are also the same size.
    let mut seen = HashSet::new();
    families.retain(|family| seen.insert((family[0].position, family.len())));
    families
}
