//! Who used what: sums over the log that `crate::hook::usage` writes.

mod log;
mod overlap;
mod period;
pub mod report;
mod totals;

pub use log::{Reader, with_rotations};
pub use period::{Period, moment};
pub use totals::{By, Totals};

use crate::hook::usage_log::VERSION;
use crate::sys::dir::FileError;
use std::fmt;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0}: this is no line of a usage log ({1}); remove it, or name another file")]
    Foreign(Place, Foreign),
    #[error("{0}: a newer gpulock wrote this in format {1}, and this one reads {VERSION}; upgrade it")]
    Newer(Place, u32),
    #[error("{0}: this repeats {1}, and would count twice; leave the copy out, or merge with `sort -u`")]
    Repeated(Place, Place),
}

/// What gives away a line that gpulock did not write.
#[derive(Debug, thiserror::Error)]
pub enum Foreign {
    #[error("it is no JSON object")]
    NoObject,
    #[error("it is too long")]
    TooLong,
    #[error("{}", .0.to_string().replace("line 1 ", ""))]
    Fields(serde_json::Error),
    #[error("its share is {0}")]
    Share(f64),
}

#[derive(Clone, Debug)]
pub struct Place {
    file: PathBuf,
    line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, line {}", self.file.display(), self.line)
    }
}
