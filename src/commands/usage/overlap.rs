//! Notices a log that is given twice, without remembering every line.
//!
//! A copy, an earlier snapshot or a tail of a node's log shares its first or its last line with it.
//! So those two are remembered for each node and file, and every line is compared with them.

use super::{Place, UsageError};
use crate::hook::usage_log::Entry;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

#[derive(Default)]
pub struct Overlap {
    landmarks: HashMap<u64, Place>,
    /// For each node, its latest line in the file that is being read.
    latest: HashMap<String, (u64, Place)>,
}

impl Overlap {
    pub fn check(&mut self, entry: &Entry, place: &Place) -> Result<(), UsageError> {
        // Only holds that took no time can be alike without being the same, and they add nothing.
        if entry.end <= entry.start {
            return Ok(());
        }
        let device = entry.devices.first().map(|device| &device.uuid);
        let identity = (&entry.node, device, entry.job, entry.task, entry.start, entry.end);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
        let repeats = |earlier: &Place| Err(UsageError::Repeated(place.clone(), earlier.clone()));
        if let Some(earlier) = self.landmarks.get(&hash) {
            return repeats(earlier);
        }
        match self.latest.get_mut(entry.node.as_ref()) {
            Some((previous, earlier)) if *previous == hash => return repeats(earlier),
            Some((previous, earlier)) => (*previous, earlier.line) = (hash, place.line),
            None => {
                self.landmarks.insert(hash, place.clone());
                self.latest.insert(entry.node.to_string(), (hash, place.clone()));
            }
        }
        Ok(())
    }

    pub fn end_of_file(&mut self) {
        self.landmarks.extend(self.latest.drain().map(|(_, last)| last));
    }
}
