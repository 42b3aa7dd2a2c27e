//! Why a job gets no grant, and whose fault that is.

use super::{grid_engine, slurm};
use crate::acquire::AcquireError;
use crate::device::DeviceError;
use crate::pool::error::PoolError;
use crate::settings::load::SettingsError;
use crate::sys::{child::ChildError, dir::FileError};
use std::io::ErrorKind;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Acquire(#[from] AcquireError),
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error("the job booked GPUs, but {0}")]
    Device(#[from] DeviceError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("cannot ask the scheduler what the job booked: {0}")]
    Query(#[from] ChildError),
    #[error(transparent)]
    GridEngine(#[from] grid_engine::qmaster::AnswerError),
    #[error(transparent)]
    Slurm(#[from] slurm::report::ScontrolError),
    #[error("the job booked {0} GPUs on this node; ask for a whole number, or for a fraction below one")]
    Amount(f64),
    #[error(
        "the scheduler picked GPU {0}, which this node does not have; compare its configuration with `gpulock status`"
    )]
    NoSuchPick(String),
    #[error(
        "Slurm picked GPU {0}, which the settings exclude; `gpulock doctor` prints the line for gres.conf"
    )]
    ExcludedPick(u32),
    #[error(
        "the Grid Engine hooks must run as root: set `prolog root@{0} prolog` and `epilog root@{0} epilog`"
    )]
    NotRoot(String),
    #[error(
        "confine is on, but Grid Engine gave the job no additional group; add ENABLE_ADDGRP_KILL=true to execd_params"
    )]
    NoGroupToConfine,
    #[error("cannot tell which job this is; this command is for the scheduler to run")]
    Unidentified,
    #[error(
        "qstat's plain listing does not say whether the resource is booked per slot or per job; use `qstat -j JOB -xml`, or add --complexes"
    )]
    NeedsComplexes,
    #[error("cannot write the job's variables: {0}")]
    Output(std::io::Error),
    /// What an earlier hook or task was refused with.
    #[error("{0}")]
    Recorded(String),
}

/// Whose fault a refusal is. That alone decides what the scheduler is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Nobody's: it may work later, or on another node.
    Passing,
    /// The job has to change.
    Job,
    /// The installation has to change. No job may be able to cause this.
    Node,
}

impl JobError {
    pub fn fault(&self) -> Fault {
        match self {
            JobError::Acquire(AcquireError::Impossible(_))
            | JobError::Amount(_)
            | JobError::Query(ChildError::TooLong { .. }) => Fault::Job,
            JobError::Query(ChildError::Unrunnable { source, .. })
                if source.kind() == ErrorKind::NotFound =>
            {
                Fault::Node
            }
            // The owner's limits can make any read fail, so only these failures count.
            JobError::Settings(SettingsError::File(error))
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                Fault::Passing
            }
            JobError::Settings(_)
            | JobError::NotRoot(_)
            | JobError::NoGroupToConfine
            | JobError::Pool(PoolError::Unguarded(_))
            | JobError::Acquire(AcquireError::Pool(PoolError::Unguarded(_))) => Fault::Node,
            _ => Fault::Passing,
        }
    }
}
