//! Grid Engine, as seen from one of its jobs.

use super::cell::Cell;
use super::folder::{Folder, Slots};
use super::report::{self, Question, Report};
use crate::model::booking::Booking;
use crate::model::record::{Job, JobId, SchedulerName, Until};
use crate::model::request::Cpus;
use crate::model::variables::{self, HOLD, Style, Variables};
use crate::scheduler::error::{Fault, JobError};
use crate::scheduler::{BookedJob, Finder, Hook, JobRun, Role, Scheduler, Stage};
use crate::settings::{Settings, value::Ids};
use crate::sys::process::{self, Process, ProcessId};
use crate::sys::{self, mark, privilege::Privilege};
use crate::text::{printable, say};
use std::env::var;

/// The shepherd is the parent of a job's prolog, work and epilog.
pub const FINDER: Finder = Finder {
    supervisor: SHEPHERD,
    hook: GridEngine::hook,
    job: |shepherd, role, privilege, caller| {
        Some(Box::new(GridEngine::find(shepherd, role, privilege, caller)?))
    },
};
pub const SHEPHERD: &str = "sge_shepherd";

pub struct GridEngine {
    run: JobRun,
    shepherd: Option<Process>,
    pub folder: Option<Folder>,
}

impl GridEngine {
    fn hook(shepherd: Option<Process>, stage: Option<Stage>, privilege: Privilege) -> Option<Hook> {
        let role = privilege.root().map_or(Role::TaskHook, Role::RootHook);
        let (stage, found) = (stage?, GridEngine::under(shepherd?, role, privilege)?);
        let folder = found.folder.as_ref()?;
        // The job's own processes carry its group. The hooks, which also descend from the shepherd, do not.
        let groups = nix::unistd::getgroups().unwrap_or_default();
        if folder.group().map_or(!privilege.is_root(), |group| groups.contains(&group.into())) {
            return None;
        }
        match (privilege, stage) {
            (Privilege::Root(root), _) => Some(Hook::Root(root, stage, Box::new(found))),
            (Privilege::User, Stage::Epilog) => Some(Hook::Idle),
            (Privilege::User, Stage::Prolog) => {
                (!folder.has_started()).then(|| Hook::Unprivileged(Box::new(found)))
            }
        }
    }

    /// By its shepherd, whose word is good even for root's hooks.
    fn under(shepherd: Process, role: Role, privilege: Privilege) -> Option<GridEngine> {
        let folder = if privilege.is_root() { Folder::of(&shepherd) } else { Folder::from_environment() }?;
        let until = Until::SupervisorEnds { process: shepherd.id(), group: folder.group() };
        Some(GridEngine {
            run: JobRun { id: folder.id, run: 0, until, role },
            shepherd: Some(shepherd),
            folder: Some(folder),
        })
    }

    /// Without a shepherd in sight it goes by the environment alone.
    pub fn find(
        shepherd: Option<Process>,
        role: Role,
        privilege: Privilege,
        caller: ProcessId,
    ) -> Option<GridEngine> {
        if let Some(shepherd) = shepherd {
            return GridEngine::under(shepherd, role, privilege);
        }
        let folder = Folder::from_environment();
        let named = || {
            let task = var("SGE_TASK_ID").ok().and_then(|task| task.parse().ok());
            Some(JobId { scheduler: SchedulerName::Sge, number: var("JOB_ID").ok()?.parse().ok()?, task })
        };
        let id = folder.as_ref().map(|folder| folder.id).or_else(named)?;
        let until = match role == Role::TaskHook && folder.is_some() {
            true => Until::SupervisorEnds { process: caller, group: None },
            false => Until::CallerEnds { process: caller },
        };
        Some(GridEngine { run: JobRun { id, run: 0, until, role }, shepherd: None, folder })
    }

    fn slots(&self, settings: &Settings) -> Result<Slots, JobError> {
        if let Some(folder) = &self.folder {
            return Ok(folder.slots()?);
        }
        let listed = || Slots::parse(&process::read(var("PE_HOSTFILE").ok()?).ok()?, Some(&settings.node));
        Ok(listed().unwrap_or_else(|| {
            let slots = var("NSLOTS").ok().and_then(|slots| slots.parse().ok()).unwrap_or(1);
            Slots {
                host: settings.node.clone(),
                is_master: true,
                by_queue: vec![(var("QUEUE").unwrap_or_default(), slots)],
            }
        }))
    }

    fn cell(&self, settings: &Settings) -> Cell {
        let from_shepherd = self.shepherd.as_ref().and_then(|shepherd| Cell::of_daemon(settings, shepherd));
        from_shepherd.unwrap_or_else(|| Cell::of_caller(settings))
    }
}

impl Scheduler for GridEngine {
    fn job(&self) -> JobRun {
        self.run
    }

    fn ask(&self, settings: &Settings) -> Result<BookedJob, JobError> {
        let (JobRun { id, run, until, .. }, slots, cell) =
            (self.run, self.slots(settings)?, self.cell(settings));
        let question = Question {
            job: id.number,
            task: Some(id.task.unwrap_or(1)),
            resource: &settings.resource,
            host: &slots.host,
            slots: slots.count(|_| true),
            is_master: slots.is_master,
        };
        let answer = cell.job(settings, id.number)?;
        let Report { owner_uid, owner, name, booking, .. } = report::read(&answer, &question, None)?;
        let booking = match (slots.count(|queue| settings.slot_queues.contains(queue)), booking) {
            (0, Some(booking)) | (_, Some(booking @ Booking { picked: Some(_), .. })) => booking,
            (0, None) => cell.unstated_booking(settings, &answer, &question)?,
            (gpu_slots, _) => Booking { amount: gpu_slots.into(), ..Booking::default() },
        };
        Ok(BookedJob {
            job: Job {
                id,
                run,
                owner: owner_uid.unwrap_or_else(sys::uid),
                user: owner,
                name: Job::shortened(&name),
                until,
            },
            booking,
            // The shepherd is bound to the job's CPUs before it runs the prolog.
            cpus: Cpus::Inherited,
            // Confinement hides devices, which renumbers the rest.
            style: Style {
                uuids: settings.ids == Ids::Uuid || settings.confine,
                sge_gpu: true,
                keeps_list: false,
            },
        })
    }

    fn deliver(&self, variables: &Variables) -> Result<(), JobError> {
        let (Some(shepherd), Some(folder)) = (&self.shepherd, &self.folder) else {
            return Err(JobError::Unidentified);
        };
        variables::caveat(variables).inspect(|caveat| say(caveat));
        mark::set(shepherd.pid, variables::get(variables, HOLD));
        let lines: String =
            variables.iter().map(|(name, value)| format!("{name}={}\n", printable(value))).collect();
        Ok(folder.deliver(&lines)?)
    }

    /// The hook's output goes to the job's error file, and its exit code does the rest.
    fn refuse(&self, _: &Settings, error: &JobError) -> bool {
        say(error);
        false
    }

    fn exit_code(&self, fault: Fault) -> u8 {
        const REQUEUE: u8 = 99;
        const JOB_IN_ERROR: u8 = 100;
        const QUEUE_IN_ERROR: u8 = 1;
        match fault {
            Fault::Passing => REQUEUE,
            Fault::Job => JOB_IN_ERROR,
            Fault::Node => QUEUE_IN_ERROR,
        }
    }

    /// By shepherd and not by job id: a rescheduled job's next run may already have begun.
    fn epilog_ends(&self, _: &Settings, _: &str, job: &Job) -> bool {
        let shepherd = self.shepherd.as_ref().map(Process::id);
        matches!(job.until, Until::SupervisorEnds { process, .. } if Some(process) == shepherd)
    }
}
