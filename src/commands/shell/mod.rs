//! `prolog`, `epilog` and `env` when a shell evaluates their output.

pub mod data;
pub mod dialect;
pub mod env;
pub mod epilog;
mod evaluator;
pub mod prolog;
mod saved;

use super::error::CommandError;
use super::exports;
use crate::model::variables::{ROCR, Variables};
use crate::settings::Settings;
use crate::sys::{self, process::Pid};
use dialect::{Dialect, Script};
use evaluator::Shell;

/// Which shell the output is for, where that is not left to be found out.
#[derive(Clone, Copy, Default)]
pub struct ShellChoice {
    pub dialect: Option<Dialect>,
    pub pid: Option<Pid>,
}

impl ShellChoice {
    fn shell(&self) -> Result<Shell, CommandError> {
        match self.pid {
            Some(pid) => Shell::with_pid(pid).ok_or(CommandError::NoSuchProcess(pid)),
            None => Shell::evaluating().ok_or(CommandError::NoShell),
        }
    }

    fn script(&self, shell: Option<&Shell>) -> Script {
        let reader = || self.pid.and_then(|_| Shell::evaluating()?.dialect);
        Script::new(
            self.dialect.or_else(reader).or(shell.and_then(|shell| shell.dialect)).unwrap_or(Dialect::Sh),
        )
    }
}

/// Adds the lines that give a shell what it was `granted`.
fn export<'a>(script: &'a mut Script, granted: &Variables, settings: &Settings) -> &'a mut Script {
    match exports::without_rocr(granted, settings) {
        Some(variables) => script.unset(ROCR).set_all(&variables),
        None => script.set_all(granted),
    }
}

/// If `shell` turns out only to pass `script` on, the shell that does evaluate it asks again itself.
fn ask_again_if_passed_on(shell: &Shell, script: &mut Script) {
    if shell.may_be_a_go_between && shell.dialect.is_some() {
        let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        script.repeat_if_gone(
            shell.id.pid,
            &[sys::own_program()].into_iter().chain(arguments).collect::<Vec<_>>(),
        );
    }
}
