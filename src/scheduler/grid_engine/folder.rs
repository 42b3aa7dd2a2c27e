//! A job's folder under the exec host's `active_jobs`, which only the scheduler can write.

use super::qmaster::is_same_host;
use crate::model::record::{JobId, SchedulerName};
use crate::sys::dir::{self, FileError};
use crate::sys::process::{Process, read};
use nix::unistd::{Uid, setfsuid};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

pub struct Folder {
    /// The shepherd's own: `JOB.TASK`, or a folder in that for a task of a parallel job.
    path: PathBuf,
    pub id: JobId,
    pub is_parallel_task: bool,
    config: String,
}

/// The slots that a job has on this host.
pub struct Slots {
    pub host: String,
    pub is_master: bool,
    pub by_queue: Vec<(String, u32)>,
}

impl Folder {
    /// Where the shepherd works, which only root can see.
    pub fn of(shepherd: &Process) -> Option<Folder> {
        Folder::at(std::fs::read_link(format!("/proc/{}/cwd", shepherd.pid)).ok()?)
    }

    pub fn from_environment() -> Option<Folder> {
        Folder::at(std::env::var_os("SGE_JOB_SPOOL_DIR")?.into())
    }

    fn at(path: PathBuf) -> Option<Folder> {
        let job_folder =
            path.ancestors().take(2).find(|it| it.parent().is_some_and(|up| up.ends_with("active_jobs")))?;
        let (job, task) = job_folder.file_name()?.to_str()?.split_once('.')?;
        let id = JobId {
            scheduler: SchedulerName::Sge,
            number: job.parse().ok()?,
            task: Some(task.parse().ok()?),
        };
        let config = read(path.join("config")).unwrap_or_default();
        let mut folder = Folder { is_parallel_task: job_folder != path, path, id, config };
        // A job that is no array has the folder of a first task.
        folder.id.task.take_if(|task| *task == 1 && value(&folder.config, "ja_task_id") == Some("0"));
        Some(folder)
    }

    /// The owner can forge this, since a newline in a path or an argument adds lines to `config`.
    pub fn config(&self, key: &str) -> Option<&str> {
        value(&self.config, key)
    }

    /// The additional group that every process of the job is given. Under systemd there may be none.
    pub fn group(&self) -> Option<u32> {
        // The owner's text begins with the paths of the standard streams. No line before those can be forged.
        let is_before_paths = |line: &&str| !line.starts_with("fs_std") && !line.starts_with("std");
        let mut trusted = self.config.lines().take_while(is_before_paths);
        trusted.find_map(|line| line.strip_prefix("add_grp_id="))?.parse().ok().filter(|&group| group != 0)
    }

    pub fn has_started(&self) -> bool {
        self.path.join("addgrpid").exists()
    }

    pub fn slots(&self) -> dir::Result<Slots> {
        let job_folder =
            if self.is_parallel_task { self.path.parent().unwrap_or(&self.path) } else { &self.path };
        let path = job_folder.join("pe_hostfile");
        let host = self.config("host").filter(|_| self.is_parallel_task);
        let listed = read(&path)
            .and_then(|hosts| Slots::parse(&hosts, host).ok_or(std::io::ErrorKind::InvalidData.into()));
        // Only the master host has the list.
        let own = || {
            let by_queue = vec![(self.config("queue")?.to_owned(), self.config("host_slots")?.parse().ok()?)];
            Some(Slots { host: host?.to_owned(), is_master: false, by_queue })
        };
        listed.or_else(|error| own().ok_or(error)).map_err(FileError::at("read", &path))
    }

    /// Adds to the environment that the job starts with. Later lines beat the owner's.
    pub fn deliver(&self, lines: &str) -> dir::Result<()> {
        let path = self.path.join("environment");
        let append = || {
            let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
            std::fs::File::options().append(true).custom_flags(flags).open(&path)?.write_all(lines.as_bytes())
        };
        // As the folder's owner, since root is squashed where the spool is on NFS.
        let owner = self.path.metadata().map_err(FileError::at("inspect", &self.path))?.uid();
        let root = setfsuid(Uid::from_raw(owner));
        let appended = append();
        setfsuid(root);
        appended.map_err(FileError::at("append to", &path))
    }
}

impl Slots {
    /// Reads lines of `HOST SLOTS QUEUE@HOST ...`. The first is the master's, and `host` defaults to it.
    pub fn parse(hostfile: &str, host: Option<&str>) -> Option<Slots> {
        let master = hostfile.split_whitespace().next()?;
        let host = host.unwrap_or(master);
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            words.next().filter(|name| is_same_host(name, host))?;
            let slots = words.next()?.parse().ok()?;
            Some((words.next()?.split('@').next()?.to_owned(), slots))
        };
        let by_queue: Vec<_> = hostfile.lines().filter_map(entry).collect();
        (!by_queue.is_empty()).then(|| Slots {
            host: host.to_owned(),
            is_master: is_same_host(host, master),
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

fn value<'a>(config: &'a str, key: &str) -> Option<&'a str> {
    config.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
}
