//! What the setting `confine` needs of the kernel. Nothing here changes a cgroup.

use super::Finding;
use crate::hook::confine::NO_CGROUPS;
use crate::sys::cgroup::{Hierarchy, OWN_V2};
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
    let through = match hierarchy {
        Hierarchy::V1 => {
            format!("v1, in {mount}; those with systemd scopes, in {}", OWN_V2.mount().display())
        }
        Hierarchy::V2(_) => format!("v2, in {mount}"),
    };
    Finding::ok(format_args!("Grid Engine's jobs are confined through cgroup {through}"))
}
