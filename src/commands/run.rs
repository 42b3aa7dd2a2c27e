//! `gpulock run`: take GPUs, and become the command.

use super::Invocation;
use super::error::CommandError;
use super::take::TakeOptions;
use crate::model::variables;
use crate::sys::start;
use crate::text::say;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn run(invocation: &Invocation, options: &TakeOptions, command: &[OsString]) -> Result<u8, CommandError> {
    let settings = invocation.settings()?;
    let (grant, _) = options.take_for_command(
        &settings,
        invocation.privilege,
        options.devices(&settings)?,
        &command[0],
    )?;
    let variables = grant.hold.record.variables;
    variables::caveat(&variables).inspect(|caveat| say(caveat));
    Err(exec(Command::new(&command[0]).args(&command[1..]).envs(variables)))
}

/// Becomes `command`, or returns why not.
pub fn exec(command: &mut Command) -> CommandError {
    let source = start::hand_on(command).exec();
    CommandError::Exec { program: command.get_program().to_string_lossy().into_owned(), source }
}
