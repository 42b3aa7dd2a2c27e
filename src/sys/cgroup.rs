//! Cgroups, as folders of the kernel's file systems for them.

use super::device_program::{self, DeviceNumber};
use super::dir::{self, FileError, optional};
use super::process::{Pid, read};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const MOUNTS: &str = "/sys/fs/cgroup";
/// The second is where systemd puts v2 beside v1.
const V2_MOUNTS: [&str; 2] = [MOUNTS, "/sys/fs/cgroup/unified"];
const V1_DEVICES: &str = "/sys/fs/cgroup/devices";
/// The v1 tree by which systemd knows the processes of a unit.
const V1_SYSTEMD: &str = "/sys/fs/cgroup/systemd";
/// systemd has a file here for each scope that it knows.
const TRANSIENT_UNITS: &str = "/run/systemd/transient";
/// A v2 tree for a machine that has only v1. systemd does not know of it, so it moves no process in it.
pub const OWN_V2: Hierarchy = Hierarchy::V2("/run/gpulock-cgroup2");

/// The tree of cgroups that decides who may open a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hierarchy {
    V1,
    V2(&'static str),
}

impl Hierarchy {
    pub fn of_this_machine() -> Option<Hierarchy> {
        let v2 = V2_MOUNTS.into_iter().find(|mount| Path::new(mount).join("cgroup.controllers").exists());
        v2.map(Hierarchy::V2)
            .or_else(|| Path::new(V1_DEVICES).join("devices.deny").exists().then_some(Hierarchy::V1))
    }

    pub fn mount(self) -> &'static Path {
        Path::new(if let Hierarchy::V2(mount) = self { mount } else { V1_DEVICES })
    }

    pub fn cgroup_of(self, pid: Pid) -> dir::Result<PathBuf> {
        let file = PathBuf::from(format!("/proc/{pid}/cgroup"));
        let wanted = if self == Hierarchy::V1 { "devices" } else { "" };
        // A line is `NUMBER:CONTROLLERS:/PATH`.
        let path_in = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|it| it == wanted).then(|| self.mount().join(path))
        };
        let found =
            read(&file).and_then(|text| text.lines().find_map(path_in).ok_or(ErrorKind::InvalidData.into()));
        found.map_err(FileError::at("read", &file))
    }

    /// Makes opening any of `closed` fail with `EPERM` in `cgroup`. What its parent forbids stays forbidden.
    pub fn close_devices(self, cgroup: &Path, closed: &[DeviceNumber]) -> dir::Result<()> {
        match self {
            Hierarchy::V1 => write_each(&cgroup.join("devices.deny"), closed.iter().map(v1_rule)),
            Hierarchy::V2(_) => File::open(cgroup)
                .and_then(|folder| device_program::attach(&folder, closed))
                .map_err(FileError::at("attach a device program to", cgroup)),
        }
    }
}

fn v1_rule((major, minor): &DeviceNumber) -> String {
    format!("c {major}:{minor} rw")
}

/// Undoes `close_devices` for `devices`, except those that the parent forbids.
pub fn reopen_in_v1<'a>(
    cgroup: &Path,
    mut devices: impl Iterator<Item = &'a DeviceNumber>,
) -> dir::Result<()> {
    devices.try_for_each(|device| match write_each(&cgroup.join("devices.allow"), [v1_rule(device)]) {
        Err(error) if error.source.raw_os_error() == Some(Errno::EPERM as i32) => Ok(()),
        result => result,
    })
}

/// False for a v1 cgroup that allows only the devices on a list, as under systemd's `DeviceAllow=`.
pub fn allows_by_default(cgroup: &Path) -> dir::Result<bool> {
    let file = cgroup.join("devices.list");
    Ok(read(&file).map_err(FileError::at("read", &file))?.starts_with("a "))
}

/// `None` on a machine that has only v2.
pub fn in_systemds_v1_tree(path: impl AsRef<Path>) -> Option<PathBuf> {
    Path::new(V1_SYSTEMD).exists().then(|| Path::new(V1_SYSTEMD).join(path))
}

/// Under v1 each controller has a tree. For a cgroup in systemd's, this gives the same place in all of them.
pub fn in_all_v1_trees(cgroup: &Path) -> Vec<PathBuf> {
    let Ok(path) = cgroup.strip_prefix(V1_SYSTEMD) else { return Vec::new() };
    children(Path::new(MOUNTS)).map(|tree| tree.join(path)).collect()
}

/// Mounts [`OWN_V2`], unless it is there. It has no controllers, so it changes no limits.
pub fn mount_own_v2() -> dir::Result<()> {
    let folder = OWN_V2.mount();
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let is_mounted = || folder.join("cgroup.controllers").exists();
    if is_mounted() {
        return Ok(());
    }
    fs::create_dir_all(folder).map_err(FileError::at("make", folder))?;
    let mounted = mount(Some("cgroup2"), folder, Some("cgroup2"), flags, None::<&str>);
    // Another job's prolog may have been quicker.
    if is_mounted() { Ok(()) } else { mounted.map_err(FileError::at("mount cgroup v2 on", folder)) }
}

/// Fails if a cgroup of that name is in use.
pub fn make(cgroup: &Path) -> dir::Result<()> {
    remove(cgroup)?;
    fs::create_dir_all(cgroup).map_err(FileError::at("make", cgroup))
}

/// Fails while a process is in `cgroup` or below it, and while it is a scope that systemd has yet to remove.
pub fn remove(cgroup: &Path) -> dir::Result<()> {
    // These go first: under v1, systemd hears of a scope's end only once it has no cgroups inside.
    children(cgroup).try_for_each(|child| remove(&child))?;
    // systemd watches that cgroup to learn of the scope's end, and would miss it.
    if cgroup.file_name().is_some_and(|name| Path::new(TRANSIENT_UNITS).join(name).exists())
        && cgroup.exists()
    {
        return Err(FileError::at("remove", cgroup)(Errno::EBUSY));
    }
    optional(fs::remove_dir(cgroup).map_err(FileError::at("remove", cgroup))).map(drop)
}

pub fn move_into(cgroup: &Path, pid: Pid) -> dir::Result<()> {
    write_each(&cgroup.join("cgroup.procs"), [pid.to_string()])
}

/// The processes in `cgroup` and below it.
pub fn members(cgroup: &Path) -> Vec<Pid> {
    let listed = read(cgroup.join("cgroup.procs")).unwrap_or_default();
    // A process of another PID namespace is listed as 0.
    let own = listed.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0);
    own.chain(children(cgroup).flat_map(|child| members(&child))).collect()
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path())
}

/// The kernel takes one item with each write.
fn write_each(path: &Path, items: impl IntoIterator<Item = String>) -> dir::Result<()> {
    let file = File::options().write(true).open(path);
    file.and_then(|mut file| items.into_iter().try_for_each(|item| file.write_all(item.as_bytes())))
        .map_err(FileError::at("write to", path))
}
