//! What the setting `confine` needs of the kernel. Nothing here changes a cgroup.

use super::Finding;
use crate::hook::confine::NO_CGROUPS;
use crate::sys::cgroup::Hierarchy;
use nix::sys::statvfs::{FsFlags, statvfs};

pub fn check() -> Finding {
    let fault = |problem: &str| Finding::fault(format_args!("confine is on, but {problem}"));
    let Some(hierarchy) = Hierarchy::of_this_machine() else {
        return fault(NO_CGROUPS).run(&["mount", "-t", "cgroup2", "none", "/sys/fs/cgroup"]);
    };
    let mount = hierarchy.mount().to_string_lossy();
    if statvfs(hierarchy.mount()).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY)) {
        return fault(&format!("{mount} is read-only")).run(&["mount", "-o", "remount,rw", &mount]);
    }
    let version = if hierarchy == Hierarchy::V1 { 1 } else { 2 };
    Finding::ok(format_args!("Grid Engine's jobs are confined through cgroup v{version}, in {mount}"))
}
