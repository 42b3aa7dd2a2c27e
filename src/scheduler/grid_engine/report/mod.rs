//! Reads what Grid Engine booked from `qstat -j`, as XML or plain text, and from `qconf -sc`.

mod plain;

pub use super::qmaster::{AnswerError as ReportError, Complex, read_complex};

use super::qmaster::{self, TaskOnHost};
use crate::model::booking::Booking;
use crate::scheduler::answer;

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub job: u64,
    /// The array task. Without one, the first task that runs on `host`.
    pub task: Option<u64>,
    pub resource: &'a str,
    pub host: &'a str,
    /// The job's slots on `host`.
    pub slots: u32,
    pub is_master: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub owner_uid: Option<u32>,
    pub owner: String,
    pub name: String,
    /// Whether the job names the resource. If not, the complex's default applies.
    pub requested: bool,
    /// `None` when only the complex's definition can tell, and none was given.
    pub booking: Option<Booking>,
}

pub fn read(answer: &[u8], question: &Question, complex: Option<&Complex>) -> Result<Report, ReportError> {
    let text = crate::text::decode(answer);
    let Question { job, task, resource, host, slots, is_master } = *question;
    let task = TaskOnHost { job, task, host, slots, is_master };
    let job = match answer::skip_to(&text, &["<?xml", "<detailed_job_info", "job_number:"]) {
        Some(listing) if listing.starts_with('<') => qmaster::read_job(&mut listing.as_bytes(), &task)?,
        Some(listing) => plain::read_job(listing, &task, resource)?,
        None if text.contains("Following jobs do not exist") => Err(ReportError::UnknownJob(question.job))?,
        None if text.trim().is_empty() => Err(ReportError::Empty("qstat"))?,
        None => Err(ReportError::NotAListing(answer::excerpt(&text)))?,
    };
    let requested = job.requests_for(resource).next().is_some();
    Ok(Report {
        booking: job.booking(resource, &task, complex)?,
        requested,
        owner_uid: job.owner_uid,
        owner: job.owner,
        name: job.name,
    })
}

pub fn read_default(listing: &[u8], question: &Question) -> Result<f64, ReportError> {
    qmaster::read_default(listing, question.job, question.resource)
}

#[cfg(test)]
mod tests;
