use super::hook::{Hook, Step};
use super::options::{ShellOptions, ask_again_if_passed_on};
use super::{Codes, Error, Globals, print};
use crate::commands::shell::evaluator::Shell;
use crate::commands::shell::saved::Saved;
use crate::hook::journal::Ending;
use crate::pool::{Hold, Holder, Life, Side};
use crate::scheduler::slurm;
use crate::sys::process::Process;

pub fn run(globals: &Globals, arguments: &ShellOptions) -> u8 {
    match Hook::current(Step::Epilog) {
        Some(hook) => hook.run(globals),
        None => Codes::PLAIN.conclude(in_shell(globals, arguments)),
    }
}

fn in_shell(globals: &Globals, arguments: &ShellOptions) -> Result<u8, Error> {
    let shell = arguments.shell().inspect_err(|_| drop(print(&arguments.script(None).fail().text)))?;
    let mut script = arguments.script(Some(&shell));
    let released = release(globals, &shell);
    if released.is_err() {
        script.fail();
    } else {
        Saved::recall(shell.id.pid).inspect(|saved| saved.restore(&mut script));
        if matches!(released, Ok(false)) {
            ask_again_if_passed_on(&shell, &mut script);
        }
    }
    let printed = print(&script.text);
    released.and(printed).map(|()| 0)
}

/// Ends the shell's own hold, or if it has none, the hold of the job whose script it is.
fn release(globals: &Globals, shell: &Shell) -> Result<bool, Error> {
    let host = globals.host_for_shell()?;
    let release = |is_held: &dyn Fn(&Holder) -> bool| {
        let chosen = |hold: &Hold| hold.is_ours_to_end() && is_held(&hold.record.holder);
        crate::hook::release(&host, Side::Users, Ending::Epilog, chosen).map(|released| !released.is_empty())
    };
    Ok(release(&|holder| matches!(holder, Holder::Shell { process, .. } if *process == shell.id))?
        || release(&|holder| matches!(holder, Holder::Job(job) if is_script_of(job.life, shell)))?)
}

/// Not a subshell or one task among several, whose siblings would lose their GPUs.
fn is_script_of(life: Life, shell: &Shell) -> bool {
    match life {
        Life::Caller { process } => process == shell.id,
        Life::Keeper { process, .. } => {
            let step = || slurm::Step::served_by(&Process::of(process.pid)?);
            shell.parent == Some(process.pid) && step().is_none_or(|step| step.is_batch)
        }
        Life::Allocation => false,
    }
}
