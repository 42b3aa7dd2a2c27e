//! The cards that an RSMAP picked for a job, and how much of them it has. A site repeats an id, as in
//! `gpu=4(0 0 1 1)`, to let that many jobs share the card.

use crate::model::{node::Node, share::Share};
use crate::scheduler::error::JobError;
use std::collections::BTreeSet;

/// The UUIDs that `picked` names. Where the scheduler lets the job open only the `allowed` files, it takes
/// the id N for /dev/nvidiaN, which need not be the card with the index N.
pub fn cards(node: &Node, picked: &[String], allowed: &[&str]) -> Result<Vec<String>, JobError> {
    let uuid = |id: &String| {
        let file = format!("/dev/nvidia{id}");
        match node.find(if allowed.contains(&file.as_str()) { &file } else { id })[..] {
            [position] => Ok(node.devices[position].uuid.clone()),
            _ => Err(JobError::NoSuchPick(id.clone())),
        }
    };
    picked.iter().map(uuid).collect::<Result<BTreeSet<_>, _>>().map(Vec::from_iter)
}

/// The job's smallest share of any of its cards. `picked` has an id once for each time that the job got it.
/// A card that `qconf -se HOST` does not account for is held whole.
pub fn share_of_cards(qconf_se: &[u8], resource: &str, picked: &[String]) -> Share {
    let map = read_map(&String::from_utf8_lossy(qconf_se), resource).unwrap_or_default();
    let share = |id: &String| {
        let own = picked.iter().filter(|other| *other == id).count();
        let all = map.iter().filter(|entry| names(entry, id)).count();
        Share::new(own as u32, all as u32).ok()
    };
    let shares = picked.iter().filter_map(share);
    shares.min_by(|one, other| one.as_f64().total_cmp(&other.as_f64())).unwrap_or(Share::WHOLE)
}

fn read_map(qconf_se: &str, resource: &str) -> Option<Vec<String>> {
    let joined = qconf_se.replace("\\\n", " ");
    let values = joined.lines().find_map(|line| line.strip_prefix("complex_values"))?;
    // Some engines describe a device in brackets after its id, with commas and spaces.
    let values: String = values.split(['[', ']']).step_by(2).collect();
    let value = values.split(',').find_map(|item| item.trim().strip_prefix(resource)?.strip_prefix('='))?;
    Some(value.split(['(', ')']).nth(1)?.split_whitespace().map(str::to_owned).collect())
}

/// An entry of the map is an id, or a range such as `0-3`.
fn names(entry: &str, id: &str) -> bool {
    let is_in_range = || {
        let (first, last) = entry.split_once('-')?;
        Some((first.parse::<u32>().ok()?..=last.parse().ok()?).contains(&id.parse().ok()?))
    };
    entry == id || is_in_range() == Some(true)
}
