//! Why a job gets no grant, and whose fault that is.

use super::{grid_engine::qmaster::AnswerError, slurm};
use crate::acquire::AcquireError;
use crate::device::DeviceError;
use crate::model::fault::{Fault, Lack};
use crate::pool::error::PoolError;
use crate::settings::Settings;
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
    #[error("{0}")]
    Settings(String),
    #[error("cannot ask the scheduler what the job booked: {0}")]
    Query(#[from] ChildError),
    #[error(transparent)]
    GridEngine(#[from] AnswerError),
    #[error(transparent)]
    Slurm(#[from] slurm::report::ScontrolError),
    #[error("the job booked {0} GPUs on this node; ask for a whole number, or for a fraction below one")]
    Amount(f64),
    #[error("the job's request cannot be met: {0}")]
    Unsuited(String),
    #[error("the scheduler offers {0} here, which the node does not have; `gpulock doctor` prints the fix")]
    NoSuchCard(String),
    #[error(
        "the scheduler picked GPU {0}, which this node does not have; compare its configuration with `gpulock status`"
    )]
    NoSuchPick(String),
    #[error(
        "Slurm picked GPU {0}, which the settings exclude; `gpulock doctor` prints the line for gres.conf"
    )]
    ExcludedPick(u32),
    #[error("Slurm picked GPU {0}: {1}")]
    FailedPick(u32, String),
    #[error("Slurm offers {0}, but {1}")]
    Overstated(String, String),
    #[error(
        "the Grid Engine hooks must run as root: set `prolog root@{0} prolog` and `epilog root@{0} epilog`"
    )]
    NotRoot(String),
    #[error("confine is on, but the job cannot be confined: {0}")]
    Unconfinable(String),
    #[error("cannot tell where systemd will run the job; take `{0}` out of its name, paths and arguments")]
    ImitatesScheduler(&'static str),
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

impl JobError {
    pub fn check_settings(settings: &Settings) -> Result<(), JobError> {
        settings.flaw.clone().map_or(Ok(()), |flaw| Err(JobError::Settings(flaw)))
    }

    pub fn fault(&self) -> Fault {
        use AcquireError::{Device, Impossible, OutOfService, Shortage};
        match self {
            JobError::Amount(_)
            | JobError::Unsuited(_)
            | JobError::ImitatesScheduler(_)
            | JobError::GridEngine(AnswerError::NotAnAmount { .. })
            | JobError::Slurm(slurm::report::ScontrolError::Ambiguous)
            | JobError::Query(ChildError::TooLong { .. }) => Fault::Job,
            JobError::Acquire(Impossible(_))
            | JobError::NoSuchCard(_)
            | JobError::NoSuchPick(_)
            | JobError::ExcludedPick(_) => Fault::Node(Lack::Count),
            JobError::Acquire(OutOfService(_) | Device(_))
            | JobError::Device(_)
            | JobError::FailedPick(..)
            | JobError::Overstated(..) => Fault::Node(Lack::WorkingGpus),
            JobError::Query(ChildError::Unrunnable { source, .. })
                if source.kind() == ErrorKind::NotFound =>
            {
                Fault::Node(Lack::SetUp)
            }
            JobError::Settings(_)
            | JobError::NotRoot(_)
            | JobError::Unconfinable(_)
            | JobError::Pool(PoolError::Unguarded(_))
            | JobError::Acquire(AcquireError::Pool(PoolError::Unguarded(_))) => Fault::Node(Lack::SetUp),
            // A user can bring these about, with a flood or with the job's limits, so they are never the node's.
            JobError::Acquire(
                Shortage(_) | AcquireError::Pool(_) | AcquireError::File(_) | AcquireError::Thread(_),
            )
            | JobError::Pool(_)
            | JobError::File(_)
            | JobError::Query(_)
            | JobError::GridEngine(_)
            | JobError::Slurm(_)
            | JobError::Unidentified
            | JobError::NeedsComplexes
            | JobError::Output(_)
            | JobError::Recorded(_) => Fault::Passing,
        }
    }
}
