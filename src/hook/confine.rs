//! Puts a Grid Engine job in a cgroup that cannot open other GPUs, and takes that apart at the job's end.

use super::closed_devices;
use crate::model::record::{HeldDevice, Until};
use crate::scheduler::{Scheduler, error::JobError};
use crate::settings::Settings;
use crate::sys::cgroup::{self, Hierarchy, OWN_V2};
use crate::sys::dir::{self, FileError};
use crate::sys::privilege::Root;
use crate::sys::process::{Process, ProcessId, read};
use nix::libc::{EAGAIN, EBUSY, EMFILE, ENFILE, ENODEV, ENOENT, ENOMEM, ESRCH};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const NO_CGROUPS: &str = "/sys/fs/cgroup has neither cgroup v2 nor the devices controller of v1";
/// A process that is killed can take seconds to free a large GPU's memory.
const TIME_TO_DIE: Duration = Duration::from_secs(30);

/// The cgroups that one job is to have. Its record and its watcher both know them, so that either can clean up.
pub struct Confinement {
    hierarchy: Hierarchy,
    shepherd: ProcessId,
    pub cgroups: Vec<PathBuf>,
}

impl Confinement {
    /// The cgroups that `enter` and `apply` would make.
    pub fn cgroups_of(settings: &Settings, scheduler: &dyn Scheduler) -> Vec<PathBuf> {
        Confinement::plan(settings, scheduler).ok().flatten().map(|it| it.cgroups).unwrap_or_default()
    }

    /// `None` if the job is not to be confined. Slurm's jobs have no shepherd, and Slurm confines them itself.
    fn plan(settings: &Settings, scheduler: &dyn Scheduler) -> Result<Option<Confinement>, JobError> {
        let job = scheduler.job();
        let (true, Until::SupervisorEnds { process: shepherd, .. }) = (settings.confine, job.until) else {
            return Ok(None);
        };
        let mut hierarchy = Hierarchy::of_this_machine().ok_or(JobError::Unconfinable(NO_CGROUPS.into()))?;
        let name = format!("gpulock-{}-{}", job.id, shepherd.pid);
        // Below the daemon's cgroup, so that its limits still apply.
        let current = hierarchy.cgroup_of(shepherd.pid)?;
        let is_listing = hierarchy == Hierarchy::V1 && !cgroup::allows_by_default(&current)?;
        let mut cgroups = vec![if current.ends_with(&name) { current } else { current.join(&name) }];
        let scope = scheduler.own_cgroup()?;
        match (hierarchy, &scope) {
            // systemd takes over a cgroup that it finds made, and leaves its device program there.
            (Hierarchy::V2(_), _) => cgroups.extend(scope.iter().map(|scope| hierarchy.mount().join(scope))),
            // Under v1, systemd decides which devices cgroup a scope's processes are in, and what it allows.
            // The kernel applies a v2 cgroup's device program as well, and there the job stays with its shepherd.
            // That also serves below a list of allowed devices, where `195:*` cannot be narrowed to one card.
            (Hierarchy::V1, _) if scope.is_some() || is_listing => {
                (hierarchy, cgroups) = (OWN_V2, vec![OWN_V2.mount().join(&name)]);
            }
            // Under v1, systemd moves all that it counts to a unit back to that unit's devices cgroup, as
            // after a reload. So the job leaves the unit in systemd's own tree, which has no limits.
            (Hierarchy::V1, _) => cgroups.extend(cgroup::in_systemds_v1_tree(&name)),
        }
        // systemd does not make this one if it finds the scope made in v2, and does not always remove it.
        cgroups.extend(scope.and_then(cgroup::in_systemds_v1_tree));
        Ok(Some(Confinement { hierarchy, shepherd, cgroups }))
    }

    /// Moves the shepherd to the job's cgroups, if it is to be confined and is not there.
    pub fn enter(
        _: Root,
        settings: &Settings,
        scheduler: &dyn Scheduler,
    ) -> Result<Option<Confinement>, JobError> {
        let Some(planned) = Confinement::plan(settings, scheduler)? else { return Ok(None) };
        if planned.hierarchy == OWN_V2 {
            cgroup::mount_own_v2().map_err(|error| JobError::Unconfinable(error.to_string()))?;
        }
        let pid = planned.shepherd.pid;
        // Out of systemd's reach first.
        for path in planned.cgroups.iter().rev().filter(|path| is_ours(path)) {
            if !cgroup::members(path).contains(&pid) {
                cgroup::make(path).and_then(|()| cgroup::move_into(path, pid)).map_err(blame)?;
            }
        }
        // v1 takes a write for each device, so all cards are closed now, and the job's few are opened later.
        if planned.hierarchy == Hierarchy::V1 {
            planned
                .hierarchy
                .close_devices(&planned.cgroups[0], &closed_devices::nvidia_cards())
                .map_err(blame)?;
        }
        Ok(Some(planned))
    }

    /// From now on, what the shepherd starts can open no GPU but `own`.
    pub fn apply(&self, _: Root, settings: &Settings, own: &[HeldDevice]) -> Result<(), JobError> {
        let mut closed = closed_devices::all_but(own, &settings.device_folder).map_err(blame)?;
        if self.hierarchy == Hierarchy::V1 {
            let cards = closed_devices::nvidia_cards();
            let own_cards = cards.iter().filter(|card| !closed.contains(card));
            cgroup::reopen_in_v1(&self.cgroups[0], own_cards).map_err(blame)?;
            closed.retain(|it| !cards.contains(it));
        }
        for path in &self.cgroups {
            if !is_ours(path) {
                cgroup::make(path).map_err(blame)?;
            }
            if path.starts_with(self.hierarchy.mount()) {
                self.hierarchy.close_devices(path, &closed).map_err(blame)?;
            }
        }
        Ok(())
    }
}

/// A user can bring some errors about, with the job's limits or by ending the job. The rest are the node's.
fn blame(error: FileError) -> JobError {
    match error.source.raw_os_error() {
        Some(EAGAIN | EBUSY | EMFILE | ENFILE | ENODEV | ENOENT | ENOMEM | ESRCH) => error.into(),
        _ => JobError::Unconfinable(error.to_string()),
    }
}

/// False for a scope, which is systemd's to fill, and which the job's next run has again.
fn is_ours(cgroup: &Path) -> bool {
    cgroup.extension().is_none_or(|it| it != "scope")
}

/// Kills what an ended job has left behind, and removes its cgroups. The shepherd and root's hooks move out.
pub fn dissolve(_: Root, cgroups: &[PathBuf], shepherd: ProcessId) -> dir::Result<()> {
    let is_spared =
        |it: Process| it.real_uid() == Some(0) && it.and_ancestors().any(|it| it.id() == shepherd);
    // Under v1, systemd stops a scope without waiting for its processes, and then never removes its cgroups.
    let scopes = cgroups.iter().filter(|path| !is_ours(path));
    let v1_scopes: Vec<_> = scopes.flat_map(|path| cgroup::in_all_v1_trees(path)).collect();
    let deadline = Instant::now() + TIME_TO_DIE;
    loop {
        for path in cgroups {
            for pid in cgroup::members(path) {
                // A process that has ended meanwhile fails both.
                match path.parent().filter(|_| Process::of(pid).is_some_and(is_spared)) {
                    Some(above) => drop(cgroup::move_into(above, pid)),
                    None => drop(kill(Pid::from_raw(pid), Signal::SIGKILL)),
                }
            }
        }
        match cgroups.iter().chain(&v1_scopes).try_for_each(|path| cgroup::remove(path)) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            result => return result.inspect(|()| cgroups.iter().for_each(|path| remove_unused_slice(path))),
        }
    }
}

/// A parallel job's scope is in a slice of its own, such as `ocs-jobs-42.slice`, which was made with the
/// scope. If the job never got that far, systemd does not know of the slice, and would never remove it.
fn remove_unused_slice(scope: &Path) {
    let Some(slice) = scope.parent().filter(|_| !is_ours(scope)) else { return };
    let is_one_jobs = slice.file_stem().is_some_and(|it| !it.as_encoded_bytes().ends_with(b"-jobs"));
    // Once systemd has turned controllers on in it, it expects to find them there for the job's next task.
    if is_one_jobs && read(slice.join("cgroup.subtree_control")).unwrap_or_default().trim().is_empty() {
        // This fails while another task has its scope there.
        let _ = std::fs::remove_dir(slice);
    }
}

/// Removes the cgroups of a job that has ended unseen. Fails while a process remains.
pub fn remove_if_empty(_: Root, cgroups: &[PathBuf]) -> dir::Result<()> {
    cgroups.iter().filter(|path| is_ours(path)).try_for_each(|path| cgroup::remove(path))
}
