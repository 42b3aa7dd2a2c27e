//! The Grid Engine job that this process belongs to.

use super::folder::{Folder, Slots};
use super::report::{self, Question, Report};
use crate::device::Binding;
use crate::host::Host;
use crate::pool::{JobId, Life, Scheduler};
use crate::scheduler::booking::Booking;
use crate::scheduler::query::Client;
use crate::scheduler::{Asker, Facts, Identity, JobError, Role};
use crate::sys::process::{self, Process, ProcessId};
use crate::sys::{self, child::ChildError};
use std::env::var;
use std::path::PathBuf;

pub struct Job {
    identity: Identity,
    shepherd: Option<Process>,
    pub folder: Option<Folder>,
}

impl Job {
    /// By its shepherd, whose word is good even for root's hooks.
    pub fn under(shepherd: Process, role: Role) -> Option<Job> {
        let folder = if sys::is_root() { Folder::of(&shepherd) } else { Folder::from_environment() }?;
        let life = Life::Keeper { process: shepherd.id(), group: folder.group() };
        Some(Job {
            identity: Identity { id: folder.id, run: 0, life, role },
            shepherd: Some(shepherd),
            folder: Some(folder),
        })
    }

    /// By the environment alone, where no shepherd can be seen. The hold then lasts as long as `caller`.
    pub fn from_environment(caller: ProcessId, role: Role) -> Option<Job> {
        let folder = Folder::from_environment();
        let named = || {
            let task = var("SGE_TASK_ID").ok().and_then(|task| task.parse().ok());
            Some(JobId { scheduler: Scheduler::Sge, number: var("JOB_ID").ok()?.parse().ok()?, task })
        };
        let id = folder.as_ref().map(|folder| folder.id).or_else(named)?;
        let life = match role == Role::TaskHook && folder.is_some() {
            true => Life::Keeper { process: caller, group: None },
            false => Life::Caller { process: caller },
        };
        Some(Job { identity: Identity { id, run: 0, life, role }, shepherd: None, folder })
    }

    /// The job's own processes carry its group. The hooks, which also descend from the shepherd, do not.
    pub fn is_outside_the_job(&self) -> bool {
        let groups = nix::unistd::getgroups().unwrap_or_default();
        let folder = self.folder.as_ref();
        folder.and_then(Folder::group).map_or(sys::is_root(), |group| !groups.contains(&group.into()))
    }

    fn slots(&self, host: &Host) -> Result<Slots, JobError> {
        if let Some(folder) = &self.folder {
            return Ok(folder.slots()?);
        }
        let listed =
            || Slots::parse(&process::read(var("PE_HOSTFILE").ok()?).ok()?, Some(&host.settings.node));
        Ok(listed().unwrap_or_else(|| {
            let slots = var("NSLOTS").ok().and_then(|slots| slots.parse().ok()).unwrap_or(1);
            Slots {
                host: host.settings.node.clone(),
                is_master: true,
                by_queue: vec![(var("QUEUE").unwrap_or_default(), slots)],
            }
        }))
    }

    fn cell(&self, host: &Host) -> Cell {
        let from_shepherd = self.shepherd.as_ref().and_then(|shepherd| Cell::of_daemon(host, shepherd));
        from_shepherd.unwrap_or_else(|| Cell::of_caller(host))
    }
}

impl Asker for Job {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn ask(&self, host: &Host) -> Result<Facts, JobError> {
        let (settings, id, slots, cell) =
            (&host.settings, self.identity.id, self.slots(host)?, self.cell(host));
        let question = Question {
            job: id.number,
            task: Some(id.task.unwrap_or(1)),
            resource: &settings.resource,
            host: &slots.host,
            slots: slots.count(|_| true),
            is_master: slots.is_master,
        };
        let answer = cell.job(host, id.number)?;
        let Report { owner_uid, owner, name, booking, .. } = report::read(&answer, &question, None)?;
        let booking = match (slots.count(|queue| settings.slot_queues.contains(queue)), booking) {
            (0, Some(booking)) | (_, Some(booking @ Booking { picked: Some(_), .. })) => booking,
            (0, None) => cell.unstated_booking(host, &answer, &question)?,
            (gpu_slots, _) => Booking { amount: gpu_slots.into(), ..Booking::default() },
        };
        // The shepherd is bound before it runs the prolog.
        Ok(Facts {
            booking,
            binding: Binding::Inherited,
            run: 0,
            owner: owner_uid.unwrap_or_else(sys::uid),
            user: owner,
            name,
        })
    }
}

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
    pub fn of_daemon(host: &Host, daemon: &Process) -> Option<Cell> {
        let folder = daemon.program().and_then(|program| Some(program.parent()?.into()));
        Some(Cell(Client::of_daemon(host, folder, daemon.environment().ok()?)))
    }

    pub fn variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.0.variable(name)
    }

    pub fn of_caller(host: &Host) -> Cell {
        let locators = ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"];
        Cell(Client::of_caller(host, std::env::var_os("SGE_BINARY_PATH").map(PathBuf::from), &locators))
    }

    pub fn job(&self, host: &Host, job: u64) -> Result<Vec<u8>, ChildError> {
        self.0.run(host.settings.qstat.as_deref(), "qstat", &["-j", &job.to_string(), "-xml"])
    }

    /// The booking, for a job whose own request does not tell it.
    pub fn unstated_booking(
        &self,
        host: &Host,
        answer: &[u8],
        question: &Question,
    ) -> Result<Booking, JobError> {
        let denial = match self.qconf(host, &["-sc"]) {
            Err(error) if is_not_an_admin_host(&error) => error,
            complexes => return with_complexes(answer, question, &complexes?),
        };
        let report = report::read(answer, question, None)?;
        let queues = format!("*@{}", question.host);
        let arguments = ["-f", "-r", "-xml", "-u", &report.owner, "-s", "rs", "-q", &queues];
        let amount = report::read_default(
            &self.0.run(host.settings.qstat.as_deref(), "qstat", &arguments)?,
            question,
        )?;
        // The listing does not say whether the default is for each slot.
        let is_certain = !report.requested && (amount == 0.0 || (question.slots == 1 && question.is_master));
        if is_certain { Ok(Booking { amount, ..Booking::default() }) } else { Err(denial.into()) }
    }

    pub fn qconf(&self, host: &Host, arguments: &[&str]) -> Result<Vec<u8>, ChildError> {
        self.0.run(host.settings.qconf.as_deref(), "qconf", arguments)
    }
}
