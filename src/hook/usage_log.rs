//! The usage log: one JSON line for each ended hold of a job. This is a stored format.

use super::journal::{self, Ending};
use crate::acquire::device_source;
use crate::model::node::Node;
use crate::model::record::{HeldDevice, SchedulerName};
use crate::pool::Side;
use crate::pool::hold::{JobHold, user_of};
use crate::settings::Settings;
use crate::sys::privilege::Root;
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
    /// Only in the lines that users write. Those have no `ended`, and need no job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<SchedulerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    /// The job's id as its scheduler prints it, where that is not the number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Ending>,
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
pub fn record(root: Root, settings: &Settings, hold: &JobHold, ending: Ending) {
    let Some(path) = &settings.usage_log else { return };
    let (JobHold { job, record, .. }, end) = (hold, sys::unix_time());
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
            hold: None,
            scheduler: Some(job.id.scheduler),
            job: Some(job.id.number),
            task: job.id.task,
            id: job.labels.id.clone(),
            project: job.labels.project.clone(),
            queue: job.labels.queue.clone(),
            name: job.name.as_str().into(),
            user: user_of(job).into(),
            uid: job.owner,
            devices: used.collect(),
            share,
            start: record.since,
            end,
            ended: Some(ending),
        };
        if let Err(error) = append(path, &entry) {
            journal::warn(settings, FileError::at("append to", path)(error));
        }
    };
    // After a late reclaim the counter would include whatever ran in between, and in a trial the job ran elsewhere.
    let has_counter = ending == Ending::Epilog
        && !settings.observe
        && record.devices.iter().any(|device| device.energy_mj.is_some());
    let with_energy = || write(device_source(settings, Side::Jobs(root)).load_fresh().unwrap_or_default());
    if !(has_counter && sys::start::in_daemon(with_energy)) {
        write(Node::default());
    }
}

fn append(path: &Path, entry: &Entry) -> std::io::Result<()> {
    let open = || std::fs::File::options().read(true).append(true).create(true).mode(0o644).open(path);
    let mut log =
        open().or_else(|_| path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| open()))?;
    // A line that a full disk cut short must not swallow this one.
    let mut last = *b"\n";
    log.read_at(&mut last, log.metadata()?.len().saturating_sub(1))?;
    let mut line = if last == *b"\n" { Vec::new() } else { vec![b'\n'] };
    serde_json::to_writer(&mut line, entry)?;
    line.push(b'\n');
    log.write_all(&line)
}
