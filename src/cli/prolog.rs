use super::hook::{Hook, Step};
use super::options::{RequestOptions, ShellOptions, ask_again_if_passed_on};
use super::{Codes, Error, Globals, print};
use crate::acquire::{Claim, acquire, scope};
use crate::commands::shell::dialect::Script;
use crate::commands::shell::evaluator::Shell;
use crate::commands::shell::saved::Saved;
use crate::host::Host;
use crate::model::variables::{self, HOLD, Inherited, Variables};
use crate::pool::{Hold, Holder, Record, Side};
use crate::scheduler::{self, Role};
use crate::text::say;
use std::io::IsTerminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    request: RequestOptions,
    #[command(flatten)]
    shell: ShellOptions,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> u8 {
    if arguments.request.gpus.is_none()
        && let Some(hook) = Hook::current(Step::Prolog)
    {
        return hook.run(globals);
    }
    let shell = match arguments.shell.shell() {
        Ok(shell) => shell,
        Err(error) => return fail(arguments.shell.script(None), Shell::evaluating().as_ref(), error),
    };
    let delivered = deliver(globals, arguments, &shell);
    delivered.map_or_else(|error| fail(arguments.shell.script(Some(&shell)), Some(&shell), error), |()| 0)
}

/// The answer to arguments that do not parse.
pub fn misuse() -> u8 {
    match Hook::current(Step::Prolog) {
        Some(Hook::Slurm(crate::scheduler::slurm::hooks::Hook::Prolog)) => return 0,
        Some(_) => {}
        None => {
            let shell = Shell::evaluating();
            hide(ShellOptions::default().script(shell.as_ref()), shell.as_ref());
        }
    }
    Codes::PLAIN.usage
}

fn deliver(globals: &Globals, arguments: &Arguments, shell: &Shell) -> Result<(), Error> {
    let options = &arguments.request;
    let mut host = globals.host_for_shell()?;
    let saved = Saved::recall_or_take(shell.id.pid);
    let (variables, new_hold) = match options.gpus {
        Some(_) => for_shell(&host, options, shell, &saved.earlier)?,
        None if options.chooses_devices() => {
            Err(Error::Usage("add --gpus N; without it, prolog gives a job what it booked"))?
        }
        None => {
            host.settings.ids = options.ids.unwrap_or(host.settings.ids);
            host.settings.job_wait = options.wait_limit().unwrap_or(host.settings.job_wait);
            (for_job(&host, shell)?, None)
        }
    };
    let mut script = arguments.shell.script(Some(shell));
    let hold_id = variables.iter().find(|(name, _)| name == HOLD).map_or("", |(_, id)| id);
    saved.keep(script.set_all(&variables), hold_id);
    ask_again_if_passed_on(shell, &mut script);
    if let Err(error) = print(&script.text) {
        if let Some(hold) = new_hold {
            crate::hook::take_back(&host, &hold)?;
        }
        return Err(error);
    }
    variables::caveat(&variables).inspect(|caveat| say(caveat));
    if std::io::stdout().is_terminal() {
        say("these GPUs are held now, but the lines above take effect only through eval");
    } else if shell.may_be_a_go_between && shell.dialect.is_none() {
        say(format_args!(
            "the hold ends with {} (pid {}); --pid names another holder",
            shell.program, shell.id.pid
        ));
    }
    Ok(())
}

/// Also returns the hold, if it is new.
fn for_shell(
    host: &Host,
    options: &RequestOptions,
    shell: &Shell,
    inherited: &Inherited,
) -> Result<(Variables, Option<Hold>), Error> {
    let request = options.request();
    let holder =
        Holder::Shell { process: shell.id, program: shell.program.clone(), request: request.to_string() };
    let claim = Claim {
        side: Side::Users,
        record: Record::new(&host.settings.node, holder),
        request: &request,
        patience: options.patience(),
        inherited,
        style: options.style(host, inherited),
    };
    let (grant, _) = acquire(host, host.devices_for(&request)?, &claim)?;
    Ok((grant.variables, grant.lifeline.map(|_| grant.hold)))
}

fn for_job(host: &Host, shell: &Shell) -> Result<Variables, Error> {
    if let Some(job) = scheduler::surrounding(shell.id, Role::Script) {
        return Ok(scheduler::grant(host, job.as_ref())?.unwrap_or_default());
    }
    let holds = host.pools.holds()?;
    Ok(scope::job_by_descent(&holds).ok_or(Error::NoJob)?.record.variables.clone())
}

fn fail(script: Script, shell: Option<&Shell>, error: Error) -> u8 {
    hide(script, shell);
    Codes::PLAIN.conclude(Err(error))
}

/// Work that goes on after a failed `prolog` must not find every GPU.
fn hide(mut script: Script, shell: Option<&Shell>) {
    script.set_all(&variables::hiding(variables::has_amd_driver()));
    if let Some(shell) = shell {
        let hold = Inherited::from_environment();
        Saved::recall_or_take(shell.id.pid).keep(&mut script, hold.get(HOLD).unwrap_or_default());
    }
    let _ = print(&script.fail().text);
}
