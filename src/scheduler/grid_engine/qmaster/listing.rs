//! What `qstat -j` says about a job, and the booking that follows from it.

use super::AnswerError;
use super::complex::{Complex, Consumable};
use crate::model::booking::{Booking, Picked};
use crate::scheduler::answer::{MOST_DEVICES, excerpt};

/// The part of a job that is asked about.
#[derive(Clone, Copy, Debug)]
pub struct TaskOnHost<'a> {
    pub job: u64,
    /// The array task. Without one, the first task that runs on `host`.
    pub task: Option<u64>,
    pub host: &'a str,
    /// The job's slots on `host`.
    pub slots: u32,
    /// Whether the job's script runs on `host`.
    pub is_master: bool,
}

#[derive(Debug, PartialEq)]
pub struct JobListing {
    pub owner_uid: Option<u32>,
    pub owner: String,
    pub name: String,
    pub project: Option<String>,
    pub requests: Vec<HardRequest>,
    /// The scheduler's own record of what the task has on the host. Not every engine keeps one.
    pub granted: Vec<GrantedResource>,
    /// The task's slots on the host. Not every engine lists them.
    pub slots_by_queue: Vec<(String, u32)>,
}

#[derive(Debug, PartialEq)]
pub struct HardRequest {
    pub resource: String,
    /// The value as the owner typed it, such as `a100` or `32G`.
    pub text: String,
    pub amount: Option<f64>,
    pub scope: RequestScope,
    /// The plain listing does not say.
    pub consumable: Option<Consumable>,
}

/// Which tasks of a parallel job a request is for. Only Open Cluster Scheduler has more than `All`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestScope {
    All,
    Master,
    Slaves,
}

#[derive(Debug, PartialEq)]
pub struct GrantedResource {
    pub resource: String,
    pub amount: Option<f64>,
    /// For an RSMAP, each id and how many times the task got it.
    pub ids: Vec<(String, u32)>,
}

impl TaskOnHost<'_> {
    pub fn is_host(&self, host: &str) -> bool {
        super::is_same_host(self.host, host)
    }

    pub fn is_task(&self, task: &str) -> bool {
        self.task.is_none_or(|ours| task.parse() == Ok(ours))
    }

    pub fn is_in(&self, scope: RequestScope) -> bool {
        scope == RequestScope::All || (scope == RequestScope::Master) == self.is_master
    }

    fn times_booked(&self, scope: RequestScope, consumable: Consumable) -> f64 {
        let master = u32::from(self.is_master);
        let slots = match scope {
            RequestScope::All => self.slots,
            RequestScope::Master => master,
            RequestScope::Slaves => self.slots.saturating_sub(master),
        };
        f64::from(match consumable {
            Consumable::No => 0,
            Consumable::PerSlot => slots,
            Consumable::PerJob => slots.min(master),
            Consumable::PerHost => slots.min(1),
        })
    }
}

impl JobListing {
    pub fn requests_for(&self, resource: &str) -> impl Iterator<Item = &HardRequest> {
        self.requests.iter().filter(move |request| request.resource == resource)
    }

    /// What `task` booked of `resource`. `None` if only the complex's definition can tell, and none was given.
    pub fn booking(
        &self,
        resource: &str,
        task: &TaskOnHost,
        complex: Option<&Complex>,
    ) -> Result<Option<Booking>, AnswerError> {
        let granted = self.granted.iter().find(|granted| granted.resource == resource);
        let amount = match granted {
            Some(GrantedResource { ids, .. }) if !ids.is_empty() => return picked(ids).map(Some),
            Some(GrantedResource { amount: Some(amount), .. }) => Some(*amount),
            _ if self.requests_for(resource).next().is_none() => {
                complex.map(|it| it.default * task.times_booked(RequestScope::All, it.consumable))
            }
            _ => self.requests_for(resource).map(|it| it.booked(task, complex)).sum::<Result<_, _>>()?,
        };
        // Ten slots of 0.1 are one GPU, not a hair more or less.
        Ok(amount.map(|amount| Booking { amount: (amount * 1e6).round() / 1e6, ..Booking::default() }))
    }
}

impl HardRequest {
    fn booked(&self, task: &TaskOnHost, complex: Option<&Complex>) -> Result<Option<f64>, AnswerError> {
        let amount = self.amount.ok_or_else(|| AnswerError::NotAnAmount {
            resource: self.resource.clone(),
            value: excerpt(&self.text),
        })?;
        let all_kinds_agree = amount == 0.0 || (task.slots == 1 && task.is_master);
        let consumable = self.consumable.or(complex.map(|complex| complex.consumable));
        let consumable = consumable.or(all_kinds_agree.then_some(Consumable::PerSlot));
        Ok(consumable.map(|consumable| amount * task.times_booked(self.scope, consumable)))
    }
}

fn picked(ids: &[(String, u32)]) -> Result<Booking, AnswerError> {
    let repeated = ids.iter().flat_map(|(id, times)| std::iter::repeat_n(id.clone(), *times as usize));
    let ids: Vec<_> = repeated.take(MOST_DEVICES + 1).collect();
    if ids.len() > MOST_DEVICES {
        return Err(AnswerError::Damaged("its resource map lists more than a host can have".to_owned()));
    }
    Ok(Booking { amount: ids.len() as f64, picked: Some(Picked::Ids(ids)), ..Booking::default() })
}
