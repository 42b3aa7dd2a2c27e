//! Reads the folder in which users log their own holds.
//!
//! Everybody can write there. So a line is charged to its file's owner, whatever it says, and nothing in
//! the folder is an error: what cannot be read is left out with a warning.

use super::log::{parse, split_records};
use super::memory::Headroom;
use super::{LinePosition, UsageError};
use crate::hook::usage_log::Entry;
use crate::settings::Settings;
use crate::sys::dir::{Dir, STICKY};
use crate::sys::{self, users};
use crate::text::say;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const FOLDER: &str = "users";
pub const FOLDER_MODE: u32 = STICKY | 0o777;
pub const EXTENSION: &str = ".jsonl";
/// Room for 1,024 devices. A file with a longer line is junk, and may be sparse and endless.
const LONGEST_LINE: u64 = 128 << 10;

/// Beside the jobs' log, unless that is turned off.
pub fn folder(settings: &Settings) -> Option<PathBuf> {
    settings.usage_log.as_ref().map(|log| log.with_file_name(FOLDER))
}

/// Whether `path` is such a folder or a copy of one, or is in one.
pub fn is_users(path: &Path) -> bool {
    folder_around(path).is_some() || (path.is_dir() && (path.ends_with(FOLDER) || is_open_to_all(path)))
}

fn folder_around(path: &Path) -> Option<PathBuf> {
    let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
    (path != Path::new("-") && folder.ends_with(FOLDER) && is_open_to_all(&folder)).then_some(folder)
}

fn is_open_to_all(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|it| it.mode() & 0o002 != 0)
}

#[derive(Default)]
pub struct UsersReader {
    /// The latest end so far, by a fingerprint of hold and start. So a copy of a line adds only what is new in it.
    counted_until: HashMap<u64, u64>,
    hasher: RandomState,
    headroom: Headroom,
    /// For each owner, the first thing that was left out, and how many were.
    left_out: BTreeMap<u32, (String, u64)>,
}

type Counter<'a> = dyn FnMut(&Entry) -> Result<bool, UsageError> + 'a;

impl UsersReader {
    /// Gives `count` each entry of `path`, for which `is_users` holds.
    pub fn read(&mut self, path: &Path, count: &mut Counter) -> Result<(), UsageError> {
        if let Some((folder, name)) = folder_around(path).zip(path.file_name()) {
            return self.read_file(&Dir::open(&folder)?, &name.to_string_lossy(), count);
        }
        // With the dot, the folder itself may be a link.
        let (folder, mut result) = (Dir::open(&path.join("."))?, Ok(()));
        folder.each_name(|name| {
            if name.ends_with(EXTENSION) {
                result = self.read_file(&folder, name, count);
            }
            result.is_ok()
        })?;
        result
    }

    fn read_file(&mut self, folder: &Dir, name: &str, count: &mut Counter) -> Result<(), UsageError> {
        let (file, metadata) = match folder.open_regular(name, u64::MAX) {
            Ok(opened) => opened,
            Err(error) => {
                self.leave_out(folder.inspect(name).map_or(0, |it| it.st_uid), error);
                return Ok(());
            }
        };
        let (owner, mut input) = (metadata.uid(), BufReader::new(file.take(metadata.len())));
        let user = users::name(owner);
        let (mut position, mut line) = (LinePosition { file: folder.path().join(name), line: 0 }, Vec::new());
        loop {
            line.clear();
            position.line += 1;
            match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map(|it| it as u64) {
                Ok(0) => return Ok(()),
                Ok(LONGEST_LINE) | Err(_) => {
                    self.leave_out(owner, format_args!("{position}, and all after it"));
                    return Ok(());
                }
                Ok(_) => {}
            }
            for text in split_records(&line) {
                match parse(text, &position) {
                    Ok(Some(entry)) if is_plausible(&entry) => self.add(entry, owner, &user, count)?,
                    _ => self.leave_out(owner, &position),
                }
            }
        }
    }

    fn add(&mut self, entry: Entry, owner: u32, user: &str, count: &mut Counter) -> Result<(), UsageError> {
        let uuids = Vec::from_iter(entry.devices.iter().map(|device| &device.uuid));
        let fingerprint = self.hasher.hash_one((owner, &entry.hold, entry.start, uuids));
        self.counted_until.try_reserve(1).map_err(|_| UsageError::OutOfMemory)?;
        self.headroom.used(size_of::<(u64, u64)>() * 2, 0)?;
        let start = match self.counted_until.get(&fingerprint) {
            Some(&end) if end >= entry.end => return Ok(()),
            end => end.copied().unwrap_or(entry.start),
        };
        self.counted_until.insert(fingerprint, entry.end);
        // Nobody is to charge a project or a queue that others share.
        count(&Entry { uid: owner, user: user.into(), project: None, queue: None, start, ..entry }).map(drop)
    }

    fn leave_out(&mut self, owner: u32, what: impl std::fmt::Display) {
        self.left_out.entry(owner).or_insert_with(|| (what.to_string(), 0)).1 += 1;
    }

    /// Says what was left out, in one line for each user.
    pub fn finish(self) {
        for (owner, (first, count)) in self.left_out {
            let more = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            say(format_args!("left out as damaged, from {}'s log: {first}{more}", users::name(owner)));
        }
    }
}

/// Whether gpulock can have written it. Root's own lines have no `hold`, so a link to its log adds nothing.
fn is_plausible(entry: &Entry) -> bool {
    const CLOCKS_DIFFER_BY: u64 = 24 * 3600;
    entry.hold.is_some()
        && entry.end <= sys::unix_time() + CLOCKS_DIFFER_BY
        && entry.devices.iter().all(|device| device.energy_joules.is_none())
}
