//! What a Grid Engine job has booked, from `qstat -j` in either form, however it was saved.

mod plain;

use super::Inquiry;
use crate::model::booking::Booking;
use crate::scheduler::answer::{excerpt, skip_to};
use crate::scheduler::error::JobError;
use crate::scheduler::grid_engine::cell::{Cell, LARGEST_LISTING};
use crate::scheduler::grid_engine::models;
use crate::scheduler::grid_engine::qmaster::{self, AnswerError, JobListing, TaskOnHost};
use crate::settings::Settings;
use crate::sys::{child::OUTPUT_LIMIT, dir::FileError};
use crate::text::say;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{BufReader, Read};

const PLAIN_OPENING: &str = "job_number:";
const OPENINGS: [&str; 3] = ["<?xml", "<detailed_job_info", PLAIN_OPENING];
/// Room for the prompts and warnings that may come before an opening.
const LONGEST_PREFACE: u64 = 1 << 20;

pub fn booking(settings: &Settings, inquiry: &Inquiry) -> Result<Booking, JobError> {
    let (cell, resource) = (Cell::of_caller(settings), settings.resource.as_str());
    let (job, task) = (inquiry.job.number, inquiry.job.task);
    let task = TaskOnHost { job, task, host: &settings.node, slots: inquiry.slots, is_master: true };
    let listing = match &inquiry.from {
        Some(path) => read(&mut super::open(path).map_err(FileError::at("read", path))?, &task, resource)?,
        None => {
            // The plain listing has no end mark, so only qstat's success shows that it is whole.
            let (listing, answer) =
                cell.list_job(settings, job, |answer| read(answer, &task, resource))??;
            answer.finish().map(|()| listing)?
        }
    };
    let by_model = models::counts(settings, &listing, &task)?;
    let stated = listing.booking(resource, &task, None)?.or((!by_model.is_empty()).then(Booking::default));
    match (stated, &inquiry.complexes) {
        (Some(booking), _) => Ok(models::add_to(booking, &by_model, settings, &listing, &task)),
        (None, Some(file)) => {
            let complex = qmaster::read_complex(&super::read(file)?, resource)?;
            Ok(listing.booking(resource, &task, Some(&complex))?.unwrap_or_default())
        }
        (None, None) if inquiry.from.is_none() || settings.qconf.is_some() => {
            cell.unstated_booking(settings, &listing, &task)
        }
        (None, None) if listing.requests_for(resource).next().is_some() => Err(JobError::NeedsComplexes),
        (None, None) => {
            say(format_args!(
                "the job asks for no {resource}; to count that complex's default, add --complexes"
            ));
            Ok(Booking::default())
        }
    }
}

/// XML is read as a stream, and the plain form whole.
pub fn read(answer: &mut dyn Read, task: &TaskOnHost, resource: &str) -> Result<JobListing, AnswerError> {
    let mut answer = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(answer);
    let mut bytes = Vec::new();
    answer.by_ref().take(LONGEST_PREFACE).read_to_end(&mut bytes)?;
    if let Some(xml) = skip_to(&String::from_utf8_lossy(&bytes), &OPENINGS).filter(|it| it.starts_with('<')) {
        let mut stream = BufReader::new(xml.as_bytes().chain(answer).take(LARGEST_LISTING as u64));
        let listing = qmaster::read_job(&mut stream, task);
        let is_too_long = listing.is_err() && stream.get_ref().limit() == 0;
        return if is_too_long { Err(too_long(LARGEST_LISTING)) } else { listing };
    }
    answer.take((OUTPUT_LIMIT + 1 - bytes.len()) as u64).read_to_end(&mut bytes)?;
    if bytes.len() > OUTPUT_LIMIT {
        return Err(too_long(OUTPUT_LIMIT));
    }
    let text = String::from_utf8_lossy(&bytes);
    match skip_to(&text, &[PLAIN_OPENING]) {
        Some(listing) => plain::read_job(listing, task, resource),
        None if text.contains("Following jobs do not exist") => Err(AnswerError::UnknownJob(task.job)),
        None if text.trim().is_empty() => Err(AnswerError::Empty("qstat")),
        None => Err(AnswerError::NotAListing(excerpt(&text))),
    }
}

fn too_long(limit: usize) -> AnswerError {
    AnswerError::Unreadable(format!("it is larger than {} MiB", limit >> 20))
}

#[cfg(test)]
mod tests;
