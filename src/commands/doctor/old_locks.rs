//! Locks of the prolog scripts that gpulock replaces.

use super::Finding;
use std::path::{Path, PathBuf};

const MOST_SHOWN: usize = 32;

/// Only advice: anybody can make such a name in /tmp, and must not fail a health check by it.
pub fn check() -> Option<Finding> {
    let folders = [Some(PathBuf::from("/tmp")), std::env::var_os("SGE_GPU_LOCKS_DIR").map(PathBuf::from)];
    let entries = folders.iter().flatten().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let mut locks: Vec<_> = entries.map(|entry| entry.path()).filter(|path| is_lock(path)).collect();
    locks.sort();
    locks.dedup();
    let found = Finding::advice("the older scripts have locks here, which gpulock does not honour")
        .note("let the jobs that started under those scripts end, then remove what they leave:");
    let remove = |finding: Finding, lock: &PathBuf| finding.run(&["rm", "-d", &lock.to_string_lossy()]);
    (!locks.is_empty()).then(|| locks.iter().take(MOST_SHOWN).fold(found, remove))
}

/// `lock-gpu0`, `lock_NODE_device0` or `lock_device_0`.
fn is_lock(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
    let is_known = ["lock-gpu", "lock_device_"].contains(&stem)
        || (stem.starts_with("lock_") && stem.ends_with("_device"));
    is_known && stem != name
}
