//! How a refused job goes back to the queue: ever more slowly, with the reason, and as one that has not run.

use super::folder::JobFolder;
use crate::pool::{Side, error::PoolError, store::Writable};
use crate::settings::Settings;
use crate::sys::{self, dir, dir::Dir, privilege::Root};
use crate::text::printable;
use std::time::Duration;

/// In the jobs' pool. It has a file for each job that was refused lately, with a byte for each time.
const REFUSED: &str = ".refused";
const FORGOTTEN_AFTER_SECONDS: u64 = 600;
/// The shepherd kills a prolog after 120 seconds, and that puts the queue in error.
const LONGEST_STAY: Duration = Duration::from_secs(60);

/// In the job's folder, from the prolog to the epilog.
const REASON: &str = "gpulock_refusal";
/// execd has room for 10,000 bytes.
pub const LONGEST_REASON: usize = 1000;
/// The shepherd's codes for "rescheduling" and for "failed before the job", from `execution_states.h`.
const TO_BE_RESTARTED: &str = "25\n";
const NEVER_STARTED: &str = " 1\n";

/// How long a job that was refused before stays in its prolog. It doubles each time.
pub fn least_stay(settings: &Settings, job: u64) -> Duration {
    let times = settings.job_pool.join(REFUSED).join(job.to_string()).metadata().map_or(0, |it| it.len());
    let doubled = settings.job_wait.max(Duration::from_secs(1)).saturating_mul(1 << times.min(6));
    if times == 0 { Duration::ZERO } else { doubled.min(LONGEST_STAY) }
}

pub fn count(root: Root, settings: &Settings, job: u64) -> Result<(), PoolError> {
    let refused =
        Dir::ensure(&Writable::open(Side::Jobs(root), settings)?.0.dir.path().join(REFUSED), 0o755)?;
    refused.each_name(|name| {
        let age = refused.inspect(name).map_or(0, |it| sys::unix_time().saturating_sub(it.st_mtime as u64));
        let _ = (age > FORGOTTEN_AFTER_SECONDS).then(|| refused.remove(name));
        true
    })?;
    let earlier = refused.read(&job.to_string(), 1 << 20).map(|it| it.0).unwrap_or_default();
    Ok(refused.replace(&job.to_string(), &[&earlier[..], b"."].concat(), 0o644)?)
}

pub fn leave_reason(folder: &JobFolder, reason: &str) -> dir::Result<()> {
    folder.append(REASON, printable(reason).chars().take(LONGEST_REASON).collect::<String>().as_bytes())
}

/// For the epilog, when the shepherd has written down that the prolog failed and execd has yet to read it.
///
/// After exit 99, qmaster drops the shepherd's message, moves the job to the end of the queue, and gives its
/// first run `RESTARTED=1`. For a job that failed before it started, it shows the message and does neither.
pub fn report_to_execd(folder: &JobFolder) -> dir::Result<()> {
    let Some(reason) = folder.read(REASON).filter(|_| !folder.has_started()) else { return Ok(()) };
    let Some(status) = folder.read("exit_status").filter(|it| !it.is_empty()) else { return Ok(()) };
    folder.overwrite("error", &format!("{reason}\n{}", folder.read("error").unwrap_or_default()))?;
    if status.starts_with(TO_BE_RESTARTED) { folder.overwrite("exit_status", NEVER_STARTED) } else { Ok(()) }
}

/// qrsh shows nothing of a prolog, and its job cannot be queued again. So the job is started, with a command
/// in place of its own that prints the reason and fails.
pub fn replace_qrsh_command(folder: &JobFolder, reason: &str) -> dir::Result<()> {
    let variables = format!("GPULOCK_REFUSAL={}\nQRSH_WRAPPER=/bin/sh\n", printable(reason));
    // qrsh_starter splits the words at the byte 255.
    let command = b"QRSH_COMMAND=-c\xffprintf %s \"$GPULOCK_REFUSAL\" >&2; echo >&2; exit 1\n";
    folder.append("environment", &[variables.as_bytes(), command].concat())
}
