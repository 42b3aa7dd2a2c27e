//! What gpulock asks of slurmctld, through scontrol.

use super::report::{self, JobOnNode, Seal, SlurmReport};
use crate::scheduler::error::JobError;
use crate::scheduler::query::Client;
use crate::settings::Settings;
use crate::sys::child::ChildError;
use crate::sys::process;

const LOCATORS: [&str; 2] = ["SLURM_CONF", "SLURM_CONF_SERVER"];

pub struct Controller<'a> {
    settings: &'a Settings,
    client: Client,
}

impl Controller<'_> {
    pub fn of_caller(settings: &Settings) -> Controller<'_> {
        Controller { settings, client: Client::of_caller(settings, None, &LOCATORS) }
    }

    /// Under slurmd the environment is slurmd's, and `PREFIX/sbin/slurmd` has `PREFIX/bin/scontrol`.
    pub fn of_root_hook(settings: &Settings) -> Controller<'_> {
        let Some(daemon) = process::ancestors().find(|process| process.is_daemon("slurm")) else {
            return Controller::of_caller(settings);
        };
        let folder = daemon.program().and_then(|program| Some(program.parent()?.parent()?.join("bin")));
        let variables =
            LOCATORS.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
        Controller { settings, client: Client::of_daemon(settings, folder, variables.collect()) }
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Result<Vec<u8>, ChildError> {
        self.client.run(self.settings.scontrol.as_deref(), "scontrol", arguments)
    }

    pub fn question(&self, job: u64) -> JobOnNode<'_> {
        JobOnNode { job, node: &self.settings.node, resource: &self.settings.resource }
    }

    pub fn report(&self, job: u64) -> Result<SlurmReport, JobError> {
        let (seal, answer) = self.show(job);
        Ok(seal.read(&answer?, &self.question(job))?)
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
        let sealed =
            Controller { settings: self.settings, client: self.client.clone().with(seal.variable()) };
        (seal, sealed.scontrol(&["-d", "show", "job", &job.to_string()]))
    }

    /// Sends a job back to the queue, and to other nodes if any could run it.
    pub fn requeue(&self, job: u64, report: Option<&SlurmReport>) -> Result<(), ChildError> {
        let (id, node) = (job.to_string(), &self.settings.node);
        let has_elsewhere = |report: &&SlurmReport| {
            let nodes = self.scontrol(&["-o", "show", "node"]).unwrap_or_default();
            let others = report::count_other_nodes(&nodes, report, &self.question(job));
            !report.requires(node) && others.is_ok_and(|others| others >= report.node_count)
        };
        let excluded = report.filter(has_elsewhere).map(|report| match report.excluded_nodes.as_str() {
            "" => node.clone(),
            earlier => format!("{earlier},{node}"),
        });
        // A plain requeue would bring back a job that was cancelled while this hook waited.
        self.scontrol(&["requeue", "Incomplete", &id])?;
        // Only a pending job can be changed. If this fails the job comes back here, within the limit.
        if let Some(excluded) = excluded {
            let _ = self.scontrol(&["update", &format!("JobId={id}"), &format!("ExcNodeList={excluded}")]);
        }
        Ok(())
    }
}
