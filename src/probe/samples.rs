//! The probe's side of the cache: writes a sample, and removes those of views that are no longer used.

use crate::device::cache::{Cache, Sample, file_name};
use nix::fcntl::OFlag;
use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

pub const FRESH_FOR: Duration = Duration::from_secs(2);
/// For a node with no GPU hardware, where only plugging a card in can change the answer.
pub const NO_HARDWARE_FRESH_FOR: Duration = Duration::from_secs(600);
const OTHER_VIEWS_KEPT: usize = 16;
/// Bounds the work that another user can cause by making files with our names.
const MOST_VIEWS_LISTED: usize = 1024;

/// For the holder of the cache's lock.
pub fn write(cache: &Cache, sample: &Sample) {
    remove_unused_views(cache);
    if let Ok(json) = serde_json::to_vec(sample) {
        let _ = cache.dir.replace(&file_name(cache.view, "json"), &json, 0o600);
    }
}

/// The file that the reader of other processes locks.
pub fn reader_lock_file(cache: &Cache) -> Option<File> {
    cache.open_private(&file_name(cache.view, "reader"), OFlag::O_CREAT)
}

/// Containers come and go, and each leaves a view behind.
fn remove_unused_views(cache: &Cache) {
    let mut views = BTreeSet::new();
    let _ = cache.dir.each_name(|name| {
        views.extend(own_view_in(name).filter(|&view| view != cache.view));
        views.len() < MOST_VIEWS_LISTED
    });
    if views.len() <= OTHER_VIEWS_KEPT {
        return;
    }
    let age = |view| {
        let sample = cache.open_private(&file_name(view, "json"), OFlag::O_RDONLY)?;
        sample.metadata().ok()?.modified().ok()?.elapsed().ok()
    };
    let mut by_age: Vec<_> =
        views.into_iter().map(|view| (age(view).unwrap_or(Duration::MAX), view)).collect();
    by_age.sort_unstable();
    for &(_, view) in by_age[OTHER_VIEWS_KEPT..].iter().filter(|(age, _)| *age > FRESH_FOR) {
        if let Some(lock) = cache.open_private(&file_name(view, "lock"), OFlag::O_CREAT)
            && lock.try_lock().is_ok()
        {
            for extension in ["json", "reader", "lock"] {
                let _ = cache.dir.remove(&file_name(view, extension));
            }
        }
    }
}

/// The view that a file is for, if the name is one of this user's.
fn own_view_in(name: &str) -> Option<u64> {
    let (stem, extension) = name.split_once('.')?;
    let view = u64::from_str_radix(stem.rsplit('-').next()?, 16).ok()?;
    (name == file_name(view, extension)).then_some(view)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::Node;
    use crate::sys;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;
    use std::time::SystemTime;

    fn sample(view: u64) -> Sample {
        Sample {
            view,
            began: Duration::ZERO,
            ended: Duration::ZERO,
            fresh_for: FRESH_FOR,
            has_utilisation: false,
            node: Node::default(),
            failure: None,
        }
    }

    fn written(folder: &Path, view: u64) -> Cache {
        let cache = Cache::open(folder, view).unwrap();
        cache.lock_file().unwrap();
        write(&cache, &sample(view));
        cache
    }

    #[test]
    fn trusts_no_file_that_others_could_have_written_or_locked() {
        let folder = tempfile::tempdir().unwrap();
        let cache = written(folder.path(), 1);
        let files = ["json", "lock"].map(|extension| folder.path().join(file_name(1, extension)));
        let trusted = || [cache.read().is_some(), cache.lock_file().is_some()];
        assert_eq!(trusted(), [true; 2]);
        for file in &files {
            if sys::uid() == 0 {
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
            let file = cache.dir.open_file(&file_name(cache.view, "json")).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(60 * age)).unwrap();
        }
        let probing = caches[39].lock_file().unwrap();
        probing.lock().unwrap();
        write(&caches[0], &sample(0));
        let kept: Vec<_> = caches.iter().filter_map(|cache| Some(cache.read()?.view)).collect();
        assert_eq!(kept, (0..=OTHER_VIEWS_KEPT as u64).chain([39]).collect::<Vec<_>>());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2 * kept.len());
    }
}
