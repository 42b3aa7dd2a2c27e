//! `gpulock usage`: who used what, summed from the log that root's hooks write.

mod log;
mod memory;
mod period;
mod repeats;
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
    NotARecord(LinePosition, LineFlaw),
    #[error("{0}: a newer gpulock wrote this in format {1}, and this one reads {VERSION}; upgrade it")]
    Newer(LinePosition, u32),
    #[error("{0}: this repeats {1}, and would count twice; leave the copy out, or merge with `sort -u`")]
    Repeated(LinePosition, LinePosition),
    #[error("{0}: only gzip can be unpacked here; unpack the logs, and pipe them to `gpulock usage -`")]
    Compressed(String),
    #[error(
        "there is not enough memory for this report; shorten it with --since and --until, or raise the limit"
    )]
    OutOfMemory,
}

/// How a line shows that gpulock did not write it.
#[derive(Debug, thiserror::Error)]
pub enum LineFlaw {
    #[error("it is no JSON object")]
    NoObject,
    #[error("it is too long")]
    TooLong,
    #[error("{}", .0.to_string().replace("line 1 ", ""))]
    Fields(serde_json::Error),
    #[error("its share is {0}")]
    Share(f64),
    #[error("a device used {0:?} J")]
    Energy(f64),
}

#[derive(Clone, Debug)]
pub struct LinePosition {
    file: PathBuf,
    line: u64,
}

impl fmt::Display for LinePosition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, line {}", self.file.display(), self.line)
    }
}
