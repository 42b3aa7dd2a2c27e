//! Slurm's lists of generic resources: `gpu:a100:2(IDX:0-1),cards(CNT:2),shard:3(3/4,0/4)`.

use super::ScontrolError;
use super::host_list::{NumberRange, items};
use crate::model::booking::{Booking, Picked};
use crate::model::share::Share;
use crate::scheduler::answer::MOST_DEVICES;
use std::collections::{BTreeMap, BTreeSet};

/// Slurm sets `CUDA_VISIBLE_DEVICES` for these alone.
const WHOLE_GPUS: &str = "gpu";
const PARTS_OF_GPUS: [&str; 2] = ["shard", "mps"];

#[derive(Default)]
struct GresItem<'a> {
    model: Option<&'a str>,
    count: u64,
    positions: Vec<usize>,
    /// The largest part that the job has of any one device.
    share: Option<Share>,
}

/// Reads what a job has on a node, or what a node has.
pub fn booking(list: &str, resource: &str) -> Result<Booking, ScontrolError> {
    let (mut amount, mut typed) = (0.0, BTreeMap::<_, usize>::new());
    let (mut whole, mut parts, mut share) = (BTreeSet::new(), BTreeSet::new(), None);
    let mut own = BTreeSet::new();
    for (index, text) in items(list, '(', ')').filter(|&text| text != "(null)").enumerate() {
        let name = text.split([':', '(']).next().unwrap_or(text);
        let is_parts = PARTS_OF_GPUS.contains(&name);
        if name != resource && name != WHOLE_GPUS && !is_parts {
            continue;
        }
        let item = GresItem::parse(&text[name.len()..], name == WHOLE_GPUS).filter(|_| index < MOST_DEVICES);
        let item = item.ok_or_else(|| ScontrolError::unreadable("a GRES", text))?;
        if name == resource {
            amount += item.count as f64;
            // Slurm also lists the node's types that the job has none of, as `gpu:t4:0(IDX:)`.
            if let Some(model) = item.model.filter(|_| item.count > 0) {
                let count = typed.entry(model.to_owned()).or_default();
                *count = count.saturating_add(item.count as usize);
            }
        }
        if name == WHOLE_GPUS {
            whole.extend(item.positions);
        } else if is_parts {
            parts.extend(item.positions);
            share = larger(share, item.share);
        } else {
            own.extend(item.positions);
        }
    }
    let picked = match (whole.is_empty(), parts.is_empty()) {
        (true, true) => (!own.is_empty()).then(|| Picked::OwnPositions(own.into_iter().collect())),
        (true, false) => Some(Picked::Parts(parts.into_iter().collect(), share)),
        (false, _) => Some(Picked::Positions(whole.union(&parts).copied().collect())),
    };
    Ok(Booking { amount, typed: typed.into_iter().collect(), picked, ..Booking::default() })
}

/// Each type of `gres` in a node's `Gres=` and its count, in order. A missing type is empty.
pub fn counts_by_type(list: &str, gres: &str) -> Vec<(String, usize)> {
    let list = list.to_lowercase();
    let own = items(&list, '(', ')').filter_map(|text| text.strip_prefix(&gres.to_lowercase()));
    let own = own
        .filter(|rest| rest.is_empty() || rest.starts_with(':'))
        .filter_map(|rest| GresItem::parse(rest, false));
    own.map(|item| (item.model.unwrap_or_default().to_owned(), item.count as usize)).collect()
}

impl<'a> GresItem<'a> {
    /// Reads what follows the name: `[:model][:count][(detail)]`.
    fn parse(text: &'a str, one_per_index: bool) -> Option<Self> {
        let (label, detail) = match text.strip_suffix(')') {
            Some(text) => text.rsplit_once('(')?,
            None => (text, ""),
        };
        let mut words: Vec<_> =
            label.split(':').filter(|word| !["", "(null)", "no_consume"].contains(word)).collect();
        let mut item = GresItem::default();
        match detail.split_once(':') {
            Some(("IDX", "")) if words.last() == Some(&"0") => {}
            Some(("IDX", "N/A") | ("CNT" | "S", _)) => {}
            Some(("IDX", ranges)) => item.positions = positions(ranges)?,
            None if detail.is_empty() => {}
            _ => item.read_parts(detail)?,
        }
        let indices = (!item.positions.is_empty()).then_some(item.positions.len() as u64);
        let stated = words.last().and_then(|word| count(word));
        // A model can be a number too, and before 20.02 no count follows it.
        let stated =
            stated.filter(|&stated| !one_per_index || indices.is_none_or(|indices| indices == stated));
        item.count = match detail.strip_prefix("CNT:") {
            Some(text) => count(text)?,
            None if stated.is_some() => words.pop().and(stated)?,
            None => indices.or((!text.contains('(')).then_some(1))?,
        };
        item.model = words.pop();
        words.is_empty().then_some(item)
    }

    /// Reads `3/4,0/4`: how much the job has of each of the node's devices.
    fn read_parts(&mut self, detail: &str) -> Option<()> {
        for (position, part) in detail.split(',').enumerate() {
            let (taken, total) = part.split_once('/').filter(|_| position < MOST_DEVICES)?;
            let (taken, total): (u32, u32) = (taken.parse().ok()?, total.parse().ok()?);
            if taken > 0 {
                self.positions.push(position);
                self.share = larger(self.share, Share::new(taken, total).ok());
            }
        }
        Some(())
    }
}

fn larger(one: Option<Share>, other: Option<Share>) -> Option<Share> {
    one.into_iter().chain(other).max_by(|one, other| one.as_f64().total_cmp(&other.as_f64()))
}

fn positions(ranges: &str) -> Option<Vec<usize>> {
    let mut positions = Vec::new();
    for range in ranges.split(',') {
        let range = NumberRange::parse(range).filter(|range| range.last < MOST_DEVICES as u64)?;
        // Slurm prints a bitmap, so the ranges ascend. That also bounds their sum.
        if positions.last().is_some_and(|&last| last >= range.first as usize) {
            return None;
        }
        positions.extend(range.first as usize..=range.last as usize);
    }
    Some(positions)
}

/// Reads `4` or `8G`.
fn count(text: &str) -> Option<u64> {
    let scaled = |(power, suffix)| Some((text.strip_suffix(suffix)?, 1024_u64.pow(power)));
    let (digits, unit) = (1..).zip("KMGTP".chars()).find_map(scaled).unwrap_or((text, 1));
    digits.parse::<u64>().ok()?.checked_mul(unit)
}
