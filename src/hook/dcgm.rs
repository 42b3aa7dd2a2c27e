//! dcgm-exporter's job-mapping folder: a file named for each held GPU's index, with a job id a line.

use crate::pool::hold::JobHold;
use crate::sys::dir::{self, Dir};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub fn update(folder: &Path, holds: &[JobHold]) -> dir::Result<()> {
    let mut files = BTreeMap::<String, BTreeSet<String>>::new();
    for JobHold { record, job, .. } in holds {
        for device in &record.devices {
            files.entry(device.index.to_string()).or_default().insert(format!("{}\n", job.id));
        }
    }
    let dir = Dir::ensure(folder, 0o755)?;
    let mut stale = Vec::new();
    dir.each_name(|name| {
        stale.extend((name.parse::<u32>().is_ok() && !files.contains_key(name)).then(|| name.to_owned()));
        true
    })?;
    stale.iter().try_for_each(|name| dir.remove(name))?;
    files.iter().try_for_each(|(name, jobs)| dir.replace(name, crate::text::join(jobs, "").as_bytes(), 0o644))
}
