//! A FIFO whose writing end stands for a holder or a waiter.
//!
//! Only its owner can open it for writing. Anyone can test it, or sleep until the last writer is
//! gone, from any PID namespace and on any kernel, and one `poll` can watch many.

use super::dir::{self, Dir, retry};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::fs::File;
use std::io::{self, ErrorKind, Read};

/// Shell scripts name descriptors below this by number.
const INHERITED_FROM: i32 = 100;

pub struct Lifeline(pub File);

impl Lifeline {
    pub fn make(dir: &Dir, name: &str) -> dir::Result<Lifeline> {
        dir.make_fifo(name, dir::STICKY | 0o644)?;
        Lifeline::open(dir, name)
    }

    pub fn open(dir: &Dir, name: &str) -> dir::Result<Lifeline> {
        dir.open_with(name, OFlag::O_RDWR, 0).map(Lifeline)
    }

    /// Lets the programs that this process becomes or starts keep it open.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        let copy_from = |lowest| fcntl(&self.0, FcntlArg::F_DUPFD(lowest));
        Ok(copy_from(INHERITED_FROM).or_else(|_| copy_from(3)).map(drop)?)
    }

    /// Asks a reading end whether a writer remains.
    pub fn is_held(mut reader: &File) -> bool {
        !matches!(retry(|| reader.read(&mut [0; 512])), Ok(0))
    }

    /// One that exists but cannot be tested counts as held.
    pub fn is_held_at(dir: &Dir, name: &str) -> bool {
        match dir.open_file(name) {
            Ok(reader) => Lifeline::is_held(&reader),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }
}
