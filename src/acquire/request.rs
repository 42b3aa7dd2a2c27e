//! What is asked for, and which devices could ever give it.

use super::AcquireError;
use crate::device::Binding;
use crate::device::drain::Drained;
use crate::model::node::Node;
use crate::model::placement::Sharing;
use crate::model::share::Share;
use crate::model::variables::Inherited;
use crate::pool::Record;
use crate::settings::Settings;
use crate::text::{gpus, join};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Exactly(usize),
    All,
}

#[derive(Clone)]
pub struct Request {
    pub count: Count,
    pub share: Share,
    pub sharing: Sharing,
    pub binding: Binding,
    /// Indices, ranges of them, UUIDs; empty for any device.
    pub only: Vec<String>,
    /// Only so many of the visible devices, counted from the first.
    pub first: Option<usize>,
    pub min_memory: Option<u64>,
    pub model: Option<String>,
    /// The part of `count` that a scheduler booked by type.
    pub typed: Vec<(String, usize)>,
    pub ignore_busy: bool,
    /// The devices in `only` are settled, by the scheduler or by an earlier grant: no health or busy check.
    pub is_settled: bool,
}

/// The positions of the devices that a request may get, and how many of them it needs.
pub struct Eligible {
    pub devices: Vec<usize>,
    pub count: usize,
}

/// The positions of the devices that `ids` name. An id that names none is returned as the error.
pub fn named<'a>(node: &Node, ids: &'a [String]) -> Result<Vec<usize>, &'a str> {
    let mut positions = Vec::new();
    for id in ids {
        let range =
            id.split_once('-').and_then(|(low, high)| Some(low.parse::<u32>().ok()?..=high.parse().ok()?));
        let found = match range {
            Some(range) => {
                (0..node.devices.len()).filter(|&at| range.contains(&node.devices[at].index)).collect()
            }
            None => node.find(id),
        };
        if found.is_empty() {
            return Err(id);
        }
        positions.extend(found);
    }
    Ok(positions)
}

/// The devices that the `exclude` setting names. One file serves many nodes, so an entry may name none.
pub fn excluded(node: &Node, settings: &Settings) -> Vec<usize> {
    settings.exclude.chunks(1).flat_map(|id| named(node, id).unwrap_or_default()).collect()
}

impl Request {
    pub fn whole(count: usize) -> Request {
        Request {
            count: Count::Exactly(count),
            share: Share::WHOLE,
            sharing: Sharing::Spread,
            binding: Binding::Inherited,
            only: Vec::new(),
            first: None,
            min_memory: None,
            model: None,
            typed: Vec::new(),
            ignore_busy: false,
            is_settled: false,
        }
    }

    pub fn is_for_nothing(&self) -> bool {
        self.count == Count::Exactly(0)
    }

    /// Narrows the node limit by limit, so that an error names the ones that left too few.
    pub(super) fn eligible(
        &self,
        node: &Node,
        settings: &Settings,
        inherited: &Inherited,
        scope: Option<&Record>,
    ) -> Result<Eligible, AcquireError> {
        if self.is_for_nothing() {
            return Ok(Eligible { devices: Vec::new(), count: 0 });
        }
        let impossible =
            |why: String| AcquireError::Impossible(format!("{self} can never be granted: {why}"));
        if node.devices.is_empty() {
            return Err(impossible(
                "this node has no GPU (to try gpulock without one, add --simulate 4)".into(),
            ));
        }
        let mut devices: Vec<_> = (0..node.devices.len()).collect();
        let mut limits = vec![format!("this node has {}", gpus(devices.len()))];
        let mut narrow = |limit: &dyn Fn() -> String, keep: &dyn Fn(usize) -> bool| {
            let before = devices.len();
            devices.retain(|&at| keep(at));
            if devices.len() < before {
                limits.push(format!("{} leaves {}", limit(), devices.len()));
            }
        };
        if let Some(scope) = scope {
            narrow(&|| format!("the hold of {} around it", scope.holder), &|at| {
                scope.has(&node.devices[at].uuid)
            });
        }
        let visible = node.visible(|name| inherited.get(name).map(str::to_owned));
        narrow(&|| "the inherited device list (CUDA_VISIBLE_DEVICES)".into(), &|at| visible.contains(&at));
        if let Some(first) = self.first {
            let counted: Vec<_> = visible
                .iter()
                .filter(|&&at| scope.is_none_or(|it| it.has(&node.devices[at].uuid)))
                .take(first)
                .collect();
            narrow(&|| "the given GPU count".into(), &|at| counted.contains(&&at));
        }
        if !self.only.is_empty() {
            let only =
                named(node, &self.only).map_err(|id| impossible(format!("this node has no GPU `{id}`")))?;
            narrow(&|| "--only".into(), &|at| only.contains(&at));
        }
        if let Some(model) = &self.model {
            narrow(&|| "--model".into(), &|at| node.devices[at].matches_model(model));
        }
        if let Some(bytes) = self.min_memory {
            let is_enough = |mib: u64| mib.saturating_mul(1 << 20) >= bytes;
            narrow(&|| "--min-memory".into(), &|at| node.devices[at].memory_mib.is_some_and(is_enough));
        }
        if !self.is_settled {
            let excluded = excluded(node, settings);
            narrow(&|| "the exclude setting".into(), &|at| !excluded.contains(&at));
        }
        let needed = if let Count::Exactly(count) = self.count { count } else { 1 };
        if devices.len() < needed {
            return Err(impossible(limits.join(", and ")));
        }
        if !self.is_settled {
            self.drop_those_out_of_service(node, settings, &mut devices, needed)?;
        }
        Ok(Eligible { count: if self.count == Count::All { devices.len() } else { needed }, devices })
    }

    fn drop_those_out_of_service(
        &self,
        node: &Node,
        settings: &Settings,
        devices: &mut Vec<usize>,
        needed: usize,
    ) -> Result<(), AcquireError> {
        let drained = Drained::read(settings)?;
        let mut reasons = Vec::new();
        devices.retain(|&at| {
            let device = &node.devices[at];
            let drain = drained.reason(device).map(|reason| format!("drained ({reason})"));
            let out_of_service = device.fault.clone().or(drain);
            reasons.extend(out_of_service.iter().map(|reason| format!("GPU {}: {reason}", device.index)));
            out_of_service.is_none()
        });
        match devices.len() < needed {
            true => {
                Err(AcquireError::OutOfService(format!("{self} cannot be granted: {}", reasons.join("; "))))
            }
            false => Ok(()),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.share != Share::WHOLE {
            write!(out, "{} of ", self.share)?;
        }
        match self.count {
            Count::Exactly(count) => write!(out, "{}", gpus(count))?,
            Count::All => write!(out, "all GPUs")?,
        }
        let mut limits = Vec::new();
        limits.extend((!self.only.is_empty()).then(|| format!("only {}", self.only.join(","))));
        limits.extend(self.model.iter().map(|model| format!("model {model}")));
        limits.extend(self.typed.iter().map(|(kind, count)| format!("{count} of type {kind}")));
        limits.extend(self.min_memory.map(|bytes| format!("at least {} MiB", bytes >> 20)));
        if limits.is_empty() { Ok(()) } else { write!(out, " ({})", join(limits, ", ")) }
    }
}
