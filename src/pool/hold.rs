//! What a pool has in it: holds, and the refusals of jobs.

use super::{Pool, format::LIFELINE};
use crate::model::record::{Holder, Job, Record, Until};
use crate::sys::process::{self, Liveness, Process};
use crate::sys::{self, dir::Dir, lifeline::Lifeline, users};
use std::rc::Rc;
use std::time::SystemTime;

/// A record, with what the kernel says of it.
#[derive(Clone, Debug)]
pub struct Hold {
    pub record: Record,
    pub liveness: Liveness,
    /// Until then it keeps others out, but may yet be withdrawn.
    pub is_confirmed: bool,
    pub is_of_this_boot: bool,
    /// Of a record that was just removed from the jobs' pool: another task's record carries the hold on.
    pub is_carried_on: bool,
    pub(super) locks: Locks,
}

/// A job's hold in the jobs' pool. Logs, device files and job maps follow only these, which no user can write.
pub struct JobHold {
    pub job: Job,
    pub record: Record,
    _only_from_the_jobs_pool: (),
}

/// Why a job got nothing, kept for its tasks to report.
pub struct Refusal {
    pub job: Job,
    pub node: String,
    pub reason: String,
    pub(super) locks: Locks,
}

/// The directories that one record is in.
#[derive(Clone, Debug)]
pub(super) struct Locks {
    pub pool: Pool,
    pub folder: Rc<Dir>,
    pub names: Vec<String>,
    /// The owner of the record's file, if that was opened.
    pub writer: Option<u32>,
}

impl Locks {
    fn writer(&self) -> u32 {
        const NOBODY: u32 = u32::MAX;
        self.writer.unwrap_or_else(|| self.folder.inspect(&self.names[0]).map_or(NOBODY, |it| it.st_uid))
    }

    fn is_trusted(&self) -> bool {
        [0, sys::uid()].contains(&self.writer())
    }
}

impl Refusal {
    pub fn is_trusted(&self) -> bool {
        self.locks.is_trusted()
    }
}

impl Hold {
    pub(super) fn confirmed(record: Record, liveness: Liveness, locks: Locks) -> Hold {
        Hold { record, liveness, is_confirmed: true, is_of_this_boot: true, is_carried_on: false, locks }
    }

    pub fn pool(&self) -> Pool {
        self.locks.pool
    }

    pub fn writer(&self) -> u32 {
        self.locks.writer()
    }

    /// Whether its record was not read. Then it has only its pid, one device and its share.
    pub fn is_known_by_name(&self) -> bool {
        self.locks.writer.is_none()
    }

    /// Anybody can copy an id into a record, so this is what tells holds apart.
    pub fn identity(&self) -> (bool, u32, &str) {
        (self.pool() == Pool::Jobs, self.writer(), &self.record.id)
    }

    /// Whether its variables may be handed to this process's work.
    pub fn is_trusted(&self) -> bool {
        self.locks.is_trusted()
    }

    /// Opens the lifeline for writing, unless somebody has it already.
    pub fn take_lifeline(&self) -> Option<Lifeline> {
        let lock = self.locks.folder.open_dir(self.locks.names.first()?).ok();
        Lifeline::open(&lock.filter(|lock| !Lifeline::is_held_at(lock, LIFELINE))?, LIFELINE).ok()
    }

    pub fn was_taken_after(&self, moment: SystemTime) -> bool {
        let lock = self.locks.folder.open_dir(&self.locks.names[0]).and_then(|lock| lock.metadata());
        lock.is_ok_and(|lock| lock.modified().is_ok_and(|made| made > moment))
    }

    fn vouched_job(&self) -> Option<&Job> {
        self.record.job().filter(|_| self.pool() == Pool::Jobs)
    }

    pub fn as_job_hold(&self) -> Option<JobHold> {
        Some(JobHold {
            job: self.vouched_job()?.clone(),
            record: self.record.clone(),
            _only_from_the_jobs_pool: (),
        })
    }

    /// Whose work it is. Only root's word counts for somebody else.
    pub fn owner(&self) -> u32 {
        self.vouched_job().map_or(self.writer(), |job| job.owner)
    }

    /// Gives no pid for a command that has ended, and whose child keeps the hold.
    pub fn holder_in_words(&self) -> String {
        match &self.record.holder {
            Holder::Command { process, program, .. } if process.liveness() == Liveness::Dead => {
                format!("child of {program}")
            }
            holder => holder.to_string(),
        }
    }

    pub fn user(&self) -> String {
        self.vouched_job().map_or_else(|| users::name(self.writer()), user_of)
    }
}

pub fn user_of(job: &Job) -> String {
    if job.user.is_empty() { users::name(job.owner) } else { job.user.clone() }
}

/// Whether `holder`, of this boot, still lives. Dead needs proof, because the devices then move on.
pub(super) fn liveness(holder: &Holder, pool: Pool, lifeline_is_held: impl Fn() -> bool) -> Liveness {
    match holder {
        Holder::Command { process, ends_with_process: true, .. } if process.liveness() == Liveness::Dead => {
            Liveness::Dead
        }
        Holder::Command { .. } if lifeline_is_held() => Liveness::Live,
        Holder::Command { process, .. } => match process.liveness() {
            // Sandboxes cannot see each other's processes, so between them the lifeline has to decide.
            Liveness::Unknown if !process.is_in_our_namespace() => Liveness::Dead,
            seen => seen,
        },
        Holder::Shell { process, .. } => process.liveness(),
        Holder::Job(job) => match job.until {
            Until::SupervisorEnds { process, .. } => match process.liveness() {
                // Root's watcher has the lifeline until it has cleaned up after the job.
                Liveness::Dead if pool == Pool::Jobs && lifeline_is_held() => Liveness::Live,
                Liveness::Dead if can_leave_orphans(holder) => {
                    process::liveness_of_any(|it| is_orphan_of(it, holder))
                }
                seen => seen,
            },
            Until::CallerEnds { process } => process.liveness(),
            Until::Epilog if pool == Pool::Jobs => Liveness::Unknown,
            // No epilog would ever end it there.
            Until::Epilog => Liveness::Dead,
        },
        Holder::Newer | Holder::Unread => Liveness::Unknown,
    }
}

/// Whether `holder` is a job whose processes can be recognised without its supervisor.
pub(super) fn can_leave_orphans(holder: &Holder) -> bool {
    matches!(holder, Holder::Job(job) if job.cgroup_names().next().is_some()) || holder.group().is_some()
}

/// Whether a job left `process` behind when its supervisor was killed. Groups and scopes are reused, but an
/// orphan is adopted by a process older than its supervisor, and a later job runs under a younger one.
pub(super) fn is_orphan_of(process: &Process, holder: &Holder) -> bool {
    let (Holder::Job(job), Some(supervisor)) = (holder, holder.process()) else { return false };
    process.started >= supervisor.started
        && (holder.group().is_some_and(|group| process.groups().contains(&group))
            || job.cgroup_names().any(|name| process.is_in_cgroup(name)))
        && Process::of(process.parent).is_none_or(|parent| parent.started <= supervisor.started)
}
