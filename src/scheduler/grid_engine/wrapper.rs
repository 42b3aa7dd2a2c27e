//! Grid Engine as seen by its `shepherd_cmd`, which stands where the shepherd is about to be.

use super::folder::JobFolder;
use super::job::{GridEngine, JOB_IN_ERROR, REQUEUE, SHEPHERD};
use super::refusal;
use crate::model::fault::Fault;
use crate::scheduler::{Role, Scheduler};
use crate::settings::Settings;
use crate::sys::privilege::{Privilege, Root};
use crate::sys::process::{self, Process};
use crate::sys::{self, dir, start};
use crate::text::printable;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Wrapper {
    pub scheduler: GridEngine,
    folder: JobFolder,
    shepherd: PathBuf,
}

impl Wrapper {
    /// `None` unless execd started this process in a job's folder.
    pub fn of_this_process(root: Root) -> Option<Wrapper> {
        let execd = process::ancestors().find(|process| process.is_daemon("sge_execd"))?.program()?;
        let own = Process::current()?;
        let folder = JobFolder::of(&own)?;
        // An execd that restarts meanwhile looks for a process of this name, with the pid in this file.
        let _ = nix::sys::prctl::set_name(c"sge_shepherd");
        let _ = folder.append("pid", format!("{}\n", own.pid).as_bytes());
        let mut scheduler = GridEngine::under(own, Role::RootHook(root), Privilege::Root(root))?;
        scheduler.programs = execd.parent().map(Path::to_owned);
        Some(Wrapper { scheduler, folder, shepherd: execd.with_file_name(SHEPHERD) })
    }

    pub fn is_parallel_task(&self) -> bool {
        self.folder.is_parallel_task
    }

    /// Returns only if that fails. 8.1.9 leaves out `-bg`, without which a parallel job's tasks fail.
    pub fn become_shepherd(&self) -> std::io::Error {
        let title = format!("{SHEPHERD}-{}", self.folder.id.number);
        start::hand_on(Command::new(&self.shepherd).arg0(title).arg("-bg")).exec()
    }

    /// Leaves what the shepherd and the epilog would, had the prolog failed for that fault.
    pub fn give_up(&self, fault: Fault, reason: impl Display) {
        // The numbers are those of `execution_states.h`.
        let (never_started, application_error, prolog_failed) = ("1\n", "30\n", "8\n");
        let state = match self.scheduler.exit_code(fault) {
            REQUEUE => never_started,
            JOB_IN_ERROR => application_error,
            _ => prolog_failed,
        };
        let reason: String = printable(&reason.to_string()).chars().take(refusal::LONGEST_REASON).collect();
        let _ =
            self.folder.append("error", format!("gpulock on {}: {reason}\n", sys::host_name()).as_bytes());
        let _ = self.folder.append("exit_status", state.as_bytes());
    }

    /// Whether it is `qrsh COMMAND` or a parallel job's task, whose client waits for a shepherd.
    pub fn has_client(&self) -> bool {
        self.folder.config("script_file") == Some("QRSH")
    }

    pub fn have_job_print(&self, reason: impl Display) -> dir::Result<()> {
        refusal::replace_qrsh_command(&self.folder, &format!("gpulock: {reason}"))
    }

    /// For when the prolog has failed. It needs no qmaster, since execd keeps a copy of the job.
    pub fn may_have_booked_gpus(&self, settings: &Settings) -> bool {
        if let Some(&has_booked) = self.scheduler.has_booked.get() {
            return has_booked;
        }
        // The copy's format differs between releases, but each name in it is a string that ends with a zero.
        let names = settings.models.keys().chain([&settings.resource]).map(|name| name.to_lowercase());
        let names = Vec::from_iter(names.chain(["gpu".into()]));
        let is_request = |text: &str| !text.contains(['/', '=']) && names.iter().any(|it| text.contains(it));
        let is_in_slot_queue =
            self.folder.config("queue").is_some_and(|it| settings.slot_queues.contains(&it.into()));
        is_in_slot_queue
            || self.spooled_job().is_none_or(|job| job.to_lowercase().split('\0').any(is_request))
    }

    fn spooled_job(&self) -> Option<String> {
        let spool = self.folder.path.ancestors().find(|it| it.ends_with("active_jobs"))?.parent()?;
        let (number, task) = (format!("{:010}", self.folder.id.number), self.folder.id.task.unwrap_or(1));
        let name = format!("jobs/{}/{}/{}.{task}", &number[..2], &number[2..6], &number[6..]);
        process::read(spool.join(name)).ok()
    }
}
