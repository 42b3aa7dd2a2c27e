//! `gpulock run`: take GPUs, and become the command.

use super::error::CommandError;
use super::take::TakeOptions;
use super::{Invocation, exports, time_limit, traps};
use crate::model::variables;
use crate::sys::start;
use crate::text::say;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn run(invocation: &Invocation, options: &TakeOptions, words: &[OsString]) -> Result<u8, CommandError> {
    let settings = invocation.settings()?;
    traps::warning(words).inspect(|warning| say(warning));
    let (grant, _) =
        options.take_for_command(&settings, invocation.privilege, options.devices(&settings)?, &words[0])?;
    let variables = &grant.hold.record.variables;
    variables::caveat(variables).inspect(|caveat| say(caveat));
    let mut command = Command::new(&words[0]);
    exports::give(command.args(&words[1..]), variables, &settings);
    start(&mut command, options)
}

/// Becomes `command`, unless it has a time limit.
pub fn start(command: &mut Command, options: &TakeOptions) -> Result<u8, CommandError> {
    match options.request.max_time {
        Some(limit) => time_limit::run(command, limit, options.ends_with_process),
        None => Err(exec(command)),
    }
}

/// Becomes `command`, or returns why not.
pub fn exec(command: &mut Command) -> CommandError {
    let source = start::hand_on(command).exec();
    CommandError::Exec { program: command.get_program().to_string_lossy().into_owned(), source }
}
