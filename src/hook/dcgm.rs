//! dcgm-exporter's job-mapping folder: a file for each held GPU, with a job id a line.
//! It is named for the GPU's index, or `GPU.INSTANCE` for a MIG instance.

use crate::pool::hold::JobHold;
use crate::sys::dir::{self, Dir};
use crate::text::join;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub fn update(folder: &Path, holds: &[JobHold]) -> dir::Result<()> {
    let mut files = BTreeMap::<String, BTreeSet<String>>::new();
    for JobHold { record, job, .. } in holds {
        for device in &record.devices {
            let name = join([device.index].into_iter().chain(device.gpu_instance), ".");
            files.entry(name).or_default().insert(format!("{}\n", job.id));
        }
    }
    let dir = Dir::ensure(folder, 0o755)?;
    let mut stale = Vec::new();
    dir.each_name(|name| {
        let is_ours = name.splitn(2, '.').all(|number| number.parse::<u32>().is_ok());
        stale.extend((is_ours && !files.contains_key(name)).then(|| name.to_owned()));
        true
    })?;
    stale.iter().try_for_each(|name| dir.remove(name))?;
    files.iter().try_for_each(|(name, jobs)| dir.replace(name, crate::text::join(jobs, "").as_bytes(), 0o644))
}
