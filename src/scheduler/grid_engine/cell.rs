//! What gpulock asks of qmaster, through qstat and qconf.

use super::report::{self, Question};
use crate::model::booking::Booking;
use crate::scheduler::{error::JobError, query::Client};
use crate::settings::Settings;
use crate::sys::{child::ChildError, process::Process};
use std::path::PathBuf;

pub fn is_not_an_admin_host(error: &ChildError) -> bool {
    matches!(error, ChildError::Failed { complaint, .. } if complaint.contains("admin host"))
}

/// The booking by qstat's `answer` and the output of `qconf -sc`.
pub fn with_complexes(answer: &[u8], question: &Question, complexes: &[u8]) -> Result<Booking, JobError> {
    let complex = report::read_complex(complexes, question.resource)?;
    Ok(report::read(answer, question, Some(&complex))?.booking.unwrap_or_default())
}

/// The way to ask qmaster.
pub struct Cell(Client);

impl Cell {
    /// With the clients and environment of a shepherd or execd, which only root can see.
    pub fn of_daemon(settings: &Settings, daemon: &Process) -> Option<Cell> {
        let folder = daemon.program().and_then(|program| Some(program.parent()?.into()));
        Some(Cell(Client::of_daemon(settings, folder, daemon.environment().ok()?)))
    }

    pub fn variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.0.variable(name)
    }

    pub fn of_caller(settings: &Settings) -> Cell {
        let locators = ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"];
        Cell(Client::of_caller(settings, std::env::var_os("SGE_BINARY_PATH").map(PathBuf::from), &locators))
    }

    pub fn job(&self, settings: &Settings, job: u64) -> Result<Vec<u8>, ChildError> {
        self.0.run(settings.qstat.as_deref(), "qstat", &["-j", &job.to_string(), "-xml"])
    }

    /// The booking, for a job whose own request does not tell it.
    pub fn unstated_booking(
        &self,
        settings: &Settings,
        answer: &[u8],
        question: &Question,
    ) -> Result<Booking, JobError> {
        let denial = match self.qconf(settings, &["-sc"]) {
            Err(error) if is_not_an_admin_host(&error) => error,
            complexes => return with_complexes(answer, question, &complexes?),
        };
        let report = report::read(answer, question, None)?;
        let queues = format!("*@{}", question.host);
        let arguments = ["-f", "-r", "-xml", "-u", &report.owner, "-s", "rs", "-q", &queues];
        let amount =
            report::read_default(&self.0.run(settings.qstat.as_deref(), "qstat", &arguments)?, question)?;
        // The listing does not say whether the default is for each slot.
        let is_certain = !report.requested && (amount == 0.0 || (question.slots == 1 && question.is_master));
        if is_certain { Ok(Booking { amount, ..Booking::default() }) } else { Err(denial.into()) }
    }

    pub fn qconf(&self, settings: &Settings, arguments: &[&str]) -> Result<Vec<u8>, ChildError> {
        self.0.run(settings.qconf.as_deref(), "qconf", arguments)
    }
}
