//! Why the node's devices are unknown.

use crate::model::node::parse::InvalidNode;
use crate::sys::dir::FileError;
use humantime::format_duration;
use std::os::unix::process::ExitStatusExt;
use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("{0}; --simulate takes a number of GPUs, or a file saved from gpulock-probe")]
    ReplayUnreadable(#[from] FileError),
    #[error("cannot replay {}: {source}; save the output of gpulock-probe again", path.display())]
    ReplayInvalid { path: PathBuf, source: InvalidNode },
    #[error(
        "cannot run {program}: {source}{}",
        crate::text::limit_advice(source).unwrap_or("; install gpulock-probe in the same folder as gpulock")
    )]
    ProbeUnrunnable { program: String, source: io::Error },
    #[error(
        "the GPU driver gave gpulock-probe no answer within {}; see whether nvidia-smi hangs too, \
         and if it is only slow, turn on persistence mode",
        format_duration(*.0)
    )]
    TimedOut(Duration),
    #[error("gpulock-probe crashed ({0}); run it by hand, and look for driver errors in dmesg")]
    ProbeCrashed(ExitStatus),
    #[error("cannot use the answer of gpulock-probe: {0}; check that it is of the same release as gpulock")]
    ProbeGarbled(#[from] InvalidNode),
    /// The probe's own diagnosis, which includes the next step.
    #[error("{0}")]
    Driver(String),
}

impl DeviceError {
    /// Whether the probe was killed or could not be started, as when jobs use up the machine's memory.
    pub fn may_come_from_overload(&self) -> bool {
        match self {
            DeviceError::ProbeUnrunnable { source, .. } => source.kind() != io::ErrorKind::NotFound,
            DeviceError::ProbeCrashed(status) => {
                matches!(status.signal(), Some(nix::libc::SIGKILL | nix::libc::SIGTERM))
            }
            _ => false,
        }
    }
}
