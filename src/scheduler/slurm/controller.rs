//! What gpulock asks of slurmctld, through scontrol.

use super::report::{JobOnNode, Seal, SlurmReport};
use crate::scheduler::error::JobError;
use crate::scheduler::query::Client;
use crate::settings::Settings;
use crate::sys::child::ChildError;
use crate::sys::process;

const LOCATORS: [&str; 2] = ["SLURM_CONF", "SLURM_CONF_SERVER"];

pub struct Controller<'a> {
    settings: &'a Settings,
    client: Client,
    /// What the settings have in place of scontrol.
    command: Option<&'a [String]>,
}

impl Controller<'_> {
    pub fn of_caller(settings: &Settings) -> Controller<'_> {
        Controller {
            settings,
            client: Client::of_caller(settings, None, &LOCATORS),
            command: settings.scontrol.as_deref(),
        }
    }

    /// Under slurmd the environment is slurmd's, and `PREFIX/sbin/slurmd` has `PREFIX/bin/scontrol`.
    pub fn of_root_hook(settings: &Settings) -> Controller<'_> {
        let Some(daemon) = process::ancestors().find(|process| process.is_daemon("slurm")) else {
            return Controller::of_caller(settings);
        };
        let folder = daemon.program().and_then(|program| Some(program.parent()?.parent()?.join("bin")));
        let variables = LOCATORS.iter().filter_map(|name| Some((name.to_string(), locator(name)?)));
        Controller {
            settings,
            client: Client::of_daemon(settings, folder, variables.collect()),
            command: settings.scontrol.as_deref(),
        }
    }

    /// Fails if the program that the settings name is missing.
    pub fn check_program(&self) -> Result<(), ChildError> {
        let command = self.client.command(self.command, "scontrol", &[]);
        let program = command.get_program();
        let missing =
            |source| ChildError::Unrunnable { program: program.to_string_lossy().into_owned(), source };
        std::fs::metadata(program).map(drop).map_err(missing)
    }

    /// With Slurm's own scontrol in place of a missing one, so that even this fault can be reported.
    pub fn or_stock(self) -> Self {
        Controller { command: self.command.filter(|_| self.check_program().is_ok()), ..self }
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Result<Vec<u8>, ChildError> {
        self.client.run(self.command, "scontrol", arguments)
    }

    pub fn question(&self, job: u64) -> JobOnNode<'_> {
        JobOnNode { job, node: &self.settings.node, resource: &self.settings.resource }
    }

    /// Also the job's comment, if that can be read exactly.
    pub fn report(&self, job: u64) -> Result<(SlurmReport, Option<String>), JobError> {
        let (seal, answer) = self.show(job);
        let answer = answer?;
        Ok((seal.read(&answer, &self.question(job))?, seal.comment(&answer, job)))
    }

    /// Which run of `job` occupies `node`, or `None` if the job has certainly left it.
    pub fn run_on(&self, job: u64, node: &str) -> Result<Option<u32>, JobError> {
        let (seal, answer) = self.show(job);
        match answer {
            // An unknown job is an answer too.
            Err(ChildError::Failed { complaint, .. }) => {
                Ok(seal.is_on_node(complaint.as_bytes(), job, node)?)
            }
            answer => Ok(seal.is_on_node(&answer?, job, node)?),
        }
    }

    /// As plain text: it is faster than JSON, and every release has it.
    fn show(&self, job: u64) -> (Seal, Result<Vec<u8>, ChildError>) {
        let seal = Seal::new(crate::sys::random());
        let sealed = Controller { client: self.client.clone().with(seal.variable()), ..*self };
        (seal, sealed.scontrol(&["-d", "show", "job", &job.to_string()]))
    }

    /// A plain requeue would bring back a job that was cancelled while a hook waited.
    pub fn requeue(&self, job: &str) -> Result<(), ChildError> {
        self.scontrol(&["requeue", "Incomplete", job]).map(drop)
    }
}

/// A variable that locates the cluster. slurmd passes these to Prolog, but not to the health check.
pub fn locator(name: &str) -> Option<String> {
    let of_slurmd = || {
        let variables = process::ancestors().find(|it| it.is_daemon("slurmd"))?.environment().ok()?;
        variables.into_iter().find(|variable| variable.0 == name).map(|(_, value)| value)
    };
    std::env::var(name).ok().or_else(of_slurmd)
}
