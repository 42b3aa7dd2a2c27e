use super::options::ShellOptions;
use super::{Error, Globals, print};
use crate::acquire::scope;
use crate::model::variables::{self, Inherited};
use crate::scheduler::{self, JobError, Role};
use crate::settings::Trust;

pub fn run(globals: &Globals, arguments: &ShellOptions) -> Result<u8, Error> {
    let host = globals.host(Trust::Environment)?;
    let holds = host.pools.holds()?;
    // A login shell under `run` is to keep its part of the job's GPUs.
    let is_nested =
        scope::enclosing(&holds, &Inherited::from_environment()).is_some_and(|it| it.record.job().is_none());
    if holds.is_empty() || is_nested {
        return Ok(0);
    }
    let shell = arguments.shell()?;
    let mut script = arguments.script(Some(&shell));
    let job = scheduler::surrounding(shell.id, Role::Script);
    let told = match job.map_or(Ok(None), |job| scheduler::recall(&host, &job.identity())) {
        Err(error @ JobError::Recorded(_)) => {
            print(&script.set_all(&variables::hiding(variables::has_amd_driver())).text)?;
            return Err(error.into());
        }
        told => told?,
    };
    let variables = told.or_else(|| scope::job_by_descent(&holds).map(|hold| hold.record.variables.clone()));
    print(&script.set_all(&variables.unwrap_or_default()).text).map(|()| 0)
}
