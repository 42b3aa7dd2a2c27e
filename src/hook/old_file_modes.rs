//! Restores the device files that 0.1.0 closed by their group and mode. Its list is a stored format.

use crate::sys::dir::{self, Dir, FileError, optional};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

/// In the jobs' pool.
pub const LIST: &str = ".confined.json";
const ACL: &str = "system.posix_acl_access";

#[derive(Deserialize)]
struct Original {
    group: u32,
    mode: u32,
    acl: Option<Vec<u8>>,
}

pub fn restore(pool: &Dir) -> dir::Result<()> {
    let Some((bytes, _)) = optional(pool.read(LIST, 1 << 20))? else { return Ok(()) };
    let originals: BTreeMap<PathBuf, Original> =
        serde_json::from_slice(&bytes).map_err(pool.error("read", LIST))?;
    for (path, original) in &originals {
        optional(restore_one(path, original).map_err(FileError::at("restore", path)))?;
    }
    pool.remove(LIST)
}

fn restore_one(path: &Path, original: &Original) -> io::Result<()> {
    // Most files have no ACL to remove.
    let _ = xattr::remove(path, ACL);
    chown(path, None, Some(original.group))?;
    fs::set_permissions(path, Permissions::from_mode(original.mode))?;
    original.acl.as_ref().map_or(Ok(()), |acl| xattr::set(path, ACL, acl))
}
