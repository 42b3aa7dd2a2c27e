//! `gpulock usage`: who used what, summed from the logs of root's hooks and of users.

mod log;
mod memory;
mod period;
pub mod recorder;
mod repeats;
mod report;
mod totals;
pub mod users;

use log::{Reader, with_rotations};
pub use period::{Period, moment};
pub use totals::By;
use totals::Totals;

use super::{Invocation, error::CommandError};
use crate::hook::usage_log::VERSION;
use crate::sys::dir::FileError;
use crate::text::say;
use std::fmt;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

pub enum UsageFormat {
    Table,
    Json,
    Csv,
}

pub fn run(
    invocation: &Invocation,
    files: Vec<PathBuf>,
    by: By,
    period: Period,
    format: UsageFormat,
) -> Result<u8, CommandError> {
    if period.is_empty() {
        return Err(CommandError::Usage(
            "--since must be earlier than --until; a date means the start of that day",
        ));
    }
    let files = if files.is_empty() { own_logs(invocation)? } else { files };
    let (mut reader, mut totals) = (Reader::default(), Totals::new(by, period));
    let mut users_reader = users::UsersReader::default();
    for file in &files {
        match users::is_users(file) {
            true => users_reader.read(file, &mut |entry| totals.add(entry))?,
            false => reader.read(file, |entry| totals.add(entry))?,
        }
    }
    reader.finish();
    users_reader.finish();

    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let written = match format {
        UsageFormat::Json => report::json(&totals, &mut out),
        UsageFormat::Csv => report::csv(&totals, &mut out),
        UsageFormat::Table => report::table(&totals, &mut out),
    };
    // Freeing a million jobs one by one would take as long as printing them.
    std::mem::forget(totals);
    written.and_then(|()| out.flush()).map(|()| 0).map_err(CommandError::Output)
}

fn own_logs(invocation: &Invocation) -> Result<Vec<PathBuf>, CommandError> {
    let settings = invocation.settings()?;
    let log = settings
        .usage_log
        .as_ref()
        .ok_or(CommandError::Usage("the setting usage_log is empty; name the files to read"))?;
    let mut files = with_rotations(log)?;
    files.extend(users::folder(&settings).filter(|folder| folder.is_dir()));
    if files.is_empty() {
        say(format_args!(
            "there is no {} yet; root's hooks write it when a job ends, and `gpulock doctor` says how to log \
             other holds",
            log.display()
        ));
    }
    Ok(files)
}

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
    #[error("it is missing field `scheduler`, `job` or `ended`")]
    NoJob,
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
