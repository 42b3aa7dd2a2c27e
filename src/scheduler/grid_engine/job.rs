//! Grid Engine, as seen from one of its jobs.

use super::cell::Cell;
use super::folder::{HostSlots, JobFolder};
use super::qmaster::{self, TaskOnHost};
use super::{demand, models, refusal, rsmap, scope};
use crate::acquire::NewHold;
use crate::model::booking::{Booking, Picked};
use crate::model::fault::{Fault, Lack};
use crate::model::record::{Enclosing, Job, JobId, JobLabels, SchedulerName, Until};
use crate::model::request::{Cpus, Request};
use crate::model::variables::{self, HOLD, Style, Variables};
use crate::model::{node::Node, share::Share};
use crate::pool::Side;
use crate::scheduler::error::JobError;
use crate::scheduler::{BookedJob, Finder, Hook, JobRun, Role, Scheduler, Stage};
use crate::settings::{Settings, value::Ids};
use crate::sys::process::{self, Process, ProcessId};
use crate::sys::{self, mark, privilege::Privilege, privilege::Root};
use crate::text::{printable, say};
use std::env::var;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The shepherd is the parent of a job's prolog, work and epilog.
pub const FINDER: Finder = Finder {
    supervisor: SHEPHERD,
    hook: GridEngine::hook,
    job: |shepherd, role, privilege, caller| {
        Some(Box::new(GridEngine::find(shepherd, role, privilege, caller)?))
    },
};
pub const SHEPHERD: &str = "sge_shepherd";

/// What a prolog's exit code means to the shepherd.
pub(super) const REQUEUE: u8 = 99;
pub(super) const JOB_IN_ERROR: u8 = 100;
const QUEUE_IN_ERROR: u8 = 1;

/// The jobs that share a card through an RSMAP are booked to this one hold, which keeps everybody else off the card.
const RSMAP_PARTS: &str = "rsmap-parts";

pub struct GridEngine {
    run: JobRun,
    shepherd: Option<Process>,
    pub folder: Option<JobFolder>,
    began: Instant,
    /// Where qstat is, if not beside the shepherd's program.
    pub(super) programs: Option<PathBuf>,
    /// Whether the job booked GPUs here, once qmaster has answered.
    pub(super) has_booked: OnceLock<bool>,
}

impl GridEngine {
    fn hook(shepherd: Option<Process>, stage: Option<Stage>, privilege: Privilege) -> Option<Hook> {
        let role = privilege.root().map_or(Role::TaskHook, Role::RootHook);
        let (stage, found) = (stage?, GridEngine::under(shepherd?, role, privilege)?);
        let folder = found.folder.as_ref()?;
        // The job's own processes have its group or are in its scope. Hooks descend from the shepherd too, but do not.
        let is_the_job = match (folder.group(), folder.scope()) {
            (Some(group), _) => nix::unistd::getgroups().unwrap_or_default().contains(&group.into()),
            (None, Some(scope)) => Process::current().is_some_and(|it| it.is_in_cgroup(scope)),
            (None, None) => !privilege.is_root(),
        };
        if is_the_job {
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
    pub(super) fn under(shepherd: Process, role: Role, privilege: Privilege) -> Option<GridEngine> {
        let folder =
            if privilege.is_root() { JobFolder::of(&shepherd) } else { JobFolder::from_environment() }?;
        let until = Until::SupervisorEnds { process: shepherd.id(), group: folder.group() };
        Some(GridEngine {
            run: JobRun { id: folder.id, run: 0, until, role },
            shepherd: Some(shepherd),
            folder: Some(folder),
            began: Instant::now(),
            programs: None,
            has_booked: OnceLock::new(),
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
        let folder = JobFolder::from_environment();
        let named = || {
            let task = var("SGE_TASK_ID").ok().and_then(|task| task.parse().ok());
            Some(JobId { scheduler: SchedulerName::Sge, number: var("JOB_ID").ok()?.parse().ok()?, task })
        };
        let id = folder.as_ref().map(|folder| folder.id).or_else(named)?;
        let until = match role == Role::TaskHook && folder.is_some() {
            true => Until::SupervisorEnds { process: caller, group: None },
            false => Until::CallerEnds { process: caller },
        };
        Some(GridEngine {
            run: JobRun { id, run: 0, until, role },
            shepherd: None,
            folder,
            began: Instant::now(),
            programs: None,
            has_booked: OnceLock::new(),
        })
    }

    fn slots(&self, settings: &Settings) -> Result<HostSlots, JobError> {
        if let Some(folder) = &self.folder {
            return Ok(folder.slots()?);
        }
        let listed =
            || HostSlots::parse(&process::read(var("PE_HOSTFILE").ok()?).ok()?, Some(&settings.node));
        Ok(listed().unwrap_or_else(|| {
            let slots = var("NSLOTS").ok().and_then(|slots| slots.parse().ok()).unwrap_or(1);
            HostSlots {
                host: settings.node.clone(),
                is_master: true,
                has_others: false,
                by_queue: vec![(var("QUEUE").unwrap_or_default(), slots)],
            }
        }))
    }

    /// `job`, with the processes of this shepherd in place of another task's.
    pub fn as_task_of(&self, job: &Job, cgroups: Vec<PathBuf>) -> Job {
        let scope = self.folder.as_ref().and_then(JobFolder::scope).map(str::to_owned);
        Job { until: self.run.until, scope, cgroups, ..job.clone() }
    }

    fn allowed_devices(&self) -> Vec<&str> {
        self.folder.as_ref().map(JobFolder::allowed_devices).unwrap_or_default()
    }

    fn rest_of_stay(&self, settings: &Settings) -> Duration {
        refusal::least_stay(settings, self.run.id.number).saturating_sub(self.began.elapsed())
    }

    fn cell(&self, settings: &Settings) -> Cell {
        let from_shepherd = self.shepherd.as_ref().and_then(|shepherd| match &self.programs {
            Some(folder) => Cell::in_folder(settings, Some(folder.clone()), shepherd),
            None => Cell::of_daemon(settings, shepherd),
        });
        from_shepherd.unwrap_or_else(|| Cell::of_caller(settings))
    }
}

impl Scheduler for GridEngine {
    fn job(&self) -> JobRun {
        self.run
    }

    fn own_cgroup(&self) -> Result<Option<PathBuf>, JobError> {
        self.folder.as_ref().map_or(Ok(None), scope::cgroup_of)
    }

    fn exit_status_file(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.path.join("exit_status"))
    }

    fn ask(&self, settings: &Settings) -> Result<BookedJob, JobError> {
        let (JobRun { id, run, until, role }, mut slots, cell) =
            (self.run, self.slots(settings)?, self.cell(settings));
        let (job, task) = (id.number, Some(id.task.unwrap_or(1)));
        let mut task = TaskOnHost {
            job,
            task,
            host: &slots.host,
            slots: slots.count(|_| true),
            is_master: slots.is_master,
        };
        let (listing, answer) = cell.list_job(settings, job, |answer| qmaster::read_job(answer, &task))??;
        // Open Cluster Scheduler tells the other hosts of a parallel job that they have no slots.
        if task.slots == 0 {
            slots.by_queue.clone_from(&listing.slots_by_queue);
            task.slots = slots.count(|_| true).max(1);
        }
        let mut booked = models::counts(settings, &listing, &task)?;
        let stated = listing.booking(&settings.resource, &task, None)?;
        let stated = stated.or((!booked.is_empty()).then(Booking::default));
        let booking = match (slots.count(|queue| settings.slot_queues.contains(queue)), stated) {
            (0, Some(booking)) | (_, Some(booking @ Booking { picked: Some(_), .. })) => booking,
            (0, None) => cell.unstated_booking(settings, &listing, &task)?,
            (gpu_slots, _) => Booking { amount: gpu_slots.into(), ..Booking::default() },
        };
        let amount = booking.amount;
        let booking = models::add_to(booking, &booked, settings, &listing, &task);
        booked.insert(settings.resource.clone(), amount);
        let queue = slots.by_queue.first().map(|(queue, _)| queue.clone()).filter(|it| !it.is_empty());
        let _ = self.has_booked.set(booking.amount > 0.0 || booking.picked.is_some());
        Ok(BookedJob {
            job: Job {
                labels: JobLabels { id: None, project: listing.project, queue },
                booked,
                id,
                run,
                owner: listing.owner_uid.unwrap_or_else(sys::uid),
                user: listing.owner,
                name: Job::shortened(&listing.name),
                until,
                scope: self.folder.as_ref().and_then(JobFolder::scope).map(str::to_owned),
                cgroups: Vec::new(),
            },
            booking,
            _query: Some(answer),
            // The shepherd is bound to the job's CPUs before it runs the prolog.
            cpus: Cpus::Inherited,
            // Confinement, ours or the scheduler's, hides devices and so renumbers the rest.
            // `qrsh -V` and mpirun carry the list to other hosts, where an index would name another job's GPU.
            style: Style {
                uuids: settings.ids == Ids::Uuid
                    || settings.confine
                    || slots.has_others
                    || !self.allowed_devices().is_empty(),
                sge_gpu: true,
                keeps_list: false,
                is_confined: settings.confine && matches!(role, Role::RootHook(_)),
            },
        })
    }

    fn plan(
        &self,
        settings: &Settings,
        booked: &BookedJob,
        node: &Node,
        side: Side,
    ) -> Result<(Request, NewHold), JobError> {
        let mut new = booked.new_hold(side);
        let Booking { picked, typed, limits, .. } = &booked.booking;
        let Some(Picked::Ids(ids)) = picked else {
            let request = Request { typed: typed.clone(), ..booked.request(node)? };
            let request = models::narrow(request, limits, settings, node)?;
            let spares = node.is_mixed().then(|| demand::update(settings, node, &request, side));
            return Ok((Request { spares, ..request }, new));
        };
        let cards = rsmap::cards(node, ids, &self.allowed_devices())?;
        // If qconf fails, the job holds its cards whole. That can make another job wait, and no worse.
        let host =
            self.cell(settings).qconf(settings, &["-se", &self.slots(settings)?.host]).unwrap_or_default();
        let share = rsmap::share_of_cards(&host, &settings.resource, ids);
        if share != Share::WHOLE {
            new.inside = vec![Enclosing { id: RSMAP_PARTS.into(), share: Share::WHOLE }];
        }
        Ok((Request::settled(cards, share), new))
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

    fn patience(&self, settings: &Settings) -> Duration {
        settings.job_wait.max(self.rest_of_stay(settings))
    }

    /// The hook's output goes to the job's error file, and its exit code and the epilog do the rest.
    fn refuse(&self, settings: &Settings, error: &JobError) -> bool {
        say(error);
        let (Role::RootHook(root), Some(folder)) = (self.run.role, &self.folder) else { return false };
        let _ = refusal::leave_reason(folder, &format!("gpulock on {}: {error}", settings.node));
        if self.exit_code(error.fault()) == REQUEUE {
            std::thread::sleep(self.rest_of_stay(settings));
            let _ = refusal::count(root, settings, self.run.id.number);
        }
        false
    }

    /// Not where jobs may be confined, since the owner can get code into that command, as through LD_PRELOAD.
    fn have_job_print(&self, settings: &Settings, error: &JobError) -> bool {
        let is_qrsh = |folder: &&JobFolder| folder.config("script_file") == Some("QRSH");
        let folder =
            self.folder.as_ref().filter(is_qrsh).filter(|_| !settings.confine && settings.flaw.is_none());
        folder.is_some_and(|it| refusal::replace_qrsh_command(it, &format!("gpulock: {error}")).is_ok())
    }

    fn after_epilog(&self, _: Root, _: &Settings) {
        let _ = self.folder.as_ref().map(refusal::report_to_execd);
    }

    fn exit_code(&self, fault: Fault) -> u8 {
        match fault {
            Fault::Job => JOB_IN_ERROR,
            // The load sensor, which measures the node by itself, keeps further jobs from what it lacks.
            Fault::Passing | Fault::Node(Lack::WorkingGpus | Lack::Count) => REQUEUE,
            Fault::Node(Lack::SetUp) => QUEUE_IN_ERROR,
        }
    }

    /// By shepherd and not by job id: a rescheduled job's next run may already have begun.
    fn epilog_ends(&self, _: &Settings, _: &str, job: &Job) -> bool {
        let shepherd = self.shepherd.as_ref().map(Process::id);
        matches!(job.until, Until::SupervisorEnds { process, .. } if Some(process) == shepherd)
    }
}
