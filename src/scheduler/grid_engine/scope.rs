//! Where systemd puts a job of Open Cluster Scheduler. The job is moved there after its prolog.

use super::folder::JobFolder;
use crate::scheduler::error::JobError;
use std::path::{Path, PathBuf};

/// The scope's cgroup, from the top of the tree. `None` if the job stays with its shepherd.
pub fn cgroup_of(folder: &JobFolder) -> Result<Option<PathBuf>, JobError> {
    // A cell uses systemd only if it names a slice. No owner's text comes before these two lines.
    let Some([root, cell]) = folder.cell() else { return Ok(None) };
    if matches!(Path::new(root).join(cell).join("common/slice_name").try_exists(), Ok(false)) {
        return Ok(None);
    }
    // The shepherd would take the last of two, even from the middle of a very long line.
    let only = |key| match folder.mentions(key) {
        0 | 1 => Ok(folder.config(key)),
        _ => Err(JobError::ImitatesScheduler(key)),
    };
    if only("enable_systemd")? != Some("1") {
        return Ok(None);
    }
    let unit = |key, suffix| {
        let name = only(key)?.and_then(|name| name.strip_suffix(suffix)).filter(|name| !name.contains('/'));
        name.ok_or(JobError::ImitatesScheduler(key))
    };
    let (slice, scope) = (unit("systemd_slice", ".slice")?, unit("systemd_scope", ".scope")?);
    // The slice `a-b` is inside the slice `a`.
    let ends = slice.match_indices('-').map(|(at, _)| at).chain([slice.len()]);
    let slices: PathBuf = ends.map(|end| format!("{}.slice", &slice[..end])).collect();
    Ok(Some(slices.join(format!("{scope}.scope"))))
}
