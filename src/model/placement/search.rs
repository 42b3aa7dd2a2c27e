//! Finds the best-connected set in a family.
//!
//! That is the densest-subgraph problem, which has no fast exact solution. Every set is tried while
//! that takes at most `EXACT_STEPS`: any size out of 17 devices, up to 4 out of 32, up to 3 out of 64.
//! Beyond, sets are grown from many starts and improved by swaps, and the best can be missed.

use super::{Candidate, matching::Matching};
use crate::model::node::Node;

const EXACT_STEPS: usize = 50_000;
/// Bounds the starts beyond that, each of which takes about `devices * count` steps.
const GROWING_STEPS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    links: i64,
    merit: i64,
}

impl Score {
    fn plus(self, other: Score) -> Score {
        Score { links: self.links + other.links, merit: self.merit + other.merit }
    }
}

/// The score and positions of the best set with the same loads as `first`, the best by merit alone.
pub fn best(
    node: &Node,
    family: &[Candidate],
    matching: &Matching,
    first: Vec<usize>,
) -> (Score, Vec<usize>) {
    if node.links.is_empty() || first.len() == 1 {
        let merit = first.iter().map(|&member| family[member].merit).sum();
        return (Score { links: 0, merit }, first.iter().map(|&member| family[member].position).collect());
    }
    let mut quotas = vec![0; family[family.len() - 1].tier + 1];
    for &member in &first {
        quotas[family[member].tier] += 1;
    }
    // Tiers past the last one in use cannot take part.
    let family = &family[..family.partition_point(|one| one.tier <= family[first[first.len() - 1]].tier)];
    let mut search = Search::new(node, family, matching, quotas, &first);
    if is_small(family.len(), first.len()) {
        search.try_all(0, Score::default());
    } else {
        search.improve(first.iter().copied());
        for start in 0..family.len().min(GROWING_STEPS / (family.len() * first.len())) {
            search.grow_from(start);
        }
    }
    let (score, members) = search.best;
    (score, members.iter().map(|&member| family[member].position).collect())
}

/// Trying all sets visits `devices + 1` choose `count` partial ones.
fn is_small(devices: usize, count: usize) -> bool {
    let next = |ways: usize, step| {
        Some(ways * (devices + 1 - step) / (step + 1)).filter(|&ways| ways <= EXACT_STEPS)
    };
    (0..count.min(devices + 1 - count)).try_fold(1, next).is_some()
}

struct Search<'a> {
    family: &'a [Candidate],
    matching: &'a Matching,
    count: usize,
    /// Between members of the family, with zeros on the diagonal.
    links: Vec<Vec<i32>>,
    /// The set being built.
    chosen: Vec<usize>,
    /// How many more it needs from each tier.
    quotas: Vec<usize>,
    /// Each member's links to `chosen`, summed.
    pull: Vec<i32>,
    best: (Score, Vec<usize>),
}

impl<'a> Search<'a> {
    fn new(
        node: &Node,
        family: &'a [Candidate],
        matching: &'a Matching,
        quotas: Vec<usize>,
        first: &[usize],
    ) -> Self {
        let link = |a: usize, b: usize| if a == b { 0 } else { i32::from(node.links[a][b]) };
        let row = |a: &Candidate| family.iter().map(|b| link(a.position, b.position)).collect();
        let mut search = Search {
            family,
            matching,
            count: first.len(),
            links: family.iter().map(row).collect(),
            chosen: Vec::new(),
            quotas,
            pull: vec![0; family.len()],
            best: Default::default(),
        };
        search.best = (search.start_over(first.iter().copied()), first.to_vec());
        search.start_over([]);
        search
    }

    fn gain(&self, member: usize) -> Score {
        Score { links: self.pull[member].into(), merit: self.family[member].merit }
    }

    fn has_quota(&self, member: usize) -> bool {
        self.quotas[self.family[member].tier] > 0
    }

    fn add(&mut self, member: usize) {
        self.chosen.push(member);
        self.quotas[self.family[member].tier] -= 1;
        self.pull.iter_mut().zip(&self.links[member]).for_each(|(pull, link)| *pull += link);
    }

    fn remove(&mut self, place: usize) {
        let member = self.chosen.swap_remove(place);
        self.quotas[self.family[member].tier] += 1;
        self.pull.iter_mut().zip(&self.links[member]).for_each(|(pull, link)| *pull -= link);
    }

    fn start_over(&mut self, members: impl IntoIterator<Item = usize>) -> Score {
        while !self.chosen.is_empty() {
            self.remove(0);
        }
        members.into_iter().fold(Score::default(), |score, member| {
            self.add(member);
            score.plus(self.gain(member))
        })
    }

    /// Tries every way to complete `chosen`, which scores `score`, with members from `next` on.
    fn try_all(&mut self, next: usize, score: Score) {
        let missing = self.count - self.chosen.len();
        for member in next..=self.family.len() - missing {
            if !self.has_quota(member) {
                continue;
            }
            let score = score.plus(self.gain(member));
            if missing > 1 {
                self.add(member);
                self.try_all(member + 1, score);
                self.remove(self.chosen.len() - 1);
            } else if score > self.best.0 {
                self.chosen.push(member);
                if self.matching.is_met_by(self.family, &self.chosen) {
                    self.best = (score, self.chosen.clone());
                }
                self.chosen.pop();
            }
        }
    }

    /// Adds the best-connected member until the set is complete.
    fn grow_from(&mut self, start: usize) {
        self.start_over([]);
        let mut outside: Vec<_> = (0..self.family.len()).collect();
        let mut next = self.has_quota(start).then_some(start);
        while let Some(place) = next {
            self.add(outside.remove(place));
            let open = (0..outside.len()).filter(|&place| self.has_quota(outside[place]));
            next = open.rev().max_by_key(|&place| self.gain(outside[place]));
        }
        // Where the set lacks a wanted model, its last members give way.
        let order = self.chosen.iter().copied().chain(outside);
        if let Some(members) = self.matching.first_fit(self.family, order)
            && self.has_same_tiers(&members)
        {
            self.improve(members);
        }
    }

    fn has_same_tiers(&self, members: &[usize]) -> bool {
        let tiers = |members: &[usize]| {
            let mut tiers: Vec<_> = members.iter().map(|&member| self.family[member].tier).collect();
            tiers.sort_unstable();
            tiers
        };
        tiers(members) == tiers(&self.best.1)
    }

    /// Offers each place in the set, twice over, to the member that would do best in it.
    fn improve(&mut self, members: impl IntoIterator<Item = usize>) {
        self.start_over(members);
        let mut is_inside = vec![false; self.family.len()];
        self.chosen.iter().for_each(|&member| is_inside[member] = true);
        for _ in 0..2 {
            let before = self.chosen.clone();
            let mut has_changed = false;
            for &leaving in &before {
                self.remove(self.chosen.iter().position(|&member| member == leaving).unwrap_or_default());
                let open =
                    (0..self.family.len()).filter(|&member| !is_inside[member] && self.has_quota(member));
                let rival = open.rev().max_by_key(|&member| self.gain(member));
                let joining = rival.filter(|&rival| {
                    self.gain(rival) > self.gain(leaving)
                        && self.matching.is_met_by(self.family, &[&self.chosen[..], &[rival]].concat())
                });
                has_changed |= joining.is_some();
                let joining = joining.unwrap_or(leaving);
                is_inside[leaving] = false;
                is_inside[joining] = true;
                self.add(joining);
            }
            if !has_changed {
                break;
            }
        }
        let members = self.chosen.clone();
        let score = self.start_over(members.iter().copied());
        if score > self.best.0 {
            self.best = (score, members);
        }
    }
}
