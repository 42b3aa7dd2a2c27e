//! What root's prolog and the owner's hooks share: finding a job's earlier answer, and shaping its hold.

use super::error::JobError;
use super::request::request_for;
use super::{BookedJob, JobRun};
use crate::acquire::NewHold;
use crate::model::record::{Holder, Job};
use crate::model::{node::Node, request::Request, variables::Variables};
use crate::pool::{Side, hold::Hold, scan::Scan};
use crate::settings::Settings;

impl JobRun {
    pub fn is(&self, settings: &Settings, node: &str, job: &Job) -> bool {
        node == settings.node && (job.id, job.run) == (self.id, self.run)
    }

    /// Whether `hold` is of this run, and its word can be taken.
    pub fn has(&self, settings: &Settings, hold: &Hold) -> bool {
        hold.is_trusted()
            && hold.is_confirmed
            && hold.record.job().is_some_and(|job| self.is(settings, &hold.record.node, job))
    }

    /// What this run was told before, among the jobs in `scan` that `counts` accepts. A refusal is an error.
    pub fn earlier_answer(
        &self,
        settings: &Settings,
        scan: &Scan,
        counts: impl Fn(&Job) -> bool,
    ) -> Result<Option<Variables>, JobError> {
        if let Some(hold) =
            scan.holds.iter().find(|it| self.has(settings, it) && it.record.job().is_some_and(&counts))
        {
            return Ok(Some(hold.record.variables.clone()));
        }
        let refusal = scan
            .refusals
            .iter()
            .find(|it| it.is_trusted() && self.is(settings, &it.node, &it.job) && counts(&it.job));
        refusal.map_or(Ok(None), |it| Err(JobError::Recorded(it.reason.clone())))
    }
}

impl BookedJob {
    pub fn booked_nothing(&self) -> bool {
        self.booking.amount == 0.0 && self.booking.picked.is_none()
    }

    /// Whether `job` on `node` is a run of this job from before it was requeued.
    pub fn supersedes(&self, settings: &Settings, node: &str, job: &Job) -> bool {
        node == settings.node && job.id == self.job.id && job.run < self.job.run
    }

    pub fn request(&self, node: &Node) -> Result<Request, JobError> {
        Ok(Request { cpus: self.cpus.clone(), ..request_for(&self.booking, node)? })
    }

    pub fn new_hold(&self, side: Side) -> NewHold {
        NewHold::new(side, Holder::Job(Box::new(self.job.clone())), self.style)
    }
}
