//! Why the probe has no answer. `gpulock` passes on the first 300 characters.

use crate::model::node::parse::InvalidNode;
use crate::sys::dir::FileError;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nvml_wrapper::error::NvmlError;
use std::{error::Error, io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("cannot use NVML at {}: {}; check nvml_library, and that nvidia-smi works", .0.display(), cause(.1))]
    Library(PathBuf, NvmlError),
    #[error(
        "there is an NVIDIA GPU at {0}, but NVML does not start: {cause}; install or reload the driver \
         until nvidia-smi works, or set nvml_library",
        cause = cause(.1)
    )]
    NvidiaDriver(String, NvmlError),
    #[error("there is an AMD accelerator at {0}, but no driver for it; load the amdgpu module")]
    AmdDriver(String),
    #[error(
        "there is an AMD accelerator at {0}, but /sys/class/kfd lists no GPU; look for amdgpu errors in dmesg"
    )]
    AmdNotListed(String),
    #[error("cannot tell which GPUs the node has: {0}")]
    Unreadable(#[from] FileError),
    #[error(
        "this process may open none of the node's GPUs; check the permissions of {0}, and what its \
         job or container was given"
    )]
    Forbidden(&'static str),
    #[error("cannot use the driver's list of devices: {0}; compare it with nvidia-smi -L or rocminfo")]
    Invalid(#[from] InvalidNode),
    #[error("cannot print the answer: {0}")]
    Output(#[from] io::Error),
}

fn cause(error: &NvmlError) -> String {
    let is_limited = getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY);
    let cause = match error.source() {
        Some(loader) => loader.to_string(),
        None => error.to_string(),
    };
    cause
        + if is_limited {
            " (first try without `ulimit -v`, which may leave the driver too little room)"
        } else {
            ""
        }
}
