//! Lets only a Grid Engine job's own group open its device files.
//!
//! Each call makes the files match the holds, whatever an earlier one left half done.

use crate::pool::hold::JobHold;
use crate::settings::Settings;
use crate::sys::dir::{self, Dir, FileError, optional};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

/// In the jobs' pool, written before any device file is changed.
const ORIGINALS: &str = ".confined.json";
const ACL: &str = "system.posix_acl_access";

#[derive(Serialize, Deserialize)]
struct Original {
    group: u32,
    mode: u32,
    acl: Option<Vec<u8>>,
}

pub fn update(settings: &Settings, pool: &Dir, holds: &[JobHold]) -> dir::Result<()> {
    let mut wanted = BTreeMap::<PathBuf, BTreeSet<u32>>::new();
    for (hold, group) in
        holds.iter().filter(|_| settings.confine).filter_map(|hold| Some((hold, hold.record.holder.group()?)))
    {
        for file in hold.record.devices.iter().filter_map(|device| device.file.as_ref()) {
            wanted.entry(settings.device_folder.join(file)).or_default().insert(group);
        }
    }
    let mut originals: BTreeMap<PathBuf, Original> = match optional(pool.read(ORIGINALS, 1 << 20))? {
        Some((bytes, _)) => serde_json::from_slice(&bytes).map_err(pool.error("read", ORIGINALS))?,
        None if wanted.is_empty() => return Ok(()),
        None => BTreeMap::new(),
    };
    let save = |originals: &BTreeMap<_, _>| match originals.is_empty() {
        true => optional(pool.remove(ORIGINALS)).map(drop),
        false => pool.replace(
            ORIGINALS,
            &serde_json::to_vec(originals).map_err(pool.error("write", ORIGINALS))?,
            0o600,
        ),
    };
    originals.retain(|path, original| {
        wanted.contains_key(path) || (restore(path, original).is_err() && path.exists())
    });
    for path in wanted.keys() {
        if !originals.contains_key(path) {
            originals.insert(path.clone(), inspect(path).map_err(FileError::at("confine", path))?);
        }
    }
    save(&originals)?;
    wanted
        .iter()
        .try_for_each(|(path, groups)| restrict(path, groups).map_err(FileError::at("confine", path)))
}

fn inspect(path: &Path) -> io::Result<Original> {
    let metadata = fs::metadata(path)?;
    Ok(Original { group: metadata.gid(), mode: metadata.mode(), acl: xattr::get(path, ACL).ok().flatten() })
}

fn restore(path: &Path, original: &Original) -> io::Result<()> {
    set_access(path, original.group, original.mode, original.acl.as_deref())
}

fn restrict(path: &Path, groups: &BTreeSet<u32>) -> io::Result<()> {
    let acl = (groups.len() > 1).then(|| acl_for(groups));
    set_access(path, groups.first().copied().unwrap_or_default(), 0o660, acl.as_deref())
}

fn set_access(path: &Path, group: u32, mode: u32, acl: Option<&[u8]>) -> io::Result<()> {
    chown(path, None, Some(group))?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    match acl {
        Some(acl) => xattr::set(path, ACL, acl),
        None if xattr::get(path, ACL).ok().flatten().is_some() => xattr::remove(path, ACL),
        None => Ok(()),
    }
}

/// Read and write for the owner and for each group, in the kernel's layout (`posix_acl_xattr.h`).
fn acl_for(groups: &BTreeSet<u32>) -> Vec<u8> {
    const LAYOUT_VERSION: u32 = 2;
    const NOBODY: u32 = u32::MAX;
    let [owner, owning_group, named_group, mask, others] = [0x01u16, 0x04, 0x08, 0x10, 0x20];
    let read_write = 6u16;
    let entries = [(owner, read_write, NOBODY), (owning_group, read_write, NOBODY)]
        .into_iter()
        .chain(groups.iter().map(|&group| (named_group, read_write, group)))
        .chain([(mask, read_write, NOBODY), (others, 0, NOBODY)]);
    let mut bytes = LAYOUT_VERSION.to_le_bytes().to_vec();
    for (tag, permission, id) in entries {
        bytes.extend(tag.to_le_bytes().into_iter().chain(permission.to_le_bytes()).chain(id.to_le_bytes()));
    }
    bytes
}
