//! From a job to its variables: an earlier answer if there is one, else one query and one grant.

use super::booking::Picked;
use super::devices::Devices;
use super::request::request_for;
use super::{Asker, Facts, Identity, JobError, Role};
use crate::acquire::{AcquireError, Claim, Patience, Request, acquire};
use crate::hook::journal;
use crate::host::Host;
use crate::model::node::Node;
use crate::model::share::Share;
use crate::model::variables::{Inherited, Style, Variables};
use crate::pool::{Enclosing, Hold, Holder, Job, Record, Scheduler, Side};
use crate::settings::Ids;
use crate::sys;
use crate::sys::process::Liveness;
use std::time::Duration;

/// Slurm's shards of a GPU are booked to this one hold, which keeps everybody else off the GPU.
const SLURM_PARTS: &str = "slurm-parts";
const LONGEST_NAME: usize = 64;

/// The job's variables. `None` when a hook finds itself on a node without GPUs.
pub fn grant(host: &Host, job: &dyn Asker) -> Result<Option<Variables>, JobError> {
    let identity = job.identity();
    if let Some(variables) = recall(host, &identity)? {
        return Ok(Some(variables));
    }
    let mut devices = Devices::start(host, identity.side())?;
    if identity.role != Role::Script && devices.are_none() {
        return Ok(None);
    }
    let _one_task_at_a_time = (identity.side() == Side::Users)
        .then(|| host.pools.turn_to_ask(identity.id, longest(host)))
        .transpose()?;
    let mut run = Run { host, job, identity, facts: None };
    let answered = run.answer(&mut devices);
    if let Err(error) = &answered {
        run.note_refusal(error);
    }
    answered.map(Some)
}

/// The longest that another task can take to get the answer.
fn longest(host: &Host) -> Duration {
    let settings = &host.settings;
    settings.query_timeout * 2 + settings.probe_timeout + settings.job_wait
}

/// What this run of the job has already been told on this node.
pub fn recall(host: &Host, identity: &Identity) -> Result<Option<Variables>, JobError> {
    let is_same_life = |hold: &Hold| hold.record.job().is_some_and(|job| job.life == identity.life);
    let mut found = own_holds(host, identity, Side::Jobs)?;
    found.retain(|hold| {
        hold.liveness != Liveness::Dead && (identity.role != Role::RootHook || is_same_life(hold))
    });
    if found.is_empty() && identity.side() == Side::Users {
        found = own_holds(host, identity, Side::Users)?;
        // A script may try again; the tasks of a step are all to fail for one reason.
        found.retain(|hold| match hold.record.refusal {
            None => is_same_life(hold),
            Some(_) => identity.role == Role::TaskHook && hold.liveness != Liveness::Dead,
        });
    }
    match found.pop().map(|hold| hold.record) {
        Some(Record { refusal: Some(reason), .. }) => Err(JobError::Recorded(reason)),
        record => Ok(record.map(|record| record.variables)),
    }
}

/// The records of this run of the job, live or dead, the newest last.
fn own_holds(host: &Host, identity: &Identity, side: Side) -> Result<Vec<Hold>, JobError> {
    let scan = host.pools.scan(side, None)?;
    let is_own = |hold: &Hold| {
        hold.is_trusted()
            && hold.is_confirmed
            && hold.record.boot == sys::boot_id()
            && hold.record.node == host.settings.node
            && hold.record.job().is_some_and(|job| (job.id, job.run) == (identity.id, identity.run))
    };
    let mut holds: Vec<_> = scan.dead.into_iter().chain(scan.holds).filter(is_own).collect();
    holds.sort_by_key(|hold| (hold.liveness != Liveness::Dead, hold.record.since));
    Ok(holds)
}

/// One run of a job on its way to an answer.
struct Run<'a> {
    host: &'a Host,
    job: &'a dyn Asker,
    identity: Identity,
    facts: Option<Facts>,
}

impl Run<'_> {
    fn answer(&mut self, devices: &mut Devices) -> Result<Variables, JobError> {
        if let Some(variables) = self.earlier_answer(devices)? {
            return Ok(variables);
        }
        let facts = self.job.ask(self.host)?;
        let (booking, binding) = (facts.booking.clone(), facts.binding.clone());
        let was_wrong_run = std::mem::replace(&mut self.identity.run, facts.run) != facts.run;
        self.facts = Some(facts);
        if was_wrong_run && let Some(variables) = self.earlier_answer(devices)? {
            return Ok(variables);
        }
        if self.identity.run > 0 {
            self.forget_earlier_runs()?;
        }
        let node = devices.for_booking(booking.amount == 0.0 && booking.picked.is_none())?;
        let request = Request { binding, ..request_for(&booking, &node)? };
        let mut record = self.record();
        if let Some(Picked::Parts(..)) = booking.picked {
            record.inside = vec![Enclosing { id: SLURM_PARTS.into(), share: Share::WHOLE }];
        }
        let keeps_list = matches!(booking.picked, Some(Picked::Positions(_) | Picked::Parts(..)));
        let take = |wait| self.take(node.clone(), record.clone(), &request, keeps_list, wait);
        let hold = match take(Duration::ZERO) {
            Err(AcquireError::Shortage(_)) => {
                self.job.reclaim(self.host);
                take(self.host.settings.job_wait)?
            }
            taken => taken?,
        };
        if hold.side == Side::Jobs {
            self.announce(&hold)?;
        }
        Ok(hold.record.variables)
    }

    /// Without a root hook, each step or task keeps the job's hold alive with a record of its own.
    /// So a hold that has lapsed is never taken for alive again, and is renewed only if still free.
    fn earlier_answer(&self, devices: &mut Devices) -> Result<Option<Variables>, JobError> {
        if self.identity.side() == Side::Jobs {
            return Ok(None);
        }
        if let Some(variables) = recall(self.host, &self.identity)? {
            return Ok(Some(variables));
        }
        let earlier = own_holds(self.host, &self.identity, Side::Users)?;
        let Some(hold) = earlier.into_iter().rfind(|hold| hold.record.refusal.is_none()) else {
            return Ok(None);
        };
        let request = Request {
            share: hold.record.share,
            only: hold.record.devices.iter().map(|device| device.uuid.clone()).collect(),
            is_settled: hold.liveness != Liveness::Dead,
            ..Request::whole(hold.record.devices.len())
        };
        let mut record = hold.record;
        if let Holder::Job(job) = &mut record.holder {
            job.life = self.identity.life;
        }
        let node = devices.for_booking(request.is_for_nothing())?;
        Ok(self.take(node, record, &request, false, Duration::ZERO).ok().map(|hold| hold.record.variables))
    }

    fn take(
        &self,
        node: Node,
        record: Record,
        request: &Request,
        keeps_list: bool,
        wait: Duration,
    ) -> Result<Hold, AcquireError> {
        let is_sge = self.identity.id.scheduler == Scheduler::Sge;
        let claim = Claim {
            side: self.identity.side(),
            record,
            request,
            patience: Patience::Booked(wait),
            // What the owner passed in says nothing about this node.
            inherited: &Inherited::default(),
            style: Style {
                // Confinement hides devices, which renumbers the rest.
                uuids: self.host.settings.ids == Ids::Uuid || (is_sge && self.host.settings.confine),
                sge_gpu: is_sge,
                keeps_list,
            },
        };
        acquire(self.host, node, &claim).map(|(grant, _)| grant.hold)
    }

    fn announce(&self, hold: &Hold) -> Result<(), JobError> {
        if crate::hook::is_mirrored(self.host)
            && let Err(error) = crate::hook::reconcile(self.host)
        {
            crate::hook::take_back(self.host, hold)?;
            return Err(error.into());
        }
        if !hold.record.devices.is_empty() {
            journal::granted(&self.host.settings, hold);
        }
        Ok(())
    }

    fn forget_earlier_runs(&self) -> Result<(), JobError> {
        let Identity { id, run, .. } = self.identity;
        let is_earlier = |hold: &Hold| {
            hold.is_ours_to_end()
                && hold.record.node == self.host.settings.node
                && hold.record.job().is_some_and(|job| job.id == id && job.run < run)
        };
        Ok(crate::hook::release(self.host, self.identity.side(), journal::Ending::Reclaimed, is_earlier)
            .map(drop)?)
    }

    fn record(&self) -> Record {
        let Identity { id, run, life, .. } = self.identity;
        let (owner, user, name) = match &self.facts {
            Some(facts) => (facts.owner, facts.user.clone(), facts.name.chars().take(LONGEST_NAME).collect()),
            None => (sys::uid(), String::new(), String::new()),
        };
        Record::new(&self.host.settings.node, Holder::Job(Box::new(Job { id, run, owner, user, name, life })))
    }

    /// Leaves the reason for the job's tasks. When Slurm's Prolog could not reach the controller it
    /// leaves nothing, so that TaskProlog tries once more.
    fn note_refusal(&self, error: &JobError) {
        let is_wanted = match self.identity.role {
            Role::RootHook => self.identity.id.scheduler == Scheduler::Slurm && self.facts.is_some(),
            Role::TaskHook => !matches!(error, JobError::Recorded(_)),
            Role::Script => false,
        };
        if is_wanted {
            let record = Record { refusal: Some(error.to_string()), ..self.record() };
            let _ = self.take(Node::default(), record, &Request::whole(0), false, Duration::ZERO);
        }
    }
}
