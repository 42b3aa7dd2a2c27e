//! Finds a hold that is in the input twice, as when copies of a log overlap.

use super::memory::Headroom;
use super::{LinePosition, UsageError};
use crate::hook::usage_log::Entry;
use fnv::FnvHashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::path::{Path, PathBuf};

/// Holds are filed by when they ended, so many seconds to a table.
const SECONDS_PER_TABLE: u64 = 600;
/// A hook may write its line this many seconds late, because it first asks the driver for the energy.
const LATEST_WRITE: u64 = 60;

/// Remembers a fingerprint of every hold, in about 30 bytes.
///
/// A requeued job can run twice within a second, and so leave two equal lines. Those are in the same *pass*:
/// a stretch of one file in which time moves forward. A copy starts a new pass, since it goes back in time.
#[derive(Default)]
pub struct RepeatFinder {
    /// Small tables stay in the CPU's cache, and grow in small steps.
    seen: FnvHashMap<u64, FnvHashMap<u64, FirstSight>>,
    hasher: RandomState,
    /// Each file so far, with its first pass.
    files: Vec<(u32, PathBuf)>,
    pass: u32,
    previous_end: u64,
    headroom: Headroom,
}

#[derive(Clone, Copy)]
struct FirstSight {
    pass: u32,
    line: u32,
}

impl RepeatFinder {
    pub fn start_file(&mut self, file: &Path) {
        self.pass += 1;
        self.files.push((self.pass, file.to_owned()));
    }

    pub fn check(&mut self, entry: &Entry, position: &LinePosition) -> Result<(), UsageError> {
        if self.previous_end.saturating_sub(entry.end) > LATEST_WRITE {
            self.pass += 1;
        }
        self.previous_end = entry.end;
        let fingerprint = self.fingerprint(entry);

        let table = self.headroom.grow(&mut self.seen)?.entry(entry.end / SECONDS_PER_TABLE).or_default();
        let sight = FirstSight { pass: self.pass, line: position.line.try_into().unwrap_or(u32::MAX) };
        match self.headroom.grow(table)?.insert(fingerprint, sight) {
            None => Ok(()),
            Some(first) if first.pass == self.pass && is_brief(entry) => Ok(()),
            Some(first) => Err(UsageError::Repeated(position.clone(), self.position_of(first))),
        }
    }

    /// Leaves out the names, so that a copy is still found after they were edited.
    fn fingerprint(&self, entry: &Entry) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        [entry.job.unwrap_or(0), entry.uid.into(), entry.share.to_bits(), entry.start, entry.end]
            .hash(&mut hasher);
        (
            &entry.node,
            &entry.hold,
            entry.scheduler.map(|it| it as u8),
            entry.task,
            entry.ended.map(|it| it as u8),
        )
            .hash(&mut hasher);
        for device in &entry.devices {
            device.uuid.hash(&mut hasher);
            if is_brief(entry) {
                device.energy_joules.map(f64::to_bits).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    fn position_of(&self, sight: FirstSight) -> LinePosition {
        let started = self.files.partition_point(|(first_pass, _)| *first_pass <= sight.pass);
        LinePosition { file: self.files[started - 1].1.clone(), line: sight.line.into() }
    }
}

/// Whether another run of the same job could have had the same start and end, in whole seconds.
fn is_brief(entry: &Entry) -> bool {
    entry.end.saturating_sub(entry.start) <= 1
}
