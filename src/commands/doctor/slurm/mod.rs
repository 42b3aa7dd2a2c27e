//! Slurm's configuration for this node.

mod configuration;
mod gres;
mod health;
mod prologs;
mod steps;

use super::{Finding, Subject, hooks};
use crate::scheduler::slurm::controller::Controller;
use crate::settings::Settings;
use crate::sys::child::ChildError;
use crate::text::join;
use configuration::{RESTART, SlurmConfiguration, USUAL_FILE};
use std::path::Path;

pub const DAEMON: &str = "slurmd";

pub fn is_installed(settings: &Settings) -> bool {
    let has_file =
        [USUAL_FILE, "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf"].iter().any(|it| Path::new(it).exists());
    settings.scontrol.is_some() || std::env::var_os("SLURM_CONF").is_some() || has_file
}

pub fn check(subject: &Subject) -> Vec<Finding> {
    examine(subject, &Controller::of_root_hook(subject.settings)).unwrap_or_else(|error| {
        let fault = Finding::fault(format_args!("hooks cannot ask Slurm: {error}"));
        vec![match error {
            ChildError::Unrunnable { .. } => {
                fault.set(subject.settings_file, "scontrol = \"/PATH/TO/scontrol\"")
            }
            _ => fault.note("start slurmctld, or check SLURM_CONF; without Slurm, add --scheduler none"),
        }]
    })
}

fn examine(subject: &Subject, controller: &Controller) -> Result<Vec<Finding>, ChildError> {
    let ask = |words: &[&str]| controller.scontrol(words).map(|it| String::from_utf8_lossy(&it).into_owned());
    let configuration = SlurmConfiguration(ask(&["show", "config"])?);
    let has_no_gpus = subject.offered().is_some_and(|devices| devices.is_empty());
    let name = &subject.settings.node;
    let nodes = match ask(&["-o", "show", "node", name]) {
        // Slurm can have other names for a host.
        Err(ChildError::Failed { complaint, .. }) if complaint.contains("not found") => {
            match join(ask(&["show", "aliases"]).unwrap_or_default().split_whitespace(), ",") {
                aliases if aliases.is_empty() => aliases,
                aliases => ask(&["-o", "show", "node", &aliases])?,
            }
        }
        nodes => nodes?,
    };
    let nodes = nodes.lines().filter(|line| line.starts_with("NodeName="));
    let mut findings: Vec<_> = nodes.clone().map(|node| gres::check(subject, &configuration, node)).collect();
    if findings.is_empty() {
        let text = format!("{name} is no Slurm node");
        let hint = "to run jobs here, give it a NodeName line; if its name there is another, add --node NAME";
        return Ok(vec![if has_no_gpus { Finding::ok(text) } else { Finding::advice(text).note(hint) }]);
    }
    if !has_no_gpus {
        findings.extend(hooks::installation());
        let can_span_nodes = ask(&["-o", "show", "partition"])?.lines().any(lets_jobs_span_nodes);
        findings.extend(prologs::check(&configuration, can_span_nodes));
        findings.extend(steps::check(subject, &configuration, nodes.clone()));
        findings.extend(health::check(&configuration, nodes));
        findings.push(leftovers(&configuration));
    }
    if subject.settings.confine {
        let advice = Finding::advice("confine works only for Grid Engine; Slurm has its own");
        let advice = advice.set(&configuration.file().with_file_name("cgroup.conf"), "ConstrainDevices=yes");
        findings.push(configuration.extend(advice, "TaskPlugin", "task/cgroup").run(&RESTART));
    }
    Ok(findings)
}

/// `partition` is a line of `scontrol -o show partition`.
fn lets_jobs_span_nodes(partition: &str) -> bool {
    let has = |field| partition.split_whitespace().any(|it| it == field);
    partition.starts_with("PartitionName=")
        && !["TotalNodes=0", "TotalNodes=1", "MaxNodes=1"].into_iter().any(has)
}

fn leftovers(configuration: &SlurmConfiguration) -> Finding {
    match configuration.values("ProctrackType").next().unwrap_or_default() {
        tracker @ ("proctrack/linuxproc" | "proctrack/pgid") => Finding::advice(format_args!(
            "with {tracker}, processes that a job leaves can keep its GPUs busy"
        ))
        .set(&configuration.file(), "ProctrackType=proctrack/cgroup")
        .note("then restart slurmctld and every slurmd, while no job runs"),
        _ => Finding::ok("Slurm kills the processes that a job leaves"),
    }
}
