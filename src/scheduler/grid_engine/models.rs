//! The models and the memory that a job asked for through further complexes, and the cards that suit.

use super::qmaster::complex::Consumable;
use super::qmaster::{AnswerError, HardRequest, JobListing, TaskOnHost};
use crate::model::booking::{Booking, CardLimit};
use crate::model::node::{Device, Node};
use crate::model::request::Request;
use crate::scheduler::{answer::excerpt, error::JobError};
use crate::settings::Settings;
use crate::text::join;
use std::collections::BTreeMap;

const GIB: f64 = (1u64 << 30) as f64;
/// A card that is sold with 16 GB reports as little as 15,109 MiB.
const LEAST_OF_NOMINAL_MEMORY: f64 = 0.9;

/// The model whose GPUs the consumable `name` counts, if it counts any.
pub fn counted_by<'a>(settings: &'a Settings, name: &'a str) -> Option<&'a str> {
    let after = |start: &str| name.strip_prefix(start)?.strip_prefix('_');
    let by_name = after(&settings.resource).or(after("gpu")).filter(|it| sounds_like_a_model(it));
    let has_other_use = name == settings.resource || settings.memory_resources.iter().any(|it| it == name);
    settings.models.get(name).map(String::as_str).or(by_name).filter(|it| !it.is_empty() && !has_other_use)
}

/// Tells `gpu_a100` from `gpu_hours` without the driver, which may be down.
fn sounds_like_a_model(word: &str) -> bool {
    word.contains(|it: char| it.is_ascii_digit()) || word.to_ascii_lowercase().contains("titan")
}

/// What `task` booked of each consumable that counts a model.
pub fn counts(
    settings: &Settings,
    listing: &JobListing,
    task: &TaskOnHost,
) -> Result<BTreeMap<String, f64>, AnswerError> {
    let mut counts = BTreeMap::new();
    for request in listing.requests.iter().filter(|it| counted_by(settings, &it.resource).is_some()) {
        let booking = listing.booking(&request.resource, task, None)?.filter(|it| it.amount > 0.0);
        counts.extend(booking.map(|it| (request.resource.clone(), it.amount)));
    }
    Ok(counts)
}

/// Adds `counts` and the job's other wishes to what it booked of `resource`. `gpu=1,gpu_a100=1` is one GPU.
pub fn add_to(
    mut booking: Booking,
    counts: &BTreeMap<String, f64>,
    settings: &Settings,
    listing: &JobListing,
    task: &TaskOnHost,
) -> Booking {
    // An empty sum is -0, which `max` may prefer to 0.
    booking.amount = booking.amount.max(counts.values().sum()).abs();
    let requests = listing.requests.iter().filter(|it| task.is_in(it.scope));
    booking.limits = requests.filter_map(|it| limit(settings, it)).collect();
    for (name, &count) in counts {
        let model = counted_by(settings, name).unwrap_or_default().to_owned();
        booking.limits.extend((count.ceil() >= booking.amount).then(|| CardLimit::Model(model.clone())));
        booking.typed.push((model, count.ceil() as usize));
    }
    booking
}

fn limit(settings: &Settings, request: &HardRequest) -> Option<CardLimit> {
    let is_consumable = request.consumable != Some(Consumable::No);
    let amount = request.amount.filter(|it| *it > 0.0);
    if settings.model_resources.contains(&request.resource) {
        Some(CardLimit::Model(request.text.clone()))
    } else if settings.memory_resources.contains(&request.resource) {
        // A complex of the type INT has no unit, and sites count it in GiB or in MiB.
        let unit = [(1024.0, GIB), (GIB / 1024.0, GIB / 1024.0)].into_iter().find(|it| amount < Some(it.0));
        Some(CardLimit::Memory { bytes: amount? * unit.map_or(1.0, |it| it.1), is_consumable })
    } else {
        // A flag such as `-l ampere`.
        let model = settings.models.get(&request.resource).filter(|_| !is_consumable && amount.is_some());
        model.cloned().map(CardLimit::Model)
    }
}

/// Whether `device` is of the model that `wanted` names, or of those that an expression such as `a100|!t4` does.
pub fn is_of(settings: &Settings, device: &Device, wanted: &str) -> bool {
    let is_named = |word: &str| {
        let model = settings.models.get(word).map_or(word, String::as_str);
        model.trim_matches('*').is_empty() || device.matches_model(model)
    };
    let holds = |term: &str| term.strip_prefix('!').map_or_else(|| is_named(term), |word| !is_named(word));
    wanted.split('|').any(|terms| terms.split('&').all(|term| holds(term.trim())))
}

/// Keeps `request` to the cards that meet all of `limits`.
pub fn narrow(
    request: Request,
    limits: &[CardLimit],
    settings: &Settings,
    node: &Node,
) -> Result<Request, JobError> {
    let known = || node.devices.iter().filter(|it| !it.is_unidentified());
    for (model, count) in &request.typed {
        if node.devices.iter().filter(|it| it.matches_model(model) || it.is_unidentified()).count() < *count {
            return Err(JobError::NoSuchCard(format!("{count} of the model {model}")));
        }
    }
    let mut suitable: Vec<_> = (0..node.devices.len()).collect();
    for limit in limits.iter().filter(|_| !request.is_for_nothing()) {
        let largest = known().filter_map(|it| it.memory_mib).max().map(|mib| (mib << 20) as f64);
        let suits = |device: &Device| match limit {
            CardLimit::Model(wanted) => is_of(settings, device, wanted),
            CardLimit::Memory { bytes, .. } => largest.is_none_or(|largest| {
                let least = bytes.min(largest).max(bytes * LEAST_OF_NOMINAL_MEMORY);
                device.memory_mib.is_some_and(|mib| (mib << 20) as f64 >= least)
            }),
        };
        // Grid Engine sends a plain name or a fixed size only to a host that claims it.
        let is_the_hosts_claim = match limit {
            CardLimit::Model(wanted) if is_a_label(wanted) && !node.is_mixed() => continue,
            CardLimit::Model(wanted) if wanted.contains('(') && wanted.contains(['!', '&']) => {
                return Err(JobError::Unsuited(format!("gpulock cannot read `{}`", excerpt(wanted))));
            }
            CardLimit::Model(wanted) => !is_a_pattern(wanted),
            CardLimit::Memory { is_consumable, .. } => !is_consumable,
        };
        // A card that was lost before it gave its name may be the one that suits.
        suitable.retain(|&at| suits(&node.devices[at]) || node.devices[at].is_unidentified());
        if is_the_hosts_claim && !node.devices.iter().any(|it| suits(it) || it.is_unidentified()) {
            return Err(JobError::NoSuchCard(limit.to_string()));
        }
    }
    match suitable.len() {
        all if all == node.devices.len() => Ok(request),
        few if few < request.least() => {
            let limits = excerpt(&join(limits, " and "));
            Err(JobError::Unsuited(format!("it needs {request} with {limits}, and this node has {few}")))
        }
        _ => Ok(Request { only: node.ids(&suitable, false), ..request }),
    }
}

fn is_a_pattern(wanted: &str) -> bool {
    wanted.contains(['*', '?', '[', '|', '&', '!', '('])
}

/// Such a word says which host is wanted. Where all cards are alike, Grid Engine has seen to that.
pub fn is_a_label(wanted: &str) -> bool {
    is_a_pattern(wanted) || !sounds_like_a_model(wanted)
}
