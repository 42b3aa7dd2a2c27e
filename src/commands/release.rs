//! `gpulock release`: who may end which hold.

use super::error::CommandError;
use super::{Invocation, JobName, cancel};
use crate::hook::{self, journal::Ending};
use crate::model::record::{Holder, Job, Until};
use crate::pool::store::{Store, Writable};
use crate::pool::{self, Pool, Side, error::PoolError, heir, hold::Hold};
use crate::scheduler::slurm::step::Step;
use crate::settings::Settings;
use crate::sys::{self, privilege::Privilege, process::Liveness};
use crate::text::say;

pub enum Selection {
    Ids(Vec<String>),
    Job(JobName),
    All,
}

impl Selection {
    fn names_job(&self, job: &Job) -> bool {
        match self {
            Selection::Job(name) => name.names(job),
            Selection::Ids(_) => false,
            Selection::All => true,
        }
    }

    fn among<'a>(&self, holds: &'a [Hold], privilege: Privilege) -> Result<Vec<&'a Hold>, CommandError> {
        let such_that = |test: &dyn Fn(&Hold) -> bool| Vec::from_iter(holds.iter().filter(|hold| test(hold)));
        let some = |found: Vec<&'a Hold>, name: String| {
            if found.is_empty() { Err(CommandError::NoSuchHold(name)) } else { Ok(found) }
        };
        // A user can copy a job's id into a record. Ending that record must not end the job's hold.
        let with_id = |id: &String| {
            let in_pool = |pool| such_that(&|hold| hold.record.id == *id && hold.pool() == pool);
            some(
                Some(in_pool(Pool::Users)).filter(|it| !it.is_empty()).unwrap_or_else(|| in_pool(Pool::Jobs)),
                id.clone(),
            )
        };
        match self {
            Selection::Ids(ids) => Ok(ids.iter().map(with_id).collect::<Result<Vec<_>, _>>()?.concat()),
            Selection::Job(name) => some(
                such_that(&|hold| hold.record.job().is_some_and(|job| self.names_job(job))),
                format!("job {}", name.text),
            ),
            Selection::All => Ok(such_that(&|hold| may_end(hold, privilege))),
        }
    }
}

pub fn may_end(hold: &Hold, privilege: Privilege) -> bool {
    privilege.is_root() || (hold.pool() == Pool::Users && hold.writer() == sys::uid())
}

/// Ends the holds in the users' pool that `chosen` picks, and returns them.
pub fn from_users_pool(settings: &Settings, chosen: impl Fn(&Hold) -> bool) -> Result<Vec<Hold>, PoolError> {
    let mut released = Vec::new();
    if Store::open(Pool::Users, settings)?.is_some() {
        Writable::open(Side::Users, settings)?.lock()?.release(chosen, &mut released)?;
    }
    Ok(released)
}

/// Never `--force`, which leaves the work on GPUs that then go to somebody else.
fn how_to_stop(hold: &Hold) -> String {
    match (&hold.record.holder, heir::survivor(hold).pid()) {
        (Holder::Command { .. }, Some(pid)) => format!("to stop it, run: gpulock cancel --running {pid}"),
        (Holder::Shell { .. }, _) => "end that shell, or evaluate `gpulock epilog` in it".into(),
        (Holder::Job(_), _) => "end the job through its scheduler".into(),
        _ => "stop it where it runs".into(),
    }
}

pub fn run(invocation: &Invocation, selection: &Selection, force: bool) -> Result<u8, CommandError> {
    let (settings, privilege) = (invocation.settings()?, invocation.privilege);
    let holds = pool::all_holds(&settings)?;
    let running = Step::running_jobs();
    let has_a_step = |job: &Job| job.until == Until::Epilog && running.contains(&job.id.number);
    let named = selection.among(&holds, privilege)?;
    if matches!(selection, Selection::All) && force && cancel::own_waiters(&settings)? > 0 {
        return Err(CommandError::Usage(
            "this would stop nothing, and start your waiting requests on GPUs that are in use; \
             to stop your work, run: gpulock cancel --all --running",
        ));
    }
    let mut kept = Vec::new();
    for hold in &named {
        let is_alive = hold.liveness == Liveness::Live || hold.record.job().is_some_and(has_a_step);
        let why = match hold.pool() {
            Pool::Jobs if !may_end(hold, privilege) => "only root can release it".into(),
            Pool::Users if !may_end(hold, privilege) => "only they or root can release it".into(),
            _ if is_alive && !force => format!("it is alive; {}", how_to_stop(hold)),
            _ => continue,
        };
        say(format_args!("{} is held by {}'s {}: {why}", hold.record.id, hold.user(), heir::describe(hold)));
        kept.push(hold.identity());
    }
    let is_chosen = |hold: &Hold| {
        !kept.contains(&hold.identity()) && named.iter().any(|it| it.identity() == hold.identity())
    };
    let mut released = from_users_pool(&settings, is_chosen)?;
    if let Some(root) = privilege.root() {
        let is_spent = |_: &str, job: &Job| selection.names_job(job) && !has_a_step(job);
        released.extend(hook::release::holds(root, &settings, Ending::Released, is_chosen, is_spent)?);
    }
    for hold in released {
        let caveat = match hold.liveness {
            Liveness::Live => ", which is not stopped by this",
            _ => "",
        };
        say(format_args!(
            "released {}, held by {}'s {}{caveat}",
            hold.record.id,
            hold.user(),
            hold.record.holder
        ));
    }
    Ok(u8::from(!kept.is_empty()))
}
