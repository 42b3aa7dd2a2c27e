//! The latest sample, kept for each user and view of the devices.
//!
//! The probe writes it, and holds the lock for as long as it runs. So a caller that is stopped or
//! killed holds nobody up, and a probe that is stuck in the driver is never joined by a second.

use crate::model::node::Node;
use crate::sys::{self, dir::Dir};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

const SIZE_LIMIT: u64 = 8 << 20;

/// One run of the probe. Times are `sys::uptime`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub view: u64,
    pub began: Duration,
    pub ended: Duration,
    pub fresh_for: Duration,
    #[serde(default)]
    pub has_utilisation: bool,
    /// The latest inventory that could be read, which is an earlier one if there is a `failure`.
    pub node: Node,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Sample {
    pub fn is_fresh_at(&self, moment: Duration) -> bool {
        moment.saturating_sub(self.ended) <= self.fresh_for
    }
}

/// Callers do without the cache when its folder is full, read-only or has others' files in the way.
pub struct Cache {
    pub dir: Dir,
    pub view: u64,
}

impl Cache {
    pub fn open(folder: &Path, view: u64) -> Option<Cache> {
        Some(Cache { dir: Dir::open(folder).ok()?, view })
    }

    pub fn read(&self) -> Option<Sample> {
        let (json, metadata) = self.dir.read(&file_name(self.view, "json"), SIZE_LIMIT).ok()?;
        let sample: Sample = is_private(&metadata).then(|| serde_json::from_slice(&json).ok())??;
        (sample.view == self.view && sample.ended <= sys::uptime()).then_some(sample)
    }

    /// The file to lock. Nobody else can open it, so nobody else can hold it.
    pub fn lock_file(&self) -> Option<File> {
        self.open_private(&file_name(self.view, "lock"), OFlag::O_CREAT)
    }

    pub fn open_private(&self, name: &str, flags: OFlag) -> Option<File> {
        let file = self.dir.open_with(name, flags, 0o600).ok()?;
        is_private(&file.metadata().ok()?).then_some(file)
    }
}

/// The name of one of this user's files for `view`.
pub fn file_name(view: u64, extension: &str) -> String {
    format!("devices-{}-{view:016x}.{extension}", sys::uid())
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.uid() == sys::uid() && metadata.mode() & 0o077 == 0
}
