//! The latest sample, kept for each user and view of the devices.
//!
//! The probe writes it, and holds the lock for as long as it runs. So a caller that is stopped or
//! killed holds nobody up, and a probe that is stuck in the driver is never joined by a second.

use crate::model::node::Node;
use crate::sys::{self, dir::Dir};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

const FRESH_FOR: Duration = Duration::from_secs(2);
/// Installing a driver changes the view, so only a hot-plugged card without one waits for this.
const NO_GPUS_FOR: Duration = Duration::from_secs(600);
const OTHER_VIEWS_KEPT: usize = 16;
/// Bounds the work that another user can cause by making files with our prefix.
const MOST_VIEWS_LISTED: usize = 1024;
const SIZE_LIMIT: u64 = 8 << 20;

/// One run of the probe. Times are `sys::uptime`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub view: u64,
    pub began: Duration,
    pub ended: Duration,
    /// The latest inventory that could be read, which is an earlier one if there is a `failure`.
    pub node: Node,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Sample {
    pub fn is_fresh_at(&self, moment: Duration) -> bool {
        let has_no_gpus =
            self.failure.is_none() && self.node.devices.is_empty() && self.node.driver.is_none();
        moment.saturating_sub(self.ended) <= if has_no_gpus { NO_GPUS_FOR } else { FRESH_FOR }
    }
}

/// Every method does without when the folder is full, read-only or has others' files in the way.
pub struct Cache {
    dir: Dir,
    view: u64,
    stem: String,
}

impl Cache {
    pub fn open(folder: &Path, view: u64) -> Option<Cache> {
        Some(Cache { dir: Dir::open(folder).ok()?, view, stem: format!("{}{view:016x}", own_prefix()) })
    }

    pub fn view(&self) -> u64 {
        self.view
    }

    pub fn read(&self) -> Option<Sample> {
        let (json, metadata) = self.dir.read(&sample_name(&self.stem), SIZE_LIMIT).ok()?;
        let sample: Sample = is_private(&metadata).then(|| serde_json::from_slice(&json).ok())??;
        (sample.view == self.view && sample.ended <= sys::uptime()).then_some(sample)
    }

    /// For the holder of the lock.
    pub fn write(&self, sample: &Sample) {
        self.remove_unused_views();
        if let Ok(json) = serde_json::to_vec(sample) {
            let _ = self.dir.replace(&sample_name(&self.stem), &json, 0o600);
        }
    }

    /// The file to lock. Nobody else can open it, so nobody else can hold it.
    pub fn lock_file(&self) -> Option<File> {
        self.open_private(&lock_name(&self.stem), OFlag::O_CREAT)
    }

    fn open_private(&self, name: &str, flags: OFlag) -> Option<File> {
        let file = self.dir.open_with(name, flags, 0o600).ok()?;
        is_private(&file.metadata().ok()?).then_some(file)
    }

    /// Containers come and go, and each leaves a view behind.
    fn remove_unused_views(&self) {
        let (prefix, mut stems) = (own_prefix(), BTreeSet::new());
        let _ = self.dir.each_name(|name| {
            let stem = name.split('.').next().filter(|stem| stem.starts_with(&prefix) && *stem != self.stem);
            stems.extend(stem.map(String::from));
            stems.len() < MOST_VIEWS_LISTED
        });
        if stems.len() <= OTHER_VIEWS_KEPT {
            return;
        }
        let age = |stem: &str| {
            let written = self.open_private(&sample_name(stem), OFlag::O_RDONLY)?.metadata().ok()?.modified();
            SystemTime::now().duration_since(written.ok()?).ok()
        };
        let mut views: Vec<_> = stems.iter().map(|stem| (age(stem).unwrap_or(Duration::MAX), stem)).collect();
        views.sort_unstable();
        for (_, stem) in views[OTHER_VIEWS_KEPT..].iter().filter(|(age, _)| *age > FRESH_FOR) {
            if let Some(lock) = self.open_private(&lock_name(stem), OFlag::O_CREAT)
                && lock.try_lock().is_ok()
            {
                let _ = self.dir.remove(&sample_name(stem));
                let _ = self.dir.remove(&lock_name(stem));
            }
        }
    }
}

fn own_prefix() -> String {
    format!("devices-{}-", sys::uid())
}

fn sample_name(stem: &str) -> String {
    format!("{stem}.json")
}

fn lock_name(stem: &str) -> String {
    format!("{stem}.lock")
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.uid() == sys::uid() && metadata.mode() & 0o077 == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    fn sample(view: u64) -> Sample {
        Sample { view, began: Duration::ZERO, ended: Duration::ZERO, node: Node::default(), failure: None }
    }

    fn written(folder: &Path, view: u64) -> Cache {
        let cache = Cache::open(folder, view).unwrap();
        cache.lock_file().unwrap();
        cache.write(&sample(view));
        cache
    }

    #[test]
    fn only_a_node_without_gpus_stays_fresh_for_long() {
        let failed = Sample { failure: Some("no driver".into()), ..sample(0) };
        assert!(failed.is_fresh_at(FRESH_FOR) && !failed.is_fresh_at(FRESH_FOR * 2));
        assert!(sample(0).is_fresh_at(FRESH_FOR * 2) && !sample(0).is_fresh_at(NO_GPUS_FOR * 2));
    }

    #[test]
    fn trusts_no_file_that_others_could_have_written_or_locked() {
        let folder = tempfile::tempdir().unwrap();
        let cache = written(folder.path(), 1);
        let files = [sample_name, lock_name].map(|name| folder.path().join(name(&cache.stem)));
        let trusted = || [cache.read().is_some(), cache.lock_file().is_some()];
        assert_eq!(trusted(), [true; 2]);
        for file in &files {
            if sys::is_root() {
                std::os::unix::fs::chown(file, Some(65534), None).unwrap();
            } else {
                fs::set_permissions(file, Permissions::from_mode(0o666)).unwrap();
            }
        }
        assert_eq!(trusted(), [false; 2]);
    }

    #[test]
    fn old_views_go_unless_their_probe_still_runs() {
        let folder = tempfile::tempdir().unwrap();
        let caches: Vec<_> = (0..40).map(|view| written(folder.path(), view)).collect();
        for (cache, age) in caches.iter().zip(1..) {
            let file = cache.dir.open_file(&sample_name(&cache.stem)).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(60 * age)).unwrap();
        }
        let probing = caches[39].lock_file().unwrap();
        probing.lock().unwrap();
        caches[0].write(&sample(0));
        let kept: Vec<_> = caches.iter().filter_map(|cache| Some(cache.read()?.view)).collect();
        assert_eq!(kept, (0..=OTHER_VIEWS_KEPT as u64).chain([39]).collect::<Vec<_>>());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2 * kept.len());
    }
}
