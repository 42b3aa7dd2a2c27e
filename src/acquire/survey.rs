//! One look at the node for one request: what it could take now, and what is in its way.

use super::request::Eligible;
use super::{AcquireError, Claim, busy, scope};
use crate::hook::confine;
use crate::host::Host;
use crate::model::node::{GpuProcess, Node};
use crate::model::placement::{self, Offer, Want};
use crate::model::share::Share;
use crate::pool::queue::Wish;
use crate::pool::{Hold, Holder, Ledger, Record, Watch};
use crate::sys;
use crate::text::join;

/// How many holders a message names.
const MOST_NAMED: usize = 4;

pub struct Survey<'a> {
    node: &'a Node,
    /// The claim's record, placed inside its scope but still without devices.
    pub record: Record,
    scope: Option<&'a Hold>,
    eligible: Eligible,
    offers: Vec<Offer>,
    in_the_way: Vec<&'a Hold>,
    intruders: Vec<(u32, &'a GpuProcess)>,
    /// Devices whose file is still confined to a job that has ended.
    shut: Vec<u32>,
}

impl<'a> Survey<'a> {
    pub fn new(
        host: &Host,
        node: &'a Node,
        holds: &'a [Hold],
        claim: &Claim,
    ) -> Result<Survey<'a>, AcquireError> {
        let (request, settings) = (claim.request, &host.settings);
        let mut record = Record { share: request.share, ..claim.record.clone() };
        let scope = record.job().is_none().then(|| scope::enclosing(holds, claim.inherited)).flatten();
        if let Some(scope) = scope {
            record.inside = scope.record.lineage();
        }
        if settings.scheduler_only && !request.is_for_nothing() && !is_in_a_job(&record, holds) {
            return Err(AcquireError::Impossible(
                "this node's GPUs belong to the scheduler (scheduler_only); submit a job".into(),
            ));
        }
        let eligible = request.eligible(node, settings, claim.inherited, scope.map(|hold| &hold.record))?;
        let ledger =
            Ledger::new(holds.iter().map(|hold| &hold.record), scope.map(|it| it.record.id.as_str()));
        let (mut offers, mut full, mut intruders, mut shut) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &position in &eligible.devices {
            let device = &node.devices[position];
            let Some(load) = ledger.room_for(&record, &device.uuid, device.mig_parent.as_deref()) else {
                full.push(device);
                continue;
            };
            let found = match request.ignore_busy || request.is_settled {
                true => Vec::new(),
                false => busy::intruders(device, holds, settings),
            };
            if !found.is_empty() {
                intruders.extend(found.into_iter().map(|process| (device.index, process)));
            } else if confine::shuts_out_caller(settings, device) {
                shut.push(device.index);
            } else {
                offers.push(Offer { device: position, load });
            }
        }
        let blocks = |hold: &&Hold| {
            ledger.counts(&hold.record) && full.iter().any(|device| hold.record.overlaps(device))
        };
        let in_the_way = holds.iter().filter(blocks).collect();
        Ok(Survey { node, record, scope, eligible, offers, in_the_way, intruders, shut })
    }

    pub fn wish(&self) -> Wish {
        let (mut devices, mut unwanted) = (Vec::new(), Vec::new());
        for (position, device) in self.node.devices.iter().enumerate() {
            let is_eligible = self.eligible.devices.binary_search(&position).is_ok();
            if is_eligible { &mut devices } else { &mut unwanted }.push(device.uuid.clone());
        }
        Wish {
            scope: self.scope.map(|hold| hold.record.id.clone()),
            devices,
            unwanted,
            count: self.eligible.count,
            share: self.record.share,
            program: match &self.record.holder {
                Holder::Command { program, .. } | Holder::Shell { program, .. } => program.clone(),
                other => other.to_string(),
            },
        }
    }

    /// The best choice among the offers. `open` has a flag for each device of the wish.
    pub fn choose(&self, claim: &Claim, open: &[bool]) -> Result<Option<Vec<usize>>, AcquireError> {
        if self.eligible.count == 0 {
            return Ok(Some(Vec::new()));
        }
        let numa = |offer: &Offer| self.node.devices[offer.device].numa;
        let has_sides = self.offers.windows(2).any(|pair| numa(&pair[0]) != numa(&pair[1]));
        let want = Want {
            count: self.eligible.count,
            models: claim.request.typed.clone(),
            sharing: claim.request.sharing,
            near: if has_sides { claim.request.binding.numa_nodes() } else { Vec::new() },
        };
        let is_open =
            |offer: &&Offer| self.eligible.devices.binary_search(&offer.device).is_ok_and(|at| open[at]);
        let offers: Vec<_> = self.offers.iter().filter(is_open).cloned().collect();
        let choice = placement::choose(self.node, &offers, &want, sys::random());
        let idle = self.eligible.devices.iter().map(|&device| Offer { device, load: Default::default() });
        if choice.is_none() && placement::choose(self.node, &idle.collect::<Vec<_>>(), &want, 0).is_none() {
            let models = join(self.eligible.devices.iter().map(|&at| &self.node.devices[at].model), ", ");
            return Err(AcquireError::OutOfService(format!(
                "{} cannot be made from {models}",
                claim.request
            )));
        }
        Ok(choice)
    }

    pub fn watch(&self, host: &Host, watch: &mut Watch) {
        self.in_the_way.iter().for_each(|hold| watch.add_hold(&host.pools, hold));
        for (_, process) in &self.intruders {
            watch.add_process(&process.id);
        }
    }

    /// Who has the devices, one phrase each.
    pub fn obstacles(&self, host: &Host) -> Vec<String> {
        let mut holds = self.in_the_way.clone();
        holds.sort_by_key(|hold| (hold.record.devices.first().map(|device| device.index), &hold.record.id));
        holds.dedup_by_key(|hold| &hold.record.id);
        let held = |hold: &&Hold| {
            let record = &hold.record;
            let part =
                if record.share == Share::WHOLE { String::new() } else { format!("{} of ", record.share) };
            let indices = join(record.devices.iter().map(|device| device.index), ",");
            format!("{part}GPU {indices} held by {}'s {}", hold.user(), host.pools.describe(hold))
        };
        let mut phrases: Vec<_> = holds.iter().take(MOST_NAMED).map(held).collect();
        phrases
            .extend((holds.len() > MOST_NAMED).then(|| format!("{} more holds", holds.len() - MOST_NAMED)));
        let busy = self.intruders.iter().take(MOST_NAMED);
        phrases.extend(busy.map(|(index, process)| format!("GPU {index} {}", busy::describe(process))));
        phrases.extend(self.shut.iter().map(|index| format!("GPU {index} still confined to an ended job")));
        phrases
    }
}

/// Whether `record` is a scheduled job's, or divides one.
fn is_in_a_job(record: &Record, holds: &[Hold]) -> bool {
    let is_job =
        |id: &str| holds.iter().any(|hold| hold.record.id == id && hold.record.holder.is_scheduled());
    record.holder.is_scheduled() || record.inside.iter().any(|outer| is_job(&outer.id))
}
