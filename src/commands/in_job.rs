//! A job's GPUs for what runs as its owner: TaskProlog, Grid Engine's starter, and the job's own script.
//!
//! Where root's prolog has run they repeat its answer. Otherwise each step keeps the job's hold alive
//! with a record of its own, in the users' pool.

use super::error::CommandError;
use super::{Invocation, run, slurm_step, slurm_task, usage::recorder};
use crate::acquire::{AcquireError, NewHold, booked, device_source};
use crate::device::{apptainer, view::may_open_any_gpu};
use crate::model::fault::{Fault, Lack};
use crate::model::record::{Holder, Job, Record, SchedulerName};
use crate::model::variables::{self, HOLD, Style, Variables};
use crate::model::{node::Node, request::Request};
use crate::pool::{Pool, Side, asking::Asking, error::PoolError, hold::Hold, store::Writable};
use crate::scheduler::error::JobError;
use crate::scheduler::grid_engine::job::{GridEngine, SHEPHERD};
use crate::scheduler::slurm::{job::TRUE_RUN, report::error::UNKNOWN_JOB};
use crate::scheduler::{BookedJob, JobRun, Role, Scheduler, grid_engine, inventory::Inventory};
use crate::settings::Settings;
use crate::sys::process::{self, Liveness, ProcessId};
use crate::sys::{self, child::ChildError, mark};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

/// By default this comes to five minutes. A backup controller takes over after two.
const QUERIES_UNTIL_LATE: u32 = 30;
/// What scontrol says when it gives up on the controller sooner than `query_timeout`.
const SILENCE: [&str; 2] = ["Unable to contact slurm controller", "Socket timed out"];

/// Slurm's TaskProlog. Returns its exit code.
pub fn task_hook(invocation: &Invocation, scheduler: &dyn Scheduler) -> u8 {
    crate::hook::leave_the_owners_surroundings(scheduler.exit_code(Fault::Passing));
    let refuse = |settings: &Settings, error: JobError| {
        scheduler.refuse(settings, &error);
        scheduler.exit_code(error.fault())
    };
    match invocation.overrides.load_for_hook(invocation.privilege, scheduler.node_name()) {
        Err(error) => refuse(&Settings::default(), error.into()),
        Ok(settings) => {
            let delivered =
                grant(&settings, scheduler).and_then(|it| it.map_or(Ok(()), |it| scheduler.deliver(&it)));
            delivered.map_or_else(|error| refuse(&settings, error), |()| 0)
        }
    }
}

/// Grid Engine's `starter_method`.
pub fn starter(invocation: &Invocation, words: &[OsString]) -> Result<u8, CommandError> {
    let shepherd = process::ancestors().find(|process| process.is_daemon(SHEPHERD));
    let find =
        |shepherd| GridEngine::find(shepherd, Role::TaskHook, invocation.privilege, ProcessId::current());
    let scheduler = find(shepherd).or_else(|| find(None)).ok_or(JobError::Unidentified)?;
    let settings = invocation.overrides.load_for_hook(invocation.privilege, None);
    let folder = scheduler.folder.as_ref();
    match settings.map_err(JobError::from).and_then(|settings| {
        let variables = grant(&settings, &scheduler)?;
        variables.map(|it| check_confined(&settings, &scheduler.job()).map(|()| it)).transpose()
    }) {
        Ok(variables) => {
            let variables = variables.unwrap_or_default();
            mark::set(0, variables::get(&variables, HOLD));
            Err(run::exec(grid_engine::starter::command(&words[0], &words[1..], folder).envs(variables)))
        }
        // A job's own 99 and 100 mean what a prolog's do. A task's would reach only its caller.
        Err(error)
            if error.fault() != Fault::Node(Lack::SetUp) && folder.is_some_and(|it| !it.is_parallel_task) =>
        {
            crate::text::say(&error);
            Ok(scheduler.exit_code(error.fault()))
        }
        Err(error) => Err(error.into()),
    }
}

/// Only root can confine, and without `gpulock-shepherd` nothing of root's runs for a parallel job's tasks.
fn check_confined(settings: &Settings, run: &JobRun) -> Result<(), JobError> {
    let is_confined = |job: &Job| job.until == run.until && !job.cgroups.is_empty();
    if !settings.confine
        || Pool::Jobs.scan(settings)?.holds.iter().filter_map(|it| it.record.job()).any(is_confined)
    {
        return Ok(());
    }
    Err(JobError::Unconfinable(format!(
        "no hook of root's ran for it; set `shepherd_cmd {}-shepherd`",
        sys::own_program()
    )))
}

/// The variables for this task. `None` when a hook finds itself on a node without GPUs, or only observes.
pub fn grant(settings: &Settings, scheduler: &dyn Scheduler) -> Result<Option<Variables>, JobError> {
    let Some(recorded) = recall_or_take(settings, scheduler)? else { return Ok(None) };
    let (true_run, recorded): (Variables, _) = recorded.into_iter().partition(|(name, _)| name == TRUE_RUN);
    let run = scheduler.job();
    let of_step = slurm_step::own_variables(settings, &run, recorded)?;
    Ok(Some([slurm_task::own_variables(settings, run.role, of_step)?, true_run].concat()))
}

fn is_slurms_task_hook(run: &JobRun) -> bool {
    run.id.scheduler == SchedulerName::Slurm && run.role == Role::TaskHook
}

fn is_slurm_step(run: &JobRun) -> bool {
    run.id.scheduler == SchedulerName::Slurm && slurm_step::is_in_srun(run)
}

/// Only Slurm's controller can requeue a job, so while it is silent a task has to wait where it is.
fn ask(settings: &Settings, scheduler: &dyn Scheduler) -> Result<BookedJob, JobError> {
    let run = scheduler.job();
    if !is_slurms_task_hook(&run) {
        return scheduler.ask(settings);
    }
    let (start, is_script) = (Instant::now(), !is_slurm_step(&run));
    let is_late = || start.elapsed() > settings.query_timeout * QUERIES_UNTIL_LATE;
    let is_worth_retrying = |complaint: &str| {
        SILENCE.iter().any(|it| complaint.contains(it))
            || (is_script && !is_late() && !complaint.contains(UNKNOWN_JOB))
    };
    let booked = loop {
        match scheduler.ask(settings) {
            Err(JobError::Query(ChildError::TimedOut { .. })) => {}
            Err(JobError::Query(ChildError::Failed { complaint, .. })) if is_worth_retrying(&complaint) => {
                std::thread::sleep(settings.query_timeout / 10);
            }
            answer => break answer?,
        }
    };
    // The wait counts towards the job's time limit, and a requeue gives all of that back.
    if is_script && is_late() {
        let waited = crate::text::age(start.elapsed().as_secs());
        let error = JobError::Recorded(format!("the job has waited {waited} for the controller to answer"));
        if scheduler.refuse(settings, &error) {
            return Err(error);
        }
    }
    Ok(booked)
}

/// Waits until no other task of the job is asking. Under Slurm, that takes as long as the controller is silent.
fn wait_for_turn(settings: &Settings, run: &JobRun) -> Result<Asking, PoolError> {
    loop {
        match Asking::wait(settings, Side::Users, run.id) {
            Err(PoolError::File(error))
                if error.kind() == ErrorKind::TimedOut && is_slurms_task_hook(run) => {}
            turn => return turn,
        }
    }
}

fn recall_or_take(settings: &Settings, scheduler: &dyn Scheduler) -> Result<Option<Variables>, JobError> {
    let run = scheduler.job();
    if let Some(variables) = recall(settings, &run)? {
        return Ok(Some(variables));
    }
    if run.role != Role::Script && settings.observe {
        return Ok(None);
    }
    let inventory = Inventory::start(settings, Side::Users)?;
    if run.role != Role::Script && inventory.has_no_gpus() {
        return Ok(None);
    }
    // A step cannot go back to the queue, so the query gets to say whether the settings matter to it.
    if !is_slurm_step(&run) {
        JobError::check_settings(settings)?;
    }
    let _one_task_at_a_time = wait_for_turn(settings, &run)?;
    // The tasks of a step are all to fail for one reason. A script may try again.
    let leave_reason = |job: &Job, error: &JobError| {
        if run.role == Role::TaskHook && !matches!(error, JobError::Recorded(_)) {
            let _ = booked::leave_refusal(settings, Side::Users, job, error.to_string());
        }
    };
    if let Some(variables) = recall_or_renew(settings, &run)? {
        return Ok(Some(variables));
    }
    let unasked = Job {
        id: run.id,
        run: run.run,
        owner: sys::uid(),
        user: String::new(),
        name: String::new(),
        until: run.until,
        scope: None,
        cgroups: Vec::new(),
        labels: Default::default(),
        booked: Default::default(),
    };
    let booked = ask(settings, scheduler).inspect_err(|error| leave_reason(&unasked, error))?;
    let take = || {
        // The environment can be wrong about how often the job was requeued.
        if booked.job.run != run.run
            && let Some(variables) = recall_or_renew(settings, &JobRun { run: booked.job.run, ..run })?
        {
            return Ok(variables);
        }
        if booked.job.run > 0 {
            let is_earlier = |hold: &Hold| {
                hold.writer() == sys::uid()
                    && hold
                        .record
                        .job()
                        .is_some_and(|job| booked.supersedes(settings, &hold.record.node, job))
            };
            Writable::open(Side::Users, settings)?.lock()?.release(is_earlier, &mut Vec::new())?;
        }
        // The driver refuses a step that has none of the GPUs that Slurm picked for its job.
        let is_shut_out = booked.style.keeps_list && !may_open_any_gpu(&settings.device_folder);
        let node = inventory.finish(booked.booked_nothing() || is_shut_out)?;
        let (request, new) = scheduler.plan(settings, &booked, &node, Side::Users)?;
        Ok(take(settings, node, &request, &new, settings.job_wait)?)
    };
    take().inspect_err(|error| leave_reason(&booked.job, error)).map(Some)
}

/// What this run of the job has already been told on this node: by root's prolog, or in this same step.
pub fn recall(settings: &Settings, run: &JobRun) -> Result<Option<Variables>, JobError> {
    let mut scan = Pool::Jobs.scan(settings)?;
    // Prolog runs once. Where it refused a job that lives on, each step tries again, as the cause may be gone.
    // Not while a GPU is broken, since a task takes those that Slurm picked in whatever state they are.
    let is_sound = |node: Node| node.devices.iter().all(|device| device.fault.is_none());
    let tries_again =
        || is_slurm_step(run) && device_source(settings, Side::Users).load().is_ok_and(is_sound);
    scan.refusals.retain(|it| it.job.id == run.id && !tries_again());
    if let Some(mut variables) = run.earlier_answer(settings, &scan, |_| true)? {
        // Slurm's root prolog does not see the job's environment.
        variables
            .retain(|(name, _)| name != variables::APPTAINER_FILE || !apptainer::caller_has_own_env_file());
        return Ok(Some(variables));
    }
    let mut scan = Pool::Users.scan(settings)?;
    scan.holds.retain(|hold| hold.record.job().is_some_and(|job| job.until == run.until));
    scan.refusals.retain(|_| run.role == Role::TaskHook);
    run.earlier_answer(settings, &scan, |_| true)
}

/// Also takes up the hold of another step. One that has lapsed is renewed only if its devices are still free.
fn recall_or_renew(settings: &Settings, run: &JobRun) -> Result<Option<Variables>, JobError> {
    if let Some(variables) = recall(settings, run)? {
        return Ok(Some(variables));
    }
    let scan = Pool::Users.scan(settings)?;
    let own = scan
        .dead
        .into_iter()
        .chain(scan.holds)
        .filter(|hold| hold.is_of_this_boot && run.has(settings, hold))
        // A record inside another may have only the GPUs that one task could open.
        .filter(|hold| hold.record.inside.is_empty());
    let Some(Hold { record, liveness, .. }) =
        own.max_by_key(|it| (it.liveness != Liveness::Dead, it.record.since))
    else {
        return Ok(None);
    };
    let uuids = record.devices.iter().map(|device| device.uuid.clone()).collect();
    let request = Request { is_settled: liveness != Liveness::Dead, ..Request::settled(uuids, record.share) };
    let node = if request.is_for_nothing() {
        Node::default()
    } else {
        device_source(settings, Side::Users).load()?
    };
    let Record { id, holder: Holder::Job(job), .. } = record.clone() else { return Ok(None) };
    let holder = Holder::Job(Box::new(Job { until: run.until, ..*job }));
    let new = NewHold { id, renews: Some(record), ..NewHold::new(Side::Users, holder, Style::default()) };
    Ok(take(settings, node, &request, &new, Duration::ZERO).ok())
}

fn take(
    settings: &Settings,
    node: Node,
    request: &Request,
    new: &NewHold,
    patience: Duration,
) -> Result<Variables, AcquireError> {
    let hold = booked::take(settings, node, request, new, patience, &mut Vec::new())?;
    recorder::record(settings, &hold);
    Ok(hold.record.variables)
}
