//! What gpulock asks of qmaster, through qstat and qconf.

use super::qmaster::{self, AnswerError, JobListing, TaskOnHost};
use crate::model::booking::Booking;
use crate::scheduler::{error::JobError, query::Client};
use crate::settings::Settings;
use crate::sys::child::{ChildError, Reply};
use crate::sys::process::Process;
use std::ffi::OsString;
use std::io::BufRead;
use std::path::PathBuf;

/// In bytes. The largest array, 75,000 tasks by default, takes less than a fifth of this.
pub const LARGEST_LISTING: usize = 1 << 30;

pub fn is_not_an_admin_host(error: &ChildError) -> bool {
    matches!(error, ChildError::Failed { complaint, .. } if complaint.contains("admin host"))
}

/// The names of the complexes that have a value on one host.
pub struct HostComplexes {
    pub consumables: Vec<String>,
    pub load_values: Vec<String>,
}

/// The way to ask qmaster.
pub struct Cell(Client);

impl Cell {
    /// With the clients and environment of a shepherd or execd, which only root can see.
    pub fn of_daemon(settings: &Settings, daemon: &Process) -> Option<Cell> {
        Cell::in_folder(settings, daemon.program().and_then(|program| Some(program.parent()?.into())), daemon)
    }

    /// With the clients in `folder`, and the environment of `daemon`.
    pub fn in_folder(settings: &Settings, folder: Option<PathBuf>, daemon: &Process) -> Option<Cell> {
        Some(Cell(Client::of_daemon(settings, folder, daemon.environment().ok()?)))
    }

    /// For the load sensor, which has execd's environment but need not be root. `None` if it is run by hand.
    pub fn of_execds_child(settings: &Settings) -> Option<Cell> {
        let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let folders =
            PathBuf::from(std::env::var_os("SGE_ROOT")?).join("bin").read_dir().into_iter().flatten();
        let own = folders
            .flatten()
            .map(|it| it.path())
            .find(|it| it.to_string_lossy().ends_with(&format!("-{architecture}")));
        let text = |it: OsString| it.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Some(Cell(Client::of_daemon(settings, own, variables.collect())))
    }

    pub fn variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.0.variable(name)
    }

    pub fn of_caller(settings: &Settings) -> Cell {
        let locators = ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"];
        Cell(Client::of_caller(settings, std::env::var_os("SGE_BINARY_PATH").map(PathBuf::from), &locators))
    }

    /// Runs `qstat -j JOB -xml`, and hands `read` the answer as it comes. A whole listing counts however qstat
    /// ends, so the caller can go on while it does.
    pub fn list_job(
        &self,
        settings: &Settings,
        job: u64,
        read: impl FnOnce(&mut dyn BufRead) -> Result<JobListing, AnswerError>,
    ) -> Result<Result<(JobListing, Reply), AnswerError>, ChildError> {
        let qstat = self.0.command(settings.qstat.as_deref(), "qstat", &["-j", &job.to_string(), "-xml"]);
        let mut answer = Reply::start(qstat, settings.query_timeout, LARGEST_LISTING)?;
        match read(answer.reader()) {
            Ok(listing) => Ok(Ok((listing, answer))),
            Err(error) => answer.finish().map(|()| Err(error)),
        }
    }

    /// The booking, for a job whose own request does not tell it.
    pub fn unstated_booking(
        &self,
        settings: &Settings,
        listing: &JobListing,
        task: &TaskOnHost,
    ) -> Result<Booking, JobError> {
        let resource = &settings.resource;
        let denial = match self.qconf(settings, &["-sc"]) {
            Err(error) if is_not_an_admin_host(&error) => error,
            complexes => {
                let complex = qmaster::read_complex(&complexes?, resource)?;
                return Ok(listing.booking(resource, task, Some(&complex))?.unwrap_or_default());
            }
        };
        let queues = format!("*@{}", task.host);
        let arguments = ["-f", "-r", "-xml", "-u", &listing.owner, "-s", "rs", "-q", &queues];
        let running = self.0.run(settings.qstat.as_deref(), "qstat", &arguments)?;
        let amount = qmaster::read_default(&running, task.job, resource)?;
        // That answer does not say whether the default is for each slot.
        let is_certain = listing.requests_for(resource).next().is_none()
            && (amount == 0.0 || (task.slots == 1 && task.is_master));
        if is_certain { Ok(Booking { amount, ..Booking::default() }) } else { Err(denial.into()) }
    }

    /// A mere submit host may ask this.
    pub fn complexes(&self, settings: &Settings, host: &str) -> Result<HostComplexes, ChildError> {
        let arguments = ["-F", "-q", &format!("*@{host}"), "-u", "root"];
        let listing = self.0.run(settings.qstat.as_deref(), "qstat", &arguments)?;
        let listing = String::from_utf8_lossy(&listing);
        // A line is like `hc:gpu=4`, where the second letter says which kind of value prevails.
        let names = |kind: char| {
            let entries =
                listing.lines().filter_map(|it| it.strip_prefix('\t')?.split_once('=')?.0.split_once(':'));
            entries.filter(|(source, _)| source.ends_with(kind)).map(|(_, name)| name.to_owned()).collect()
        };
        Ok(HostComplexes { consumables: names('c'), load_values: names('l') })
    }

    pub fn qconf(&self, settings: &Settings, arguments: &[&str]) -> Result<Vec<u8>, ChildError> {
        self.0.run(settings.qconf.as_deref(), "qconf", arguments)
    }
}
