use super::{Codes, Globals, run};
use crate::model::variables::Variables;
use crate::scheduler::grid_engine::{self, Job};
use crate::scheduler::{JobError, Role, Verdict, grant};
use crate::settings::Trust;
use crate::sys::process::{self, Pid, ProcessId};
use crate::text::say;
use std::ffi::OsString;

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's script or command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> u8 {
    let shepherd = process::ancestors().find(|process| process.is_daemon(grid_engine::SHEPHERD));
    let job = shepherd.and_then(|shepherd| Job::under(shepherd, Role::TaskHook));
    let job =
        job.or_else(|| Job::from_environment(ProcessId::of(std::process::id() as Pid)?, Role::TaskHook));
    let folder = job.as_ref().and_then(|job| job.folder.as_ref());
    match variables(globals, job.as_ref()) {
        Ok(variables) => {
            let mut command =
                grid_engine::starter::command(&arguments.command[0], &arguments.command[1..], folder);
            Codes::WRAPPER.conclude(Err(run::exec(command.envs(variables))))
        }
        // A job's own 99 and 100 mean what a prolog's do. A task's would reach only its caller.
        Err(error) if error.verdict() != Verdict::Broken && folder.is_some_and(|it| !it.is_parallel_task) => {
            say(&error);
            grid_engine::hooks::exit_code(&error)
        }
        Err(error) => Codes::WRAPPER.conclude(Err(error.into())),
    }
}

fn variables(globals: &Globals, job: Option<&Job>) -> Result<Variables, JobError> {
    let host = globals.host_named(None, Trust::FileOnly)?;
    Ok(grant(&host, job.ok_or(JobError::Unidentified)?)?.unwrap_or_default())
}
