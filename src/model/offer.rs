//! What a node reports to a scheduler that also keeps its own count, and goes by the lesser of the two.

use super::record::Record;
use super::state::{Condition, DeviceState};
use std::collections::BTreeMap;

/// More than rounding can add up to, and less than any share.
const ROUNDING: f64 = 1e-6;

/// The amount of the resource `name`, which counts `cards`. `jobs` are the holds that the scheduler knows of.
///
/// While its count explains all that is taken, the report is every card, and so never holds a job back.
/// Otherwise it has to be what is free, though that is out of date as soon as a job ends.
pub fn amount(name: &str, cards: &[&Condition], jobs: &[&Record]) -> f64 {
    let cards = Vec::from_iter(cards.iter().filter(|it| !matches!(it.state, DeviceState::Excluded)));
    let mut counted = BTreeMap::new();
    for record in jobs {
        let booked = record.job().and_then(|job| job.booked.get(name)).map_or(0, |it| it.ceil() as usize);
        // Jobs that share a card through an enclosing hold take it once between them.
        let (id, share) = record.inside.first().map_or((&record.id, record.share), |it| (&it.id, it.share));
        let held = cards.iter().filter(|it| record.has(&it.device.uuid)).take(booked);
        counted.extend(held.map(|it| ((id, it.position), share.as_f64())));
    }
    let open = cards.iter().filter(|it| matches!(it.state, DeviceState::Free | DeviceState::Shared));
    let free = open.fold(0.0, |sum, it| sum + 1.0 - it.load.as_f64());
    match free + counted.values().sum::<f64>() + ROUNDING >= cards.len() as f64 {
        true => cards.iter().filter(|it| it.state.outage().is_none()).count() as f64,
        false => (free / ROUNDING).round() / 1e6,
    }
}
