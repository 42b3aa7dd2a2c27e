//! Slurm, as seen from one of its jobs. Prolog takes, TaskProlog tells, Epilog releases.

use super::controller::Controller;
use super::picks;
use super::report::{SlurmReport, host_list::HostList};
use super::step::{STEP_DAEMON, Step};
use crate::acquire::NewHold;
use crate::model::booking::Picked;
use crate::model::fault::{Fault, Lack};
use crate::model::node::Node;
use crate::model::record::{Job, JobId, JobLabels, SchedulerName, Until};
use crate::model::request::{Cpus, Request};
use crate::model::variables::{self, HOLD, Style, Variables};
use crate::pool::Side;
use crate::scheduler::error::JobError;
use crate::scheduler::{BookedJob, Finder, Hook, JobRun, Role, Scheduler, Stage};
use crate::settings::{Settings, value::Ids};
use crate::sys::process::{Process, ProcessId};
use crate::sys::{self, mark, privilege::Privilege, signals};
use crate::text::{print, printable};
use nix::sys::signal::Signal;
use std::cell::OnceCell;
use std::env::var;
use std::time::Instant;

pub const FINDER: Finder = Finder {
    supervisor: STEP_DAEMON,
    hook: Slurm::hook,
    job: |daemon, role, _, caller| Some(Box::new(Slurm::find(daemon, role, caller)?)),
};

pub struct Slurm {
    run: JobRun,
    /// Whether this is the batch script, or about to become it.
    is_batch_step: bool,
    /// The task or shell that asks. Root's hooks ask for the whole job.
    caller: Option<ProcessId>,
    /// The controller's answer, which also says whether a requeue is safe.
    report: OnceCell<SlurmReport>,
}

/// Several slurmd can share a host.
pub fn node_name() -> Option<String> {
    var("SLURMD_NODENAME").ok()
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    var(name).ok()?.parse().ok()
}

/// In a heterogeneous job `SLURM_JOB_ID` is the first component's, but each node has only one component.
fn job_in_environment() -> Option<u64> {
    let job = number("SLURM_JOB_ID")?;
    let id = |group| number(&format!("SLURM_JOB_ID_HET_GROUP_{group}"));
    let node = node_name().unwrap_or_default();
    let is_here = |&group: &u32| {
        let nodes = var(format!("SLURM_JOB_NODELIST_HET_GROUP_{group}")).unwrap_or_default();
        HostList::parse(&nodes).is_ok_and(|nodes| nodes.contains(&node))
    };
    // A job also inherits these variables from a heterogeneous job that submitted it.
    let mut groups = (0..).take_while(|&group| id(0) == Some(job) && id(group).is_some());
    groups.find(is_here).map_or(Some(job), id)
}

impl Slurm {
    fn new(number: u64, run: Option<u32>, until: Until, role: Role, caller: Option<ProcessId>) -> Slurm {
        let id = JobId { scheduler: SchedulerName::Slurm, number, task: None };
        Slurm {
            run: JobRun { id, run: run.unwrap_or(0), until, role },
            is_batch_step: false,
            caller,
            report: OnceCell::new(),
        }
    }

    /// Slurm passes its hooks no arguments, but a site's script may pass the stage that it means.
    fn hook(daemon: Option<Process>, given: Option<Stage>, privilege: Privilege) -> Option<Hook> {
        let is_meant = |stage| given.is_none_or(|given| given == stage);
        let of_slurmd = |stage| {
            // A slurmd that is not root leaves the work to TaskProlog.
            let Some(root) = privilege.root() else { return Some(Hook::Idle) };
            let Some(job) = number("SLURM_JOB_ID").filter(|_| is_meant(stage)) else {
                return Some(Hook::Idle);
            };
            let slurm =
                Slurm::new(job, number("SLURM_JOB_RESTART_COUNT"), Until::Epilog, Role::RootHook(root), None);
            Some(Hook::Root(root, stage, Box::new(slurm)))
        };
        let task = || Process::of(number("SLURM_TASK_PID")?);
        match var("SLURM_SCRIPT_CONTEXT").ok()?.as_str() {
            "prolog_slurmd" => of_slurmd(Stage::Prolog),
            "epilog_slurmd" => of_slurmd(Stage::Epilog),
            // TaskProlog's value stays in the environment of the task, which by then is another program.
            "prolog_task" if task().is_some_and(|task| !task.name.starts_with(STEP_DAEMON)) => None,
            "prolog_task" if is_meant(Stage::Prolog) => {
                let parent = ProcessId::of(nix::unistd::getppid().as_raw())?;
                let find = |daemon| Slurm::find(daemon, Role::TaskHook, parent);
                Some(Hook::Task(Box::new(find(daemon).or_else(|| find(None))?)))
            }
            "prolog_task" | "epilog_task" | "prolog_srun" | "epilog_srun" | "prolog_slurmctld"
            | "epilog_slurmctld" => Some(Hook::Idle),
            _ => None,
        }
    }

    /// By its step daemon. Without one in sight, the hold lasts as long as the task or `caller`.
    fn find(daemon: Option<Process>, role: Role, caller: ProcessId) -> Option<Slurm> {
        let restarts = number("SLURM_RESTART_COUNT");
        let supervised_by = |process| Until::SupervisorEnds { process, group: None };
        let Some(daemon) = daemon else {
            let task = number("SLURM_TASK_PID").filter(|_| role == Role::TaskHook).and_then(ProcessId::of);
            let until = task.map_or(Until::CallerEnds { process: caller }, supervised_by);
            return Some(Slurm::new(job_in_environment()?, restarts, until, role, Some(caller)));
        };
        // TaskProlog's parent is the task-to-be, a fork of the daemon.
        let daemon =
            daemon.and_ancestors().take_while(|it| it.name.starts_with(STEP_DAEMON)).take(2).last()?;
        let step = Step::served_by(&daemon)?;
        Some(Slurm {
            is_batch_step: step.is_batch,
            ..Slurm::new(step.job, restarts, supervised_by(daemon.id()), role, Some(caller))
        })
    }

    fn is_root_hook(&self) -> bool {
        matches!(self.run.role, Role::RootHook(_))
    }

    fn controller<'a>(&self, settings: &'a Settings) -> Controller<'a> {
        if self.is_root_hook() { Controller::of_root_hook(settings) } else { Controller::of_caller(settings) }
    }

    /// Only where the batch script is about to start. From anywhere else a requeue kills running work.
    fn can_requeue(&self, settings: &Settings) -> bool {
        let Some(report) = self.report.get() else {
            return self.is_batch_step && self.run.run < settings.requeue_limit;
        };
        let is_batch_host =
            report.batch_host.as_ref() == Some(&settings.node) && report.het_offset.unwrap_or(0) == 0;
        let is_before_start = if self.is_root_hook() { is_batch_host } else { self.is_batch_step };
        is_before_start && report.is_batch && report.may_requeue && report.restarts < settings.requeue_limit
    }
}

/// A line of TaskProlog's for the job's output. Its standard error is discarded.
fn message(text: &str) -> String {
    format!("print gpulock: {}\n", printable(text))
}

impl Scheduler for Slurm {
    fn job(&self) -> JobRun {
        self.run
    }

    fn node_name(&self) -> Option<String> {
        node_name()
    }

    fn ask(&self, settings: &Settings) -> Result<BookedJob, JobError> {
        let report = self.controller(settings).report(self.run.id.number)?;
        let report = self.report.get_or_init(|| report);
        let job = Job {
            id: self.run.id,
            run: report.restarts,
            // Only root's record is believed, and root's hook has these from slurmd.
            owner: number("SLURM_JOB_UID").or(report.owner_uid).unwrap_or_else(sys::uid),
            user: var("SLURM_JOB_USER").unwrap_or_default(),
            name: Job::shortened(&report.name),
            until: self.run.until,
            scope: None,
            booked: Default::default(),
            cgroups: Vec::new(),
            labels: JobLabels::default(),
        };
        let keeps_list = matches!(report.booking.picked, Some(Picked::Positions(_) | Picked::Parts(..)));
        let style = Style { uuids: settings.ids == Ids::Uuid, keeps_list, ..Style::default() };
        Ok(BookedJob { job, booking: report.booking.clone(), cpus: Cpus::Ranks(report.cpus.clone()), style })
    }

    fn plan(
        &self,
        settings: &Settings,
        booked: &BookedJob,
        node: &Node,
        side: Side,
    ) -> Result<(Request, NewHold), JobError> {
        picks::plan(settings, booked, node, booked.new_hold(side), self.caller)
    }

    /// Prolog has nobody to tell: TaskProlog finds its record. Slurm takes the rest of each line as it is.
    fn deliver(&self, variables: &Variables) -> Result<(), JobError> {
        if self.is_root_hook() {
            return Ok(());
        }
        number("SLURM_TASK_PID").inspect(|&task| mark::set(task, variables::get(variables, HOLD)));
        let exports = variables
            .iter()
            .map(|(name, value)| format!("export {}={}\n", printable(name), printable(value)));
        let caveat = variables::caveat(variables).filter(|_| number("SLURM_LOCALID") == Some(0));
        print(&exports.chain(caveat.map(message)).collect::<String>()).map_err(JobError::Output)
    }

    fn refuse(&self, settings: &Settings, error: &JobError) -> bool {
        let may_help = !matches!(error, JobError::Recorded(_) | JobError::Amount(_) | JobError::Settings(_))
            && error.fault() != Fault::Node(Lack::SetUp);
        let is_requeued = may_help && self.can_requeue(settings) && {
            // The requeue ends this very job, and the exclusion has yet to follow.
            let _until_done = signals::block(&[Signal::SIGTERM]);
            self.controller(settings).requeue(self.run.id.number, self.report.get()).is_ok()
        };
        if !self.is_root_hook() {
            let _ = print(&message(&error.to_string()));
        }
        is_requeued
    }

    /// A Prolog that fails drains the node, and a TaskProlog only fails its task.
    fn exit_code(&self, _: Fault) -> u8 {
        u8::from(!self.is_root_hook())
    }

    /// By job and node, not by run: after a requeue Epilog already sees the next restart count.
    fn epilog_ends(&self, settings: &Settings, node: &str, job: &Job) -> bool {
        node == settings.node && job.id == self.run.id
    }

    /// Asks the controller about those that have no step here. No answer is not "gone".
    fn have_left<'a>(&self, settings: &Settings, jobs: &[(&'a str, &'a Job)]) -> Vec<(&'a str, &'a Job)> {
        let (running, controller) = (Step::running_jobs(), self.controller(settings));
        let deadline = Instant::now() + settings.query_timeout;
        let has_left = |(node, job): &(&str, &Job)| {
            job.id.scheduler == SchedulerName::Slurm
                && !running.contains(&job.id.number)
                && Instant::now() < deadline
                && controller.run_on(job.id.number, node).is_ok_and(|run| run.is_none_or(|run| run > job.run))
        };
        jobs.iter().copied().filter(has_left).collect()
    }
}
