//! Takes devices for a job. It has had its turn in the scheduler, so it does not queue: it only
//! gives earlier holders some time to leave.

use super::attempt::{Attempt, Outcome};
use super::conditions::Conditions;
use super::survey::Survey;
use super::{AcquireError, NewHold, device_source, shortage};
use crate::device::drain::Drained;
use crate::model::record::{Holder, Job, JobId, Record};
use crate::model::{node::Node, request::Request};
use crate::pool::{Side, error::PoolError, hold::Hold, store::Writable};
use crate::settings::Settings;
use crate::sys::{privilege::Root, wait};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// All of the request or nothing, within `patience`. Holds that are found dead are added to `ended`.
pub fn take(
    settings: &Settings,
    mut node: Node,
    request: &Request,
    new: &NewHold,
    patience: Duration,
    ended: &mut Vec<Hold>,
) -> Result<Hold, AcquireError> {
    let began = Instant::now();
    let mut saw_memory = false;
    loop {
        let drained = Drained::unless_needless(settings, request)?;
        let attempt = Attempt { settings, node: &node, request, new, by_name: None, each_second: &|| {} };
        let decide = |_: &_, holds: &[Hold]| {
            let conditions = Conditions { settings, node: &node, holds, drained: &drained };
            Survey::new(&conditions, request, new, Vec::new())?.choose(|_| true)
        };
        let holds = match attempt.run(ended, decide)? {
            Outcome::Granted(grant) => return Ok(grant.hold),
            Outcome::Declined(holds) => holds,
        };
        let conditions = Conditions { settings, node: &node, holds: &holds, drained: &drained };
        let survey = Survey::new(&conditions, request, new, Vec::new())?;
        let sees_memory = survey.sees_unexplained_memory();
        let source = device_source(settings, new.side);
        if !std::mem::replace(&mut saw_memory, sees_memory) && sees_memory {
            node = source.load_fresh()?;
        } else if began.elapsed() < patience {
            wait::ready(&[], Instant::now() + LOOK_EVERY)?;
            node = if node.simulated || request.is_for_nothing() { node } else { source.load()? };
        } else {
            let obstacles = survey.obstacles(Hold::holder_in_words);
            return Err(shortage(request, began.elapsed(), &obstacles.join("; ")));
        }
    }
}

/// Adds a record to the hold that a running task of `job` has here, if there is one. `as_task` makes its holder.
pub fn join(
    root: Root,
    settings: &Settings,
    job: JobId,
    ended: &mut Vec<Hold>,
    as_task: impl FnOnce(&Job) -> Job,
) -> Result<Option<Record>, PoolError> {
    let store = Writable::open(Side::Jobs(root), settings)?;
    let mut pool = store.lock()?;
    ended.append(&mut pool.scan.dead);
    // What an earlier run of the job has left behind has no supervisor.
    let is_running =
        |hold: &&Hold| hold.is_confirmed && hold.record.holder.process().is_some_and(|it| !it.is_ending());
    let records =
        pool.scan.holds.iter().filter(is_running).filter_map(|it| Some((&it.record, it.record.job()?)));
    let own = records.filter(|(record, it)| it.id == job && record.node == settings.node);
    let Some((record, job)) = own.max_by_key(|(record, _)| record.since) else { return Ok(None) };
    // The devices are the job's already, so there is nothing to decide.
    let record = Record { holder: Holder::Job(Box::new(as_task(job))), ..record.clone() };
    Ok(Some(pool.publish(&record, &pool.scan.holds)?.confirm(record)?.0.record))
}

/// Keeps the reason why `job` got nothing, for its tasks to report.
pub fn leave_refusal(settings: &Settings, side: Side, job: &Job, reason: String) -> Result<(), PoolError> {
    Writable::open(side, settings)?.leave_refusal(job, reason)
}
