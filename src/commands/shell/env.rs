//! `gpulock env`: repeats the variables of the job that the caller is in. It takes nothing.

use super::ShellChoice;
use crate::commands::error::CommandError;
use crate::commands::take::inherited_variables;
use crate::commands::{Invocation, enclosing, in_job, print, slurm_task};
use crate::device::has_amd_driver;
use crate::model::variables::{self, HOLD};
use crate::pool;
use crate::scheduler::{self, Role, error::JobError};
use crate::sys::mark;

pub fn run(invocation: &Invocation, choice: ShellChoice) -> Result<u8, CommandError> {
    let settings = invocation.settings()?;
    let holds = pool::all_holds(&settings)?;
    // A login shell under `run` is to keep its part of the job's GPUs.
    let enclosing = enclosing::hold(&holds, &inherited_variables(), invocation.privilege);
    let Ok(shell) = choice.shell() else {
        return if holds.is_empty() { Ok(0) } else { choice.shell().map(|_| 0) };
    };
    if enclosing.is_some_and(|it| it.record.job().is_none()) {
        return Ok(0);
    }
    let mut script = choice.script(Some(&shell));
    let job = scheduler::surrounding_job(Role::Script, invocation.privilege, shell.id);
    let told = match job.map_or(Ok(None), |scheduler| in_job::recall(&settings, &scheduler.job())) {
        Err(error @ JobError::Recorded(_)) => {
            print(&script.set_all(&variables::hiding(has_amd_driver())).text)?;
            return Err(error.into());
        }
        told => told?,
    };
    let Some(variables) =
        told.or_else(|| enclosing::job_by_descent(&holds).map(|hold| hold.record.variables.clone()))
    else {
        return Ok(0);
    };
    let variables = slurm_task::own_variables(&settings, Role::Script, variables)?;
    mark::set(shell.id.pid, variables::get(&variables, HOLD));
    print(&super::export(&mut script, &variables, &settings).text).map(|()| 0)
}
