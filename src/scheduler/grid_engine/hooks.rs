//! The queue's prolog and epilog. Their exit codes steer qmaster.

use super::Job;
use crate::commands::shell::dialect::{Dialect, Script};
use crate::hook::journal;
use crate::host::Host;
use crate::model::variables::{self};
use crate::pool::{Hold, Side};
use crate::scheduler::{Asker, JobError, Verdict, grant};
use crate::sys;
use crate::text::say;

pub const REQUEUE: u8 = 99;
const HOLD_IN_ERROR: u8 = 100;
const QUEUE_IN_ERROR: u8 = 1;

pub fn exit_code(error: &JobError) -> u8 {
    match error.verdict() {
        Verdict::Retry => REQUEUE,
        Verdict::Hopeless => HOLD_IN_ERROR,
        Verdict::Broken => QUEUE_IN_ERROR,
    }
}

pub fn prolog(host: &Host, job: &Job) -> Result<(), JobError> {
    if !sys::is_root() {
        if host.devices(Side::Users).load().is_ok_and(|node| node.devices.is_empty()) {
            return Ok(());
        }
        return Err(JobError::NotRoot(sys::own_program()));
    }
    let deliver = || match (grant(host, job)?, &job.folder) {
        (Some(variables), Some(folder)) => {
            variables::caveat(&variables).inspect(|caveat| say(caveat));

            Ok(folder.deliver(&Script::new(Dialect::Spool).set_all(&variables).text)?)
        }
        _ => Ok(()),
    };
    deliver().inspect_err(|error| journal::refused(&host.settings, job.identity().id, error))
}

/// By shepherd and not by job id alone: a rescheduled job's next run may already have begun.
pub fn epilog(host: &Host, job: &Job) -> Result<(), JobError> {
    let life = job.identity().life;
    let is_this_run = |hold: &Hold| hold.record.job().is_some_and(|job| job.life == life);
    if sys::is_root() {
        crate::hook::release(host, Side::Jobs, journal::Ending::Epilog, is_this_run)?;
    }
    Ok(())
}
