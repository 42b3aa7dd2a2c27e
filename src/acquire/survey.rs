//! One look at the node for one request: what it could take now, and what is in its way.

use super::conditions::{Conditions, excluded};
use super::{AcquireError, NewHold, busy};
use crate::device::{self, numa};
use crate::model::choice::Choice;
use crate::model::ledger::Ledger;
use crate::model::node::Device;
use crate::model::record::{HeldDevice, Record};
use crate::model::request::{Limit, Request};
use crate::model::share::Share;
use crate::model::state::{DeviceState, OutsideUse};
use crate::model::variables;
use crate::pool::{Side, hold::Hold};
use crate::sys;
use crate::text::join;
use std::collections::HashSet;

/// So many holders a message names, even if they are all on one GPU.
const FEW_HOLDS: usize = 4;

pub struct Survey<'a> {
    pub(super) conditions: &'a Conditions<'a>,
    pub request: &'a Request,
    pub new: &'a NewHold,
    pub(super) ledger: Ledger<'a>,
    /// The positions of the devices that the request may get, whatever their state.
    pub candidates: Vec<usize>,
    pub choice: Choice<'a>,
}

impl<'a> Survey<'a> {
    pub fn new(
        conditions: &'a Conditions,
        request: &'a Request,
        new: &'a NewHold,
        limits: Vec<Limit>,
    ) -> Result<Self, AcquireError> {
        let Conditions { settings, node, holds, .. } = *conditions;
        if settings.scheduler_only && !request.is_for_nothing() && !is_in_a_job(new, holds) {
            let reason = "this node's GPUs belong to the scheduler (scheduler_only); submit a job";
            return Err(AcquireError::Impossible(reason.into()));
        }
        // The outer hold has settled that, and inside a job's cgroup an index can mean another GPU.
        let excluded = if new.level().is_some() { Vec::new() } else { excluded(node, settings) };
        let candidates = request
            .candidates(node, limits, &excluded)
            .map_err(|why| AcquireError::Impossible(format!("{request} can never be granted: {why}")))?;
        let ledger = Ledger::new(holds.iter().map(|hold| &hold.record), new.level());
        let (account, share) =
            ledger.account(&new.inside, &new.id, request.share).unwrap_or((&new.id, request.share));
        let states = conditions.of(candidates.iter().copied(), &excluded, &ledger, Some(account));
        let choice = Choice::new(node, request, share, states).map_err(AcquireError::OutOfService)?;
        Ok(Survey { conditions, request, new, ledger, candidates, choice })
    }

    /// The record of the best devices among those that `is_open` allows, if there are enough.
    pub fn choose(&self, is_open: impl Fn(usize) -> bool) -> Result<Option<Record>, AcquireError> {
        let Conditions { settings, node, .. } = *self.conditions;
        let best = self.choice.best(is_open, || numa::nodes_of(&self.request.cpus), sys::random());
        let Some(positions) = best.map_err(AcquireError::OutOfService)? else { return Ok(None) };
        let NewHold { side, id, holder, inside, style, notes, renews } = self.new.clone();
        let is_accounted = side != Side::Users;
        let held = |device: &Device| HeldDevice {
            uuid: device.uuid.clone(),
            index: device.index,
            card: device.mig_parent.clone(),
            gpu_instance: device.mig_slot.as_ref().and_then(|slot| slot.split('/').next()?.parse().ok()),
            file: device.file.clone().filter(|_| is_accounted),
            mig_slot: device.mig_slot.clone().filter(|_| is_accounted),
            energy_mj: device.energy_mj.filter(|_| is_accounted),
        };
        let devices = positions.iter().map(|&at| held(&node.devices[at])).collect();
        let smallest = positions.iter().map(|&at| &node.devices[at]).min_by_key(|it| it.memory_mib);
        let share = smallest.map_or(self.request.share, |device| self.request.share_on(device));
        let (since, variables) = match renews {
            Some(earlier) => (earlier.since, earlier.variables),
            None => {
                let variables = variables::granting(node, &positions, &id, style, device::has_amd_driver);
                let sizes = variables::sizing(node, &positions, share.as_f64() * self.request.enclosing_part);
                (sys::unix_time(), [device::apptainer::with_env_file(variables), sizes, notes].concat())
            }
        };
        Ok(Some(Record {
            node: settings.node.clone(),
            id,
            since,
            holder,
            devices,
            share,
            inside,
            variables,
            name: self.request.name.clone(),
            max_time: self.request.max_time,
            passed: None,
        }))
    }

    /// The holds that leave too little of a candidate.
    pub fn holds_in_the_way(&self) -> Vec<&'a Hold> {
        let full: Vec<_> = self.choice.working.iter().filter(|it| self.choice.is_full(it)).collect();
        let blocks = |hold: &&Hold| {
            self.ledger.account_of(&hold.record).is_some()
                && full.iter().any(|it| hold.record.overlaps(it.device))
        };
        self.conditions.holds.iter().filter(blocks).collect()
    }

    /// The candidates that would have room, but for their use outside gpulock.
    pub fn busy(&self) -> impl Iterator<Item = (&Device, &OutsideUse<'a>)> {
        let busy =
            self.choice.working.iter().filter(|it| self.choice.is_busy(it) && !self.choice.is_full(it));
        busy.filter_map(|it| {
            if let DeviceState::Busy(usage) = &it.state { Some((it.device, usage)) } else { None }
        })
    }

    /// Whether memory is in the way. It may be that of a holder that has ended since the devices were sampled.
    pub fn sees_unexplained_memory(&self) -> bool {
        self.busy().any(|(_, usage)| matches!(usage, OutsideUse::MemoryMib(_)))
    }

    /// Every GPU that is in the way, failed ones first. `describe` names a holder.
    pub fn obstacles(&self, describe: impl Fn(&Hold) -> String) -> Vec<String> {
        let index = |held: &HeldDevice| {
            self.conditions
                .node
                .devices
                .iter()
                .find(|it| it.uuid == held.uuid)
                .map_or(held.index, |it| it.index)
        };
        let mut holds = self.holds_in_the_way();
        holds.sort_by_cached_key(|hold| (hold.record.devices.first().map(index), hold.identity()));
        holds.dedup_by_key(|hold| hold.identity());
        let held = |hold: &&Hold| {
            let Record { share, devices, .. } = &hold.record;
            let part = if *share == Share::WHOLE { String::new() } else { format!("{share} of ") };
            format!(
                "{part}GPU {} held by {}'s {}",
                join(devices.iter().map(index), ","),
                hold.user(),
                describe(hold)
            )
        };
        // One holder of each GPU is named, and a few more if there is room.
        let mut covered = HashSet::new();
        let (mut named, mut others): (Vec<_>, Vec<_>) = holds.into_iter().partition(|hold| {
            let before = covered.len();
            covered.extend(hold.record.devices.iter().map(|held| &held.uuid));
            covered.len() > before
        });
        named.extend(others.drain(..FEW_HOLDS.saturating_sub(named.len()).min(others.len())));
        let mut phrases = self.choice.outages.clone();
        phrases.extend(named.iter().map(held));
        phrases.extend((!others.is_empty()).then(|| format!("{} more holds", others.len())));
        phrases.extend(self.busy().map(|(it, usage)| format!("GPU {} {}", it.index, busy::describe(usage))));
        phrases
    }
}

/// Whether `new` is a scheduled job's hold, or divides one.
fn is_in_a_job(new: &NewHold, holds: &[Hold]) -> bool {
    let is_job =
        |id: &str| holds.iter().any(|it| it.record.id == id && !it.record.holder.is_outside_the_scheduler());
    !new.holder.is_outside_the_scheduler() || new.inside.iter().any(|outer| is_job(&outer.id))
}
