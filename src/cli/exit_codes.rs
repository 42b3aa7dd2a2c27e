//! Where errors become exit codes.

use crate::acquire::AcquireError;
use crate::commands::error::CommandError;
use crate::scheduler::error::JobError;
use crate::text::say;
use std::io::ErrorKind;

const NO_GPU_IN_TIME: u8 = 75;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What a family of commands exits with.
pub struct Codes {
    failure: u8,
    pub usage: u8,
}

impl Codes {
    pub const PLAIN: Codes = Codes { failure: 1, usage: 2 };
    /// Those that pass on another command's status keep their own apart from it.
    pub const WRAPPER: Codes = Codes { failure: 125, usage: 125 };

    pub fn conclude(&self, result: Result<u8, CommandError>) -> u8 {
        let error = match result {
            Ok(code) => return code,
            Err(CommandError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return 0,
            Err(error) => error,
        };
        say(&error);
        match error {
            CommandError::Acquire(AcquireError::Shortage(_))
            | CommandError::Job(JobError::Acquire(AcquireError::Shortage(_))) => NO_GPU_IN_TIME,
            CommandError::Exec { source, .. } if source.kind() == ErrorKind::NotFound => NOT_FOUND,
            CommandError::Exec { .. } => CANNOT_EXECUTE,
            CommandError::Usage(_) => self.usage,
            _ => self.failure,
        }
    }
}
