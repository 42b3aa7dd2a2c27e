//! Whether this process is root. It is looked up once, in `cli`, and passed down from there.

use nix::unistd::{getegid, geteuid, setegid, seteuid};
use std::os::unix::fs::MetadataExt;

/// Proof of being root. Whatever changes the jobs' pool asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Root(Root),
    User,
}

impl Privilege {
    /// Under `unshare -r` a user is called root, but the system's files are still somebody else's.
    pub fn of_this_process() -> Privilege {
        let owns_the_system = || std::fs::metadata("/").map_or(true, |it| it.uid() != OVERFLOW_UID);
        if super::uid() == 0 && owns_the_system() { Privilege::Root(Root(())) } else { Privilege::User }
    }

    pub fn root(self) -> Option<Root> {
        match self {
            Privilege::Root(root) => Some(root),
            Privilege::User => None,
        }
    }

    pub fn is_root(self) -> bool {
        self.root().is_some()
    }
}

/// Runs `work` with root's effective ids, in a process whose real id is root's. `None` in any other.
pub fn as_root<T>(work: impl FnOnce(Root) -> T) -> Option<T> {
    let (user, group) = (geteuid(), getegid());
    seteuid(0.into()).and_then(|()| setegid(0.into())).ok()?;
    let result = work(Root(()));
    setegid(group).and_then(|()| seteuid(user)).ok().map(|()| result)
}

/// The owner that the kernel shows for files of users outside this user namespace.
const OVERFLOW_UID: u32 = 65534;
