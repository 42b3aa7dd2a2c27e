//! Tells apart callers for which the probe would give different answers.

use crate::sys::{self, dir::Dir};
use nix::unistd::{AccessFlags, access};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A digest of everything that decides what a probe started by this process would see.
pub fn fingerprint(library: Option<&Path>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), sys::boot_id(), library).hash(&mut hasher);
    // Another root has other libraries, and another PID namespace sees other processes.
    std::fs::metadata("/").map(|root| (root.dev(), root.ino())).ok().hash(&mut hasher);
    sys::process::pid_namespace().hash(&mut hasher);
    usable_device_files(Path::new("/dev")).hash(&mut hasher);
    hasher.finish()
}

/// Also asks the device cgroup, and unlike opening the file, does not wake the driver.
pub fn may_open(file: &Path) -> bool {
    access(file, AccessFlags::R_OK).is_ok()
}

/// False in a Slurm step that `ConstrainDevices` gives none of its job's GPUs.
pub fn may_open_any_gpu(dev: &Path) -> bool {
    let is_gpu = |name: &String| ["nvidia", "dri/renderD"].contains(&name.trim_end_matches(char::is_numeric));
    usable_device_files(dev).iter().any(is_gpu)
}

fn usable_device_files(dev: &Path) -> Vec<String> {
    let mut names = names_in(dev, |name| name.starts_with("nvidia") || name == "kfd");
    for (sign, folder, prefix) in [("kfd", "dri", "renderD"), ("nvidia-caps", "nvidia-caps", "nvidia-cap")] {
        if names.iter().any(|name| name == sign) {
            let inner = names_in(&dev.join(folder), |name| name.starts_with(prefix));
            names.extend(inner.iter().map(|name| format!("{folder}/{name}")));
        }
    }
    names.retain(|name| may_open(&dev.join(name)));
    names.sort_unstable();
    names
}

fn names_in(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let mut names = Vec::new();
    let collect = |name: &str| {
        names.extend(wanted(name).then(|| name.to_owned()));
        true
    };
    // A folder that cannot be listed gives access to nothing.
    let _ = Dir::open(folder).and_then(|folder| folder.each_name(collect));
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_view_is_the_gpu_files_that_can_be_opened() {
        let dev = tempfile::tempdir().unwrap();
        for name in ["tty0", "nvidia3", "kfd", "dri/card0", "dri/renderD128", "nvidia-caps/nvidia-cap21"] {
            let file = dev.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink("gone", dev.path().join("nvidia4")).unwrap();
        let expected = ["dri/renderD128", "kfd", "nvidia-caps", "nvidia-caps/nvidia-cap21", "nvidia3"];
        assert_eq!(usable_device_files(dev.path()), expected);
    }
}
