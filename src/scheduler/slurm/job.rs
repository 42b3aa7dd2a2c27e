//! Slurm, as seen from one of its jobs. Prolog takes, TaskProlog tells, Epilog releases.

use super::controller::Controller;
use super::report::{JobPart, SlurmReport, host_list::HostList};
use super::requeue::{JobComment, RefusedJob};
use super::step::{STEP_DAEMON, Step};
use super::{health, picks};
use crate::acquire::{NewHold, device_source};
use crate::model::booking::Picked;
use crate::model::fault::Fault;
use crate::model::node::Node;
use crate::model::record::{Job, JobId, JobLabels, SchedulerName, Until};
use crate::model::request::{Cpus, Request};
use crate::model::variables::{self, HOLD, Style, Variables};
use crate::pool::Side;
use crate::scheduler::error::JobError;
use crate::scheduler::{BookedJob, Finder, Hook, JobRun, Role, Scheduler, Stage};
use crate::settings::{Settings, value::Ids};
use crate::sys::process::{Process, ProcessId};
use crate::sys::{self, mark, privilege::Privilege, privilege::Root};
use crate::text::{print, printable};
use std::env::var;
use std::sync::OnceLock;
use std::time::Instant;

pub const FINDER: Finder = Finder {
    supervisor: STEP_DAEMON,
    hook: Slurm::hook,
    job: |daemon, role, _, caller| Some(Box::new(Slurm::find(daemon, role, caller)?)),
};

/// For a job that has been refused before: its number, its run, and how often its script was really restarted.
/// It stands in for `SLURM_RESTART_COUNT`, which TaskProlog lowers to the last of these.
pub const TRUE_RUN: &str = "GPULOCK_SLURM_RUN";
const RESTARTS: &str = "SLURM_RESTART_COUNT";
/// In Epilog: that of the job's script, and the highest of its steps.
const EXIT_CODES: [&str; 2] = ["SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"];

pub struct Slurm {
    run: JobRun,
    /// Whether this is the batch script, or about to become it.
    is_batch_step: bool,
    /// The task or shell that asks. Root's hooks ask for the whole job.
    caller: Option<ProcessId>,
    /// The controller's answer, which also says whether a requeue is safe.
    answer: OnceLock<(SlurmReport, Option<JobComment>)>,
    /// With `PrologFlags=RunInJob`, root's hook has only the job's devices and memory.
    is_in_jobs_cgroup: bool,
}

/// Several slurmd can share a host.
pub fn node_name() -> Option<String> {
    var("SLURMD_NODENAME").ok()
}

pub fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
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

fn run_in_environment() -> Option<u32> {
    let (noted, job) = (var(TRUE_RUN).unwrap_or_default(), var("SLURM_JOB_ID").unwrap_or_default());
    match Vec::from_iter(noted.split(':'))[..] {
        [number, run, _] if number == job => run.parse().ok(),
        _ => number(RESTARTS),
    }
}

impl Slurm {
    fn new(number: u64, run: Option<u32>, until: Until, role: Role, caller: Option<ProcessId>) -> Slurm {
        let id = JobId { scheduler: SchedulerName::Slurm, number, task: None };
        Slurm {
            run: JobRun { id, run: run.unwrap_or(0), until, role },
            is_batch_step: false,
            caller,
            answer: OnceLock::new(),
            is_in_jobs_cgroup: false,
        }
    }

    /// Slurm passes its hooks no arguments, but a site's script may pass the stage that it means.
    fn hook(daemon: Option<Process>, given: Option<Stage>, privilege: Privilege) -> Option<Hook> {
        let is_meant = |stage| given.is_none_or(|given| given == stage);
        let is_in_jobs_cgroup = daemon.is_some();
        let of_slurmd = |stage| {
            // A slurmd that is not root leaves the work to TaskProlog.
            let Some(root) = privilege.root() else { return Some(Hook::Idle) };
            let Some(job) = number("SLURM_JOB_ID").filter(|_| is_meant(stage)) else {
                return Some(Hook::Idle);
            };
            let slurm =
                Slurm::new(job, number("SLURM_JOB_RESTART_COUNT"), Until::Epilog, Role::RootHook(root), None);
            Some(Hook::Root(root, stage, Box::new(Slurm { is_in_jobs_cgroup, ..slurm })))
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
        let restarts = run_in_environment();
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

    fn answer(&self, controller: &Controller) -> Result<&(SlurmReport, Option<JobComment>), JobError> {
        if let Some(known) = self.answer.get() {
            return Ok(known);
        }
        let (report, comment) = controller.report(self.run.id.number)?;
        Ok(self.answer.get_or_init(|| (report, comment.as_deref().map(JobComment::parse))))
    }

    /// Whether the job's script has certainly not started, so that a requeue kills no work.
    fn is_unstarted(&self, settings: &Settings, report: &SlurmReport) -> bool {
        let is_deferred = || picks::conf_file::options("PrologFlags").iter().any(|flag| flag == "deferbatch");
        match report.part {
            _ if !self.is_root_hook() => self.is_batch_step,
            Some(JobPart::Component { offset: 1.., .. }) => false,
            _ => report.batch_host.as_ref() == Some(&settings.node) || is_deferred(),
        }
    }

    /// Drains the node if it is at fault, and requeues the job if that is safe.
    fn send_back(&self, settings: &Settings, error: &JobError) -> Result<bool, JobError> {
        // The error is only the occasion: a shortage can hide a failed GPU, and Slurm's count can allow for one.
        let is_node_drained = match self.run.role {
            Role::RootHook(root) if !self.is_in_jobs_cgroup => {
                health::report(root, settings).is_ok_and(|lack| lack.is_some())
            }
            _ => false,
        };
        let controller = self.controller(settings).or_stock();
        let (report, comment) = self.answer(&controller)?;
        let job = RefusedJob {
            number: self.run.id.number,
            report,
            comment: comment.as_ref(),
            reason: error.to_string(),
            is_unstarted: self.is_unstarted(settings, report),
            is_node_drained,
        };
        Ok(job.may_go_back(settings) && job.send_back(settings, &controller).is_ok())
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
        let (report, _) = self.answer(&self.controller(settings))?;
        // Whichever line of the settings is wrong, a job with no GRES of any name needs no GPU.
        if report.has_gres {
            JobError::check_settings(settings)?;
        }
        let account = var("SLURM_JOB_ACCOUNT").ok().filter(|it| !it.is_empty());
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
            labels: JobLabels {
                id: report.part.map(|part| part.to_string()),
                project: account.as_deref().map(Job::shortened),
                queue: Some(report.partition.clone()),
            },
        };
        let keeps_list = matches!(report.booking.picked, Some(Picked::Positions(_) | Picked::Parts(..)));
        let style = Style { uuids: settings.ids == Ids::Uuid, keeps_list, ..Style::default() };
        Ok(BookedJob {
            job,
            booking: report.booking.clone(),
            cpus: Cpus::Ranks(report.cpus.clone()),
            style,
            _query: None,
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
        if let Some((report, Some(comment))) = self.answer.get()
            && comment.refusals > 0
        {
            let restarts = report.restarts.saturating_sub(comment.refusals);
            new.notes.push((TRUE_RUN.into(), format!("{}:{}:{restarts}", self.run.id, report.restarts)));
        }
        picks::plan(settings, booked, node, new, self.caller)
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
        let restarts = variables::get(variables, TRUE_RUN).and_then(|it| it.rsplit(':').next()).map(
            |count| match count {
                "0" => format!("unset {RESTARTS}\n"),
                _ => format!("export {RESTARTS}={}\n", printable(count)),
            },
        );
        print(&exports.chain(restarts).chain(caveat.map(message)).collect::<String>())
            .map_err(JobError::Output)
    }

    fn refuse(&self, settings: &Settings, error: &JobError) -> bool {
        // Where Prolog finds the controller silent, the script's TaskProlog goes on asking.
        let is_silent = matches!(error, JobError::Query(_)) && error.fault() == Fault::Passing;
        let may_help =
            error.fault() != Fault::Job && (self.is_batch_step || (self.is_root_hook() && !is_silent));
        let is_requeued = may_help && self.send_back(settings, error).unwrap_or(false);
        if !self.is_root_hook() {
            let _ = print(&message(&error.to_string()));
        }
        is_requeued
    }

    /// A GPU that fails takes its job with it. Looking now keeps the next job, which may have no queue to go back
    /// to, off the node. The controller is asked only if the driver shows a fault.
    fn after_epilog(&self, root: Root, settings: &Settings) {
        let has_failed = EXIT_CODES.into_iter().any(|name| var(name).is_ok_and(|code| code != "0"));
        let has_fault = || match device_source(settings, Side::Jobs(root)).load_fresh() {
            Ok(node) => node.devices.iter().any(|device| device.fault.is_some()),
            Err(error) => !error.may_come_from_overload(),
        };
        if has_failed && !self.is_in_jobs_cgroup && !settings.observe && has_fault() {
            let _ = health::report(root, settings);
        }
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
