//! `eval "$(gpulock epilog)"`: gives back what the calling shell holds.

use super::evaluator::Shell;
use super::saved::Saved;
use super::{ShellChoice, ask_again_if_passed_on};
use crate::commands::error::CommandError;
use crate::commands::{Invocation, print, release};
use crate::model::record::{Holder, Until};
use crate::pool::hold::Hold;
use crate::scheduler::slurm::step::Step;
use crate::sys::{mark, process::Process};

pub fn run(invocation: &Invocation, choice: ShellChoice) -> Result<u8, CommandError> {
    let shell = choice.shell().inspect_err(|_| drop(print(&choice.script(None).fail().text)))?;
    let mut script = choice.script(Some(&shell));
    let released = release(invocation, &shell);
    if let Ok(hold) = &released {
        Saved::recall(shell.id.pid).inspect(|saved| saved.restore(&mut script));
        match hold {
            Some(Hold { record, .. }) => mark::set(shell.id.pid, record.holder.level(&record.inside)),
            None => ask_again_if_passed_on(&shell, &mut script),
        }
    } else {
        script.fail();
    }
    let printed = print(&script.text);
    released.and(printed).map(|()| 0)
}

/// Ends the shell's own hold, or if it has none, the hold of the job whose script it is.
fn release(invocation: &Invocation, shell: &Shell) -> Result<Option<Hold>, CommandError> {
    let settings = invocation.settings_for_shell()?;
    let release = |is_held: &dyn Fn(&Holder) -> bool| {
        let chosen =
            |hold: &Hold| release::may_end(hold, invocation.privilege) && is_held(&hold.record.holder);
        release::from_users_pool(&settings, chosen).map(|mut released| released.pop())
    };
    Ok(match release(&|holder| matches!(holder, Holder::Shell { process, .. } if *process == shell.id))? {
        None => release(&|holder| matches!(holder, Holder::Job(job) if is_script_of(job.until, shell)))?,
        own => own,
    })
}

/// Not a subshell or one task among several, whose siblings would lose their GPUs.
fn is_script_of(until: Until, shell: &Shell) -> bool {
    match until {
        Until::CallerEnds { process } => process == shell.id,
        Until::SupervisorEnds { process, .. } => {
            let step = || Step::served_by(&Process::of(process.pid)?);
            shell.parent == Some(process.pid) && step().is_none_or(|step| step.is_batch)
        }
        Until::Epilog => false,
    }
}
