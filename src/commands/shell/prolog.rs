//! `eval "$(gpulock prolog)"`: GPUs for the calling shell, or what its job booked.

use super::data::DataFormat;
use super::evaluator::Shell;
use super::saved::Saved;
use super::{ShellChoice, ask_again_if_passed_on, export};
use crate::acquire::{AcquireError, Grant};
use crate::commands::error::CommandError;
use crate::commands::take::{TakeOptions, inherited_variables};
use crate::commands::{Invocation, enclosing, in_job, print, release};
use crate::device::has_amd_driver;
use crate::model::record::Holder;
use crate::model::variables::{self, HOLD, Variables};
use crate::pool;
use crate::scheduler::{self, Role};
use crate::settings::Settings;
use crate::sys::{last_words, mark, privilege::Privilege};
use crate::text::say;
use std::io::IsTerminal;

/// Whom `prolog` prints for.
#[derive(Clone, Copy, Default)]
pub struct PrologOutput {
    pub choice: ShellChoice,
    /// For a program, in place of a shell's lines.
    pub data: Option<DataFormat>,
}

impl PrologOutput {
    fn success(&self, variables: &Variables, settings: &Settings, shell: &Shell) -> String {
        if let Some(format) = self.data {
            return format.granting(variables, settings);
        }
        let mut script = self.choice.script(Some(shell));
        ask_again_if_passed_on(shell, export(&mut script, variables, settings));
        script.text
    }

    /// Work that goes on after a failed `prolog` must not find every GPU.
    fn failure(&self, shell: Option<&Shell>) -> String {
        let (mut hiding, inherited) = (variables::hiding(has_amd_driver()), inherited_variables());
        let hold_id = variables::get(&inherited, HOLD).unwrap_or_default();
        hiding.extend(shell.map(|shell| Saved::recall_or_take(shell.id.pid).variable(hold_id)));
        match self.data {
            Some(format) => format.text(&hiding),
            None => self.choice.script(shell).set_all(&hiding).fail().text.clone(),
        }
    }
}

/// Without `has_count` the shell gets what its job booked, and the options say only how to wait for and name it.
pub fn run(
    invocation: &Invocation,
    options: &TakeOptions,
    has_count: bool,
    output: PrologOutput,
) -> Result<u8, CommandError> {
    let shell = output.choice.shell().inspect_err(|_| misuse(output))?;
    let failure = output.failure(Some(&shell));
    // A shell that evaluated nothing would take a cancelled request for a success.
    last_words::on_sigterm(failure.clone());
    deliver(invocation, options, has_count, output, &shell).inspect_err(|_| drop(print(&failure))).map(|()| 0)
}

/// The answer to arguments that do not parse, or that name no process.
pub fn misuse(output: PrologOutput) {
    let _ = print(&output.failure(Shell::evaluating().as_ref()));
}

fn deliver(
    invocation: &Invocation,
    options: &TakeOptions,
    has_count: bool,
    output: PrologOutput,
    shell: &Shell,
) -> Result<(), CommandError> {
    if options.request.max_time.is_some() {
        return Err(CommandError::Usage("--max-time cannot stop a shell; use `gpulock run --max-time`"));
    }
    let (settings, privilege) = (invocation.settings_for_shell()?, invocation.privilege);
    let saved = Saved::recall_or_take(shell.id.pid);
    let grant =
        has_count.then(|| for_shell(&settings, privilege, options, shell, &saved.earlier)).transpose()?;
    let variables = match &grant {
        Some(grant) => grant.hold.record.variables.clone(),
        None => for_job(&settings, privilege, options, shell)?,
    };
    let hold_id = variables::get(&variables, HOLD);
    let told = [variables.clone(), vec![saved.variable(hold_id.unwrap_or_default())]].concat();
    if let Err(error) = print(&output.success(&told, &settings, shell)) {
        if let Some(Grant { hold, lifeline: Some(_) }) = grant {
            release::from_users_pool(&settings, |it| it.identity() == hold.identity())?;
        }
        return Err(error);
    }
    mark::set(shell.id.pid, hold_id);
    variables::caveat(&variables).inspect(|caveat| say(caveat));
    // A shell's lines ask again if the shell only passes them on, and a program reads its data itself.
    let may_end_too_soon = shell.may_be_a_go_between && shell.dialect.is_some() == output.data.is_some();
    if std::io::stdout().is_terminal() && output.data.is_none() {
        say("these GPUs are held now, but the lines above take effect only through eval");
    } else if may_end_too_soon {
        say(format_args!(
            "the hold ends with {} (pid {}); --pid names another holder",
            shell.program, shell.id.pid
        ));
    }
    Ok(())
}

fn for_shell(
    settings: &Settings,
    privilege: Privilege,
    options: &TakeOptions,
    shell: &Shell,
    inherited: &Variables,
) -> Result<Grant, AcquireError> {
    let asked = options.request.to_string();
    let holder = Holder::Shell { process: shell.id, program: shell.program.clone(), request: asked.clone() };
    let (grant, _) = options.take(settings, privilege, options.devices(settings)?, holder, inherited)?;
    match &grant.hold.record.holder {
        Holder::Shell { request: held, .. } if *held != asked => Err(AcquireError::Impossible(format!(
            "this shell already holds {held}; evaluate `gpulock epilog` before asking for {asked}"
        ))),
        _ => Ok(grant),
    }
}

fn for_job(
    settings: &Settings,
    privilege: Privilege,
    options: &TakeOptions,
    shell: &Shell,
) -> Result<Variables, CommandError> {
    if options.request.chooses_devices() {
        return Err(CommandError::Usage("add --gpus N; without it, prolog gives a job what it booked"));
    }
    let (ids, job_wait) =
        (options.ids.unwrap_or(settings.ids), options.patience.unwrap_or(settings.job_wait));
    let settings = Settings { ids, job_wait, ..settings.clone() };
    if let Some(scheduler) = scheduler::surrounding_job(Role::Script, privilege, shell.id) {
        return Ok(in_job::grant(&settings, scheduler.as_ref())?.unwrap_or_default());
    }
    let holds = pool::all_holds(&settings)?;
    Ok(enclosing::job_by_descent(&holds).ok_or(CommandError::NoJob)?.record.variables.clone())
}
