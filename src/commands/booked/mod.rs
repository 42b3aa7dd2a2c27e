//! `gpulock booked`: what a job has booked, from the scheduler or from a saved answer.

pub mod scontrol;

use super::error::CommandError;
use super::{Invocation, JobName, print};
use crate::model::{booking::Booking, record::SchedulerName};
use crate::scheduler::grid_engine::{self, cell::Cell};
use crate::scheduler::{error::JobError, slurm};
use crate::settings::Settings;
use crate::sys::{child::OUTPUT_LIMIT, dir::FileError};
use crate::text::say;
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct Inquiry {
    pub scheduler: SchedulerName,
    pub job: JobName,
    pub slots: u32,
    pub resource: Option<String>,
    pub from: Option<PathBuf>,
    pub complexes: Option<PathBuf>,
}

pub fn run(invocation: &Invocation, inquiry: &Inquiry) -> Result<u8, CommandError> {
    let loaded = invocation.settings()?;
    let settings = Settings { resource: inquiry.resource.clone().unwrap_or(loaded.resource), ..loaded };
    let saved = inquiry.from.as_deref().map(read).transpose()?;
    let booking = match inquiry.scheduler {
        SchedulerName::Sge => in_grid_engine(&settings, inquiry, saved)?,
        SchedulerName::Slurm => in_slurm(&settings, inquiry.job.number, saved)?,
    };
    // Schedulers print six decimals; more would show only the rounding of slots times a fraction.
    print(&format!("{}\n", (booking.amount * 1e6).round() / 1e6)).map(|()| 0)
}

fn in_slurm(settings: &Settings, job: u64, saved: Option<Vec<u8>>) -> Result<Booking, JobError> {
    let controller = slurm::controller::Controller::of_caller(settings);
    Ok(match saved {
        Some(answer) => scontrol::read(&answer, &controller.question(job))?.booking,
        None => controller.report(job)?.booking,
    })
}

fn in_grid_engine(
    settings: &Settings,
    inquiry: &Inquiry,
    saved: Option<Vec<u8>>,
) -> Result<Booking, JobError> {
    let (cell, JobName { number: job, task }) = (Cell::of_caller(settings), inquiry.job);
    let (resource, slots) = (settings.resource.as_str(), inquiry.slots);
    let question =
        grid_engine::report::Question { job, task, resource, host: &settings.node, slots, is_master: true };
    let is_live = saved.is_none() || settings.qconf.is_some();
    let answer = saved.map_or_else(|| cell.job(settings, job), Ok)?;
    let report = grid_engine::report::read(&answer, &question, None)?;
    let complexes = match (report.booking, &inquiry.complexes) {
        (Some(booking), _) => return Ok(booking),
        (None, Some(file)) => read(file)?,
        (None, None) if is_live => return cell.unstated_booking(settings, &answer, &question),
        (None, None) if report.requested => return Err(JobError::NeedsComplexes),
        (None, None) => {
            say(format_args!(
                "the job asks for no {resource}; to count that complex's default, add --complexes"
            ));
            return Ok(Booking::default());
        }
    };
    grid_engine::cell::with_complexes(&answer, &question, &complexes)
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let read = || {
        let file = std::fs::File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
        let mut bytes = Vec::new();
        if file.metadata()?.len() > OUTPUT_LIMIT as u64
            || file.take(OUTPUT_LIMIT as u64 + 1).read_to_end(&mut bytes)? > OUTPUT_LIMIT
        {
            return Err(std::io::Error::other(format!("it is larger than {} MiB", OUTPUT_LIMIT >> 20)));
        }
        Ok(bytes)
    };
    read().map_err(FileError::at("read", path))
}
