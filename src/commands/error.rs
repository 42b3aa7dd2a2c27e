//! Why a command fails.

use crate::acquire::AcquireError;
use crate::commands::cancel::CancelError;
use crate::commands::launch::LaunchError;
use crate::device::DeviceError;
use crate::pool::error::PoolError;
use crate::scheduler::error::JobError;
use crate::settings::load::SettingsError;
use crate::sys::{dir::FileError, process::Pid};
use crate::text::limit_advice;
use std::io::{self};

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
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
    #[error(transparent)]
    Cancel(#[from] CancelError),
    #[error("cannot enforce --max-time: {0}{advice}", advice = limit_advice(.0).unwrap_or_default())]
    TimeLimit(io::Error),
    #[error("the process that enforced --max-time was killed, so the command was stopped")]
    TimerKilled,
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
