//! Starts a job or task as Grid Engine would have without a `starter_method`.

use super::folder::JobFolder;
use crate::sys::process;
use std::env::{var, var_os};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub fn command(program: &OsStr, arguments: &[OsString], folder: Option<&JobFolder>) -> Command {
    let is_set = |key| folder.and_then(|folder| folder.config(key)) == Some("1");
    let queue_shell = var_os("SGE_STARTER_SHELL_PATH");
    // `qrsh` names no shell, and runs its command through the user's own.
    let is_remote = queue_shell.as_ref().is_some_and(|shell| shell.is_empty());
    let shell = if is_remote { var_os("SHELL") } else { queue_shell };
    let is_command_line = is_remote || is_set("handle_as_binary");
    let runs_itself = match is_command_line {
        true if is_remote => qrsh_wants_no_shell().unwrap_or_else(|| is_set("no_shell")),
        true => is_set("no_shell"),
        false => var("SGE_STARTER_SHELL_START_MODE").as_deref() == Ok("unix_behavior"),
    };
    let Some(shell) = shell.filter(|_| !runs_itself) else {
        let mut command = Command::new(program);
        command.args(arguments);
        return command;
    };
    let mut command = Command::new(&shell);
    if var("SGE_STARTER_USE_LOGIN_SHELL").as_deref() == Ok("true") {
        let name = Path::new(&shell).file_name().unwrap_or_default();
        command.arg0([OsStr::new("-"), name].join(OsStr::new("")));
    }
    let words = || [program].into_iter().chain(arguments.iter().map(AsRef::as_ref));
    if is_command_line {
        command.arg("-c").arg(words().collect::<Vec<_>>().join(OsStr::new(" ")));
    } else {
        command.args(words());
    }
    command
}

/// Only qrsh_starter's arguments tell of `qrsh -noshell`. In a parallel task, `config` speaks of the whole job.
fn qrsh_wants_no_shell() -> Option<bool> {
    let starter = process::ancestors().find(|process| process.name == "qrsh_starter")?;
    let arguments = process::read(format!("/proc/{}/cmdline", starter.pid)).ok()?;
    Some(arguments.split('\0').any(|argument| argument == "noshell"))
}
