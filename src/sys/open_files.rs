//! Which files other processes have open. Looking at one can hang on a dead mount, so no root hook does.

use super::process::{Pid, numbered_entries};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read = 0o400,
    Write = 0o200,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(file: &fs::Metadata) -> FileId {
        FileId(file.dev(), file.ino())
    }

    pub fn of_descriptor(pid: Pid, fd: i32) -> Option<FileId> {
        fs::metadata(format!("/proc/{pid}/fd/{fd}")).ok().map(|file| FileId::of(&file))
    }

    /// Whether `pid` has this file open. Only files whose name passes `is_named` are looked at.
    pub fn is_open_in(self, pid: Pid, access: Access, is_named: impl Fn(&Path) -> bool) -> bool {
        let folder = format!("/proc/{pid}/fd");
        // The link's own mode tells how the file was opened.
        let may_be_it = |fd: &i32| {
            let link = format!("{folder}/{fd}");
            fs::symlink_metadata(&link).is_ok_and(|link| link.mode() & access as u32 != 0)
                && fs::read_link(link).is_ok_and(|target| is_named(&target))
        };
        numbered_entries(&folder).filter(may_be_it).any(|fd| FileId::of_descriptor(pid, fd) == Some(self))
    }
}
