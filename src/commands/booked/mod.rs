//! `gpulock booked`: what a job has booked, from the scheduler or from a saved answer.

pub mod qstat;
pub mod scontrol;

use super::error::CommandError;
use super::{Invocation, JobName, print};
use crate::model::{booking::Booking, record::SchedulerName};
use crate::scheduler::{error::JobError, slurm};
use crate::settings::Settings;
use crate::sys::{child::OUTPUT_LIMIT, dir::FileError};
use std::fs::File;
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
    let booking = match inquiry.scheduler {
        SchedulerName::Sge => qstat::booking(&settings, inquiry)?,
        SchedulerName::Slurm => {
            in_slurm(&settings, &inquiry.job, inquiry.from.as_deref().map(read).transpose()?)?
        }
    };
    // Schedulers print six decimals; more would show only the rounding of slots times a fraction.
    print(&format!("{}\n", (booking.amount * 1e6).round() / 1e6)).map(|()| 0)
}

fn in_slurm(settings: &Settings, name: &JobName, saved: Option<Vec<u8>>) -> Result<Booking, JobError> {
    let controller = slurm::controller::Controller::of_caller(settings);
    let job = match &saved {
        _ if !name.text.contains(['_', '+']) => name.number,
        Some(answer) => scontrol::number_of(&name.text, answer)?,
        None => scontrol::number_of(&name.text, &controller.scontrol(&["show", "job", &name.text])?)?,
    };
    Ok(match saved {
        Some(answer) => scontrol::read(&answer, &controller.question(job))?.booking,
        None => controller.report(job)?.0.booking,
    })
}

fn open(path: &Path) -> std::io::Result<File> {
    File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let read = || {
        let file = open(path)?;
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
