//! A job's folder under the exec host's `active_jobs`, which only the scheduler can write.

use super::qmaster::is_same_host;
use crate::model::record::{JobId, SchedulerName};
use crate::sys::dir::{self, FileError};
use crate::sys::process::{Process, read};
use nix::unistd::{Uid, setfsuid};
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

const LONGEST_UNIT_NAME: usize = 255;

pub struct JobFolder {
    /// The shepherd's own: `JOB.TASK`, or a folder in that for a task of a parallel job.
    pub(super) path: PathBuf,
    pub id: JobId,
    pub is_parallel_task: bool,
    config: Result<String, std::io::ErrorKind>,
}

/// The slots that a job has on this host.
pub struct HostSlots {
    pub host: String,
    pub is_master: bool,
    /// Whether the job has slots on other hosts too.
    pub has_others: bool,
    pub by_queue: Vec<(String, u32)>,
}

impl JobFolder {
    /// Where the shepherd works, which only root can see.
    pub fn of(shepherd: &Process) -> Option<JobFolder> {
        JobFolder::at(std::fs::read_link(format!("/proc/{}/cwd", shepherd.pid)).ok()?)
    }

    pub fn from_environment() -> Option<JobFolder> {
        JobFolder::at(std::env::var_os("SGE_JOB_SPOOL_DIR")?.into())
    }

    fn at(path: PathBuf) -> Option<JobFolder> {
        let job_folder =
            path.ancestors().take(2).find(|it| it.parent().is_some_and(|up| up.ends_with("active_jobs")))?;
        let (job, task) = job_folder.file_name()?.to_str()?.split_once('.')?;
        let id = JobId {
            scheduler: SchedulerName::Sge,
            number: job.parse().ok()?,
            task: Some(task.parse().ok()?),
        };
        let config = read(path.join("config")).map_err(|error| error.kind());
        let mut folder = JobFolder { is_parallel_task: job_folder != path, path, id, config };
        // A job that is no array has the folder of a first task.
        if id.task == Some(1) && folder.config("ja_task_id") == Some("0") {
            folder.id.task = None;
        }
        Some(folder)
    }

    /// The owner can forge this, since a newline in a path or an argument adds lines to `config`.
    pub fn config(&self, key: &'static str) -> Option<&str> {
        self.values(key).next()
    }

    /// How often `config` has `key`, anywhere in a line.
    pub fn mentions(&self, key: &str) -> usize {
        self.lines().map(|line| line.matches(key).count()).sum()
    }

    /// The cell's root and name, with which Open Cluster Scheduler begins `config`.
    pub fn cell(&self) -> Option<[&str; 2]> {
        let mut lines = self.lines();
        Some([lines.next()?.strip_prefix("sge_root=")?, lines.next()?.strip_prefix("sge_cell=")?])
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
    }

    fn lines(&self) -> std::str::Lines<'_> {
        self.config.as_deref().unwrap_or_default().lines()
    }

    /// The additional group that every process of the job is given. Under systemd there may be none.
    pub fn group(&self) -> Option<u32> {
        // The owner's text begins with the paths of the standard streams. No line before those can be forged.
        let is_before_paths = |line: &&str| !line.starts_with("fs_std") && !line.starts_with("std");
        let mut trusted = self.lines().take_while(is_before_paths);
        trusted.find_map(|line| line.strip_prefix("add_grp_id="))?.parse().ok().filter(|&group| group != 0)
    }

    /// The systemd scope that the job is moved to after its prolog, if it has no group.
    pub fn scope(&self) -> Option<&str> {
        // A forged name must not tie the hold to other processes, so it has to have the job's number.
        let is_this_jobs = |name: &&str| {
            let has_number = [".", "-"].iter().any(|end| name.contains(&format!(".{}{end}", self.id.number)));
            has_number && name.ends_with(".scope") && name.len() <= LONGEST_UNIT_NAME
        };
        // Of several lines the shepherd takes the last.
        self.values("systemd_scope").filter(is_this_jobs).last().filter(|_| self.group().is_none())
    }

    /// The only device files that the scheduler lets the job open. Empty if it sets no such limit.
    pub fn allowed_devices(&self) -> Vec<&str> {
        // An engine that can use systemd always says whether it does, so a forged line is a second one.
        let list = self.values("devices_allow").last().filter(|_| self.values("enable_systemd").eq(["1"]));
        // An item is `FILE:MODE`, or in earlier releases `FILE=MODE`.
        list.unwrap_or_default().split_terminator(';').filter_map(|it| it.split([':', '=']).next()).collect()
    }

    pub fn has_started(&self) -> bool {
        self.path.join("addgrpid").exists()
    }

    /// Also fails if `config` could not be read: a hold that lacked the job's group could end too early.
    pub fn slots(&self) -> dir::Result<HostSlots> {
        if let Err(kind) = self.config {
            return Err(FileError::at("read", &self.path.join("config"))(std::io::Error::from(kind)));
        }
        let job_folder =
            if self.is_parallel_task { self.path.parent().unwrap_or(&self.path) } else { &self.path };
        let path = job_folder.join("pe_hostfile");
        let host = self.config("host").filter(|_| self.is_parallel_task);
        let listed = read(&path)
            .and_then(|hosts| HostSlots::parse(&hosts, host).ok_or(std::io::ErrorKind::InvalidData.into()));
        // Only the master host has the list.
        let own = || {
            let by_queue = vec![(self.config("queue")?.to_owned(), self.config("host_slots")?.parse().ok()?)];
            Some(HostSlots { host: host?.to_owned(), is_master: false, has_others: true, by_queue })
        };
        listed.or_else(|error| own().ok_or(error)).map_err(FileError::at("read", &path))
    }

    /// Adds to the environment that the job starts with. Later lines beat the owner's.
    pub fn deliver(&self, lines: &str) -> dir::Result<()> {
        self.append("environment", lines.as_bytes())
    }

    pub fn read(&self, name: &str) -> Option<String> {
        read(self.path.join(name)).ok()
    }

    pub fn append(&self, name: &str, bytes: &[u8]) -> dir::Result<()> {
        self.write(name, File::options().append(true).create(true), bytes)
    }

    /// In place, from the start, since the shepherd has the file open.
    pub fn overwrite(&self, name: &str, text: &str) -> dir::Result<()> {
        self.write(name, File::options().write(true), text.as_bytes())
    }

    fn write(&self, name: &str, options: &mut OpenOptions, bytes: &[u8]) -> dir::Result<()> {
        let path = self.path.join(name);
        // As the file's owner, or else the folder's, since root is squashed where the spool is on NFS.
        let metadata = path.symlink_metadata().or_else(|_| self.path.metadata());
        let root = setfsuid(Uid::from_raw(metadata.map_err(FileError::at("inspect", &self.path))?.uid()));
        let file = options.custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(&path);
        let written = file.and_then(|mut file| file.write_all(bytes));
        setfsuid(root);
        written.map_err(FileError::at("write", &path))
    }
}

impl HostSlots {
    /// Reads lines of `HOST SLOTS QUEUE@HOST ...`. The first is the master's, and `host` defaults to it.
    pub fn parse(hostfile: &str, host: Option<&str>) -> Option<HostSlots> {
        let master = hostfile.split_whitespace().next()?;
        let host = host.unwrap_or(master);
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            words.next().filter(|name| is_same_host(name, host))?;
            let slots = words.next()?.parse().ok()?;
            Some((words.next()?.split('@').next()?.to_owned(), slots))
        };
        let by_queue: Vec<_> = hostfile.lines().filter_map(entry).collect();
        (!by_queue.is_empty()).then(|| HostSlots {
            host: host.to_owned(),
            is_master: is_same_host(host, master),
            has_others: by_queue.len() < hostfile.trim().lines().count(),
            by_queue,
        })
    }

    pub fn count(&self, in_queue: impl Fn(&String) -> bool) -> u32 {
        self.by_queue
            .iter()
            .filter(|(queue, _)| in_queue(queue))
            .fold(0, |sum, (_, slots)| sum.saturating_add(*slots))
    }
}
