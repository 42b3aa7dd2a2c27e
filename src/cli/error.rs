//! Where errors become exit codes.

use crate::acquire::AcquireError;
use crate::commands::launch::LaunchError;
use crate::device::DeviceError;
use crate::pool::PoolError;
use crate::scheduler::JobError;
use crate::settings::SettingsError;
use crate::sys::{dir::FileError, process::Pid};
use crate::text::say;
use std::io::{self, ErrorKind};

const NO_GPU_IN_TIME: u8 = 75;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Acquire(#[from] AcquireError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    UsageLog(#[from] crate::commands::usage::UsageError),
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error("cannot run {program}: {source}")]
    Exec { program: String, source: io::Error },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("there is no process {0}; --pid takes the process that is to hold the GPUs")]
    NoSuchProcess(Pid),
    #[error("cannot tell which shell will evaluate this; name it with --pid")]
    NoShell,
    #[error("this is no Grid Engine or Slurm job; to take GPUs for this shell, add --gpus N")]
    NoJob,
    #[error("this node has no GPU `{0}`; `gpulock status` lists them")]
    NoSuchDevice(String),
    #[error("no hold matches {0}; `gpulock status` lists them")]
    NoSuchHold(String),
    #[error("only root can {0}")]
    NotRoot(&'static str),
    #[error("{name}={value} is not {expected}")]
    Variable { name: &'static str, value: String, expected: &'static str },
    /// The arguments parse, but do not fit together.
    #[error("{0}")]
    Usage(&'static str),
}

/// What a family of commands exits with.
pub struct Codes {
    failure: u8,
    pub usage: u8,
}

impl Codes {
    pub const PLAIN: Codes = Codes { failure: 1, usage: 2 };
    /// Those that pass on another command's status keep their own apart from it.
    pub const WRAPPER: Codes = Codes { failure: 125, usage: 125 };

    pub fn conclude(&self, result: Result<u8, Error>) -> u8 {
        let error = match result {
            Ok(code) => return code,
            Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return 0,
            Err(error) => error,
        };
        say(&error);
        match error {
            Error::Acquire(AcquireError::Shortage(_))
            | Error::Job(JobError::Acquire(AcquireError::Shortage(_))) => NO_GPU_IN_TIME,
            Error::Exec { source, .. } if source.kind() == ErrorKind::NotFound => NOT_FOUND,
            Error::Exec { .. } => CANNOT_EXECUTE,
            Error::Usage(_) => self.usage,
            _ => self.failure,
        }
    }
}
