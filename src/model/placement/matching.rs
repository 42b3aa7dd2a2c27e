//! Which sets of devices have the models that a request asks for.

use super::{Candidate, Criteria};
use crate::model::node::Node;

/// The places that a request has to fill. One device can suit several kinds, as an A100-SXM4 suits
/// `a100` and `sxm4`, so filling them is a matching.
pub struct Matching {
    kinds: Vec<Kind>,
    count: usize,
}

struct Kind {
    places: usize,
    /// By `Candidate::model`.
    suits: Vec<bool>,
}

impl Matching {
    /// `None` if the typed part is more than the whole.
    pub fn new(node: &Node, candidates: &[Candidate], criteria: &Criteria) -> Option<Matching> {
        let mut examples = vec![0; candidates.iter().map(|one| one.model + 1).max().unwrap_or(0)];
        for candidate in candidates {
            examples[candidate.model] = candidate.position;
        }
        let mut untyped = criteria.count;
        let mut kinds = Vec::new();
        for (model, places) in &criteria.models {
            untyped = untyped.checked_sub(*places)?;
            let suits = examples.iter().map(|&position| node.devices[position].matches_model(model));
            kinds.push(Kind { places: *places, suits: suits.collect() });
        }
        kinds.push(Kind { places: untyped, suits: vec![true; examples.len()] });
        Some(Matching { kinds, count: criteria.count })
    }

    /// Takes each member of `family` in `order` that can still be given a place. Taking one never rules out
    /// a better set (the sets form a matroid), so when `order` is by worth, the result is the best.
    pub fn first_fit(&self, family: &[Candidate], order: impl Iterator<Item = usize>) -> Option<Vec<usize>> {
        let mut seated = vec![Vec::new(); self.kinds.len()];
        let mut tried = vec![false; self.kinds.len()];
        let fitting = order.filter(|&member| {
            tried.fill(false);
            self.seat(family[member].model, &mut seated, &mut tried)
        });
        let taken: Vec<_> = fitting.take(self.count).collect();
        (taken.len() == self.count).then_some(taken)
    }

    pub fn is_met_by(&self, family: &[Candidate], members: &[usize]) -> bool {
        let has_enough =
            |kind: &Kind| members.iter().filter(|&&one| kind.suits[family[one].model]).count() >= kind.places;
        // Counting rules most sets out, and settles it unless two typed kinds compete.
        self.kinds.iter().all(has_enough)
            && (self.kinds.len() <= 2 || self.first_fit(family, members.iter().copied()).is_some())
    }

    /// Finds a place for a device of `model`, moving others on if it must.
    fn seat(&self, model: usize, seated: &mut [Vec<usize>], tried: &mut [bool]) -> bool {
        for (number, kind) in self.kinds.iter().enumerate() {
            if !kind.suits[model] || std::mem::replace(&mut tried[number], true) {
                continue;
            }
            if seated[number].len() < kind.places {
                seated[number].push(model);
                return true;
            }
            if let Some(place) =
                (0..kind.places).find(|&place| self.seat(seated[number][place], seated, tried))
            {
                seated[number][place] = model;
                return true;
            }
        }
        false
    }
}
