//! Which job this process is in, what it booked, how to tell it, and how to refuse it.

pub mod answer;
pub mod error;
pub mod grant;
pub mod grid_engine;
pub mod inventory;
mod query;
pub mod request;
pub mod slurm;

use crate::acquire::NewHold;
use crate::model::booking::Booking;
use crate::model::fault::Fault;
use crate::model::node::Node;
use crate::model::record::{Job, JobId, Until};
use crate::model::request::{Cpus, Request};
use crate::model::variables::{Style, Variables};
use crate::pool::Side;
use crate::settings::Settings;
use crate::sys::child;
use crate::sys::privilege::{Privilege, Root};
use crate::sys::process::{self, Process, ProcessId};
use error::JobError;
use std::path::PathBuf;

/// Every scheduler that gpulock knows.
const FINDERS: [Finder; 2] = [slurm::job::FINDER, grid_engine::job::FINDER];

/// A scheduler, as seen from one of its jobs.
pub trait Scheduler: Sync {
    /// Which job it is, as far as that is known without a query.
    fn job(&self) -> JobRun;

    /// Its own name for this node, if that is not the host's.
    fn node_name(&self) -> Option<String> {
        None
    }

    /// The cgroup that it moves the job to after the prolog, from the top of the tree.
    fn own_cgroup(&self) -> Result<Option<PathBuf>, JobError> {
        Ok(None)
    }

    /// The file that the job's supervisor writes to when it ends, unless it is killed.
    fn exit_status_file(&self) -> Option<PathBuf> {
        None
    }

    /// The one query: what the job booked on this node.
    fn ask(&self, settings: &Settings) -> Result<BookedJob, JobError>;

    /// What to lock for `booked`, and as which hold.
    fn plan(
        &self,
        settings: &Settings,
        booked: &BookedJob,
        node: &Node,
        side: Side,
    ) -> Result<(Request, NewHold), JobError>;

    /// How long root's prolog waits for GPUs that are still held.
    fn patience(&self, settings: &Settings) -> std::time::Duration {
        settings.job_wait
    }

    /// Hands the variables to the job, in the way that this hook has to.
    fn deliver(&self, variables: &Variables) -> Result<(), JobError>;

    /// Tells the job's owner why it gets nothing. True if this also sent the job back to the queue.
    fn refuse(&self, settings: &Settings, error: &JobError) -> bool;

    /// For a job whose owner would never see a refusal: true if it will now only print `error` and fail.
    fn have_job_print(&self, _settings: &Settings, _error: &JobError) -> bool {
        false
    }

    /// The last thing that root's epilog does.
    fn after_epilog(&self, _root: Root, _settings: &Settings) {}

    /// What this hook exits with after a refusal.
    fn exit_code(&self, fault: Fault) -> u8;

    /// Whether this hook, as the epilog, ends the hold that `job` has on `node`.
    fn epilog_ends(&self, settings: &Settings, node: &str, job: &Job) -> bool;

    /// Which of `jobs`, whose holds end only at an epilog, have certainly left their node without one.
    fn have_left<'a>(&self, _settings: &Settings, _jobs: &[(&'a str, &'a Job)]) -> Vec<(&'a str, &'a Job)> {
        Vec::new()
    }
}

/// How to recognise one scheduler around this process.
pub struct Finder {
    /// The name of its daemon that is the parent of a job's processes.
    supervisor: &'static str,
    /// Each of these is given that daemon, if it is an ancestor.
    hook: fn(Option<Process>, Option<Stage>, Privilege) -> Option<Hook>,
    job: FindJob,
}

type FindJob = fn(Option<Process>, Role, Privilege, ProcessId) -> Option<Box<dyn Scheduler>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Prolog,
    Epilog,
}

/// What a scheduler is running this process as.
pub enum Hook {
    Root(Root, Stage, Box<dyn Scheduler>),
    /// It runs as the job's owner before each task.
    Task(Box<dyn Scheduler>),
    /// A prolog that needs root, and was not given it.
    Unprivileged(Box<dyn Scheduler>),
    /// One that has nothing to do.
    Idle,
}

/// On whose behalf, and with whose rights, gpulock runs in a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Grid Engine's prolog and epilog, Slurm's Prolog and Epilog.
    RootHook(Root),
    /// TaskProlog and the starter, which run as the owner before each task.
    TaskHook,
    /// The job's own script.
    Script,
}

/// One run of a job.
#[derive(Clone, Copy)]
pub struct JobRun {
    pub id: JobId,
    /// How often it says it has been requeued.
    pub run: u32,
    pub until: Until,
    pub role: Role,
}

/// What the scheduler says of a job.
pub struct BookedJob {
    pub job: Job,
    pub booking: Booking,
    pub cpus: Cpus,
    pub style: Style,
    /// The program that answered, which may still be ending. It is waited for when this is dropped.
    _query: Option<child::Reply>,
}

/// The nearest ancestor that is a scheduler's supervisor, which a job's owner cannot imitate.
fn supervisor() -> Option<(&'static Finder, Process)> {
    process::ancestors()
        .find_map(|it| Some((FINDERS.iter().find(|finder| it.is_daemon(finder.supervisor))?, it)))
}

/// `stage` is the command that was given, if any. A supervisor settles which scheduler it is, whatever
/// the environment says.
pub fn current_hook(stage: Option<Stage>, privilege: Privilege) -> Option<Hook> {
    match supervisor() {
        Some((finder, supervisor)) => (finder.hook)(Some(supervisor), stage, privilege),
        None => FINDERS.iter().find_map(|finder| (finder.hook)(None, stage, privilege)),
    }
}

/// The job that this process runs in. Where no supervisor can be seen, its hold lasts as long as `caller`.
pub fn surrounding_job(role: Role, privilege: Privilege, caller: ProcessId) -> Option<Box<dyn Scheduler>> {
    let seen = supervisor().and_then(|(finder, it)| (finder.job)(Some(it), role, privilege, caller));
    seen.or_else(|| FINDERS.iter().find_map(|finder| (finder.job)(None, role, privilege, caller)))
}
