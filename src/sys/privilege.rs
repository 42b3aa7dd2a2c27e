//! Whether this process is root. It is looked up once, in `cli`, and passed down from there.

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

/// The owner that the kernel shows for files of users outside this user namespace.
const OVERFLOW_UID: u32 = 65534;
