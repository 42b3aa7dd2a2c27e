//! The pools and the usage log, judged without writing to them.

use super::{Finding, Subject};
use crate::commands::usage::users;
use crate::pool::{Pool, error::PoolError};
use crate::settings::Settings;
use crate::sys;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const TMPFILES: &str = "/etc/tmpfiles.d/gpulock-pools.conf";

pub fn pools(settings: &Settings) -> [Finding; 2] {
    [pool(settings, Pool::Jobs, &settings.job_pool), pool(settings, Pool::Users, &settings.pool)]
}

fn pool(settings: &Settings, side: Pool, path: &Path) -> Finding {
    let owners = if side == Pool::Jobs { "jobs'" } else { "users'" };
    let name = format!("the {owners} pool {}", path.display());
    let repair = |finding: Finding| finding.shell(side.repair(path));
    let lasting = |finding| {
        repair(finding)
            .add(Path::new(TMPFILES), format_args!("d {} {:o} root root -", path.display(), side.mode()))
    };
    if let Some(fault) = no_room(&name, path) {
        return fault;
    }
    let Ok(found) = path.symlink_metadata() else {
        let parent = nearest(path).metadata();
        return match side {
            Pool::Jobs => Finding::ok(format_args!("{name} will be made by the first job")),
            Pool::Users if parent.is_ok_and(|parent| parent.mode() & 0o003 == 0o003) => {
                lasting(Finding::advice(format_args!("{name} is missing; its first user will own it")))
            }
            Pool::Users => {
                lasting(Finding::fault(format_args!("{name} is missing, and users cannot make it")))
            }
        };
    };
    let mode = found.mode() & 0o1777;
    if !found.is_dir() {
        return repair(
            Finding::fault(format_args!("{name} is no directory")).run(&["rm", &path.to_string_lossy()]),
        );
    }
    if mode != side.mode() {
        return repair(Finding::fault(format_args!("{name} has mode {mode:o}, not {:o}", side.mode())));
    }
    match (side.scan(settings), found.uid()) {
        (_, uid @ 1..) => {
            let text = format!("{name} belongs to {}, who can remove others' locks", sys::users::name(uid));
            if side == Pool::Jobs { repair(Finding::fault(text)) } else { lasting(Finding::advice(text)) }
        }
        // Any user can cause this, and must not fail a health check by it.
        (Err(error @ PoolError::Flooded(_)), _) => Finding::advice(error),
        (Err(error), _) => Finding::fault(error),
        (Ok(_), _) => Finding::ok(name),
    }
}

pub fn usage_log(subject: &Subject) -> Option<Finding> {
    let log = subject.settings.usage_log.as_deref()?;
    let (name, existing) = (format!("the usage log {}", log.display()), nearest(log));
    if let Some(fault) = no_room(&name, log) {
        return Some(fault);
    }
    let shown = existing.to_string_lossy();
    // Root writes it, so another user's access says nothing.
    let refusal = access(existing, AccessFlags::W_OK).err().filter(|_| subject.privilege.is_root());
    Some(match refusal {
        _ if (existing == log) == existing.is_dir() => {
            Finding::fault(format_args!("{name} cannot be written: {shown} is in the way")).run(&[
                "mv",
                &shown,
                &format!("{shown}.old"),
            ])
        }
        Some(error) => Finding::fault(format_args!("{name} cannot be written: {}", error.desc()))
            .note(format_args!("let root write to {shown}, or name a local file as usage_log")),
        None => Finding::ok(name),
    })
}

/// Never a fault: a hold that cannot be logged is granted all the same.
pub fn users_log(subject: &Subject, is_scheduled: bool) -> Option<Finding> {
    let (is_on, file) = (subject.settings.log_users, subject.settings_file);
    let Some(folder) = users::folder(subject.settings) else {
        let advice = Finding::advice("log_users logs nothing, because usage_log is empty");
        return is_on.then(|| advice.set(file, r#"usage_log = "/var/log/gpulock/usage.jsonl""#));
    };
    let name = format!("the users' usage log {}", folder.display());
    let make = |finding: Finding| finding.shell(Pool::Users.repair(&folder));
    let is_fit =
        |it: std::fs::Metadata| it.is_dir() && it.uid() == 0 && it.mode() & 0o1777 == users::FOLDER_MODE;
    Some(match no_room(&name, &folder) {
        _ if !is_on && is_scheduled => return None,
        _ if !is_on => {
            make(Finding::ok("holds are not logged; for `gpulock usage` to say who used how much:"))
                .set(file, "log_users = true")
        }
        Some(mut finding) => {
            finding.level = super::Level::Advice;
            finding
        }
        None if folder.symlink_metadata().is_ok_and(is_fit) => Finding::ok(name),
        None => {
            make(Finding::advice(format_args!("{name} has to be a folder of root's that is open to all")))
        }
    })
}

/// `path`, or the last of its ancestors that exists.
fn nearest(path: &Path) -> &Path {
    path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."))
}

fn no_room(name: &str, path: &Path) -> Option<Finding> {
    let (space, folder) = (statvfs(nearest(path)).ok()?, nearest(path).to_string_lossy());
    let is_spent = |all, free| all > 0 && free == 0;
    if space.flags().contains(FsFlags::ST_RDONLY) {
        let fault = Finding::fault(format_args!("{name} is on a read-only file system"));
        let mount_point = format!("\"$(findmnt -no TARGET -T {})\"", super::finding::quoted(&folder));
        return Some(fault.shell(format_args!("mount -o remount,rw {mount_point}")));
    }
    (is_spent(space.blocks(), space.blocks_free()) || is_spent(space.files(), space.files_free())).then(
        || {
            Finding::fault(format_args!("{name} is on a full file system"))
                .note("free some space or inodes there:")
                .run(&["df", "--output=target,avail,iavail", &folder])
        },
    )
}
