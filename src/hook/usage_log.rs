//! The usage log: one JSON line for each ended hold of a job. This is a stored format.

use super::journal::{self, Ending};
use crate::host::Host;
use crate::model::node::Node;
use crate::pool::{HeldDevice, Hold, Scheduler, Side};
use crate::sys::{self, dir::FileError};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    pub version: u32,
    #[serde(borrow)]
    pub node: Cow<'a, str>,
    pub scheduler: Scheduler,
    pub job: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub user: Cow<'a, str>,
    pub uid: u32,
    #[serde(borrow)]
    pub devices: Vec<UsedDevice<'a>>,
    /// Of each device.
    pub share: f64,
    /// Seconds since 1970.
    pub start: u64,
    pub end: u64,
    pub ended: Ending,
}

#[derive(Serialize, Deserialize)]
pub struct UsedDevice<'a> {
    pub index: u32,
    #[serde(borrow)]
    pub uuid: Cow<'a, str>,
    /// What the device used during the hold, times the share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy_joules: Option<f64>,
}

/// Appends the line for `hold`. A failure is only logged: a full disk must not fail a job.
pub fn record(host: &Host, hold: &Hold, ending: Ending) {
    let (Some(path), Some(job)) = (&host.settings.usage_log, hold.record.job()) else { return };
    let (record, end) = (&hold.record, sys::unix_time());
    let write = |now: Node| {
        let share = record.fraction();
        let joules = |held: &HeldDevice| {
            let counter = now.devices.iter().find(|device| device.uuid == held.uuid)?.energy_mj?;
            Some(counter.checked_sub(held.energy_mj?)? as f64 / 1000.0 * share)
        };
        let used = record.devices.iter().map(|held| UsedDevice {
            index: held.index,
            uuid: held.uuid.as_str().into(),
            energy_joules: joules(held),
        });
        let entry = Entry {
            version: VERSION,
            node: record.node.as_str().into(),
            scheduler: job.id.scheduler,
            job: job.id.number,
            task: job.id.task,
            name: job.name.as_str().into(),
            user: hold.user().into(),
            uid: job.owner,
            devices: used.collect(),
            share,
            start: record.since,
            end,
            ended: ending,
        };
        if let Err(error) = append(path, &entry) {
            journal::warn(&host.settings, FileError::at("append to", path)(error));
        }
    };
    // After a late reclaim the counter would include whatever ran in between.
    if ending == Ending::Epilog && record.devices.iter().any(|device| device.energy_mj.is_some()) {
        sys::start::detach(|| write(host.devices(Side::Jobs).load_fresh().unwrap_or_default()));
    } else {
        write(Node::default());
    }
}

fn append(path: &Path, entry: &Entry) -> std::io::Result<()> {
    let open = || std::fs::File::options().read(true).append(true).create(true).mode(0o644).open(path);
    let mut log =
        open().or_else(|_| path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| open()))?;
    // A line that a full disk cut short must not swallow this one.
    let mut last = [b'\n'];
    log.read_at(&mut last, log.metadata()?.len().saturating_sub(1))?;
    let mut line = if last == [b'\n'] { Vec::new() } else { vec![b'\n'] };
    serde_json::to_writer(&mut line, entry)?;
    line.push(b'\n');
    log.write_all(&line)
}
