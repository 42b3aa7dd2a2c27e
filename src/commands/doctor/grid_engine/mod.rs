//! Grid Engine's configuration for this host.

mod count;
mod execd;
mod models;
mod other_queues;
mod qconf;
mod queues;

use super::{Finding, Subject, hooks};
use crate::scheduler::grid_engine::cell::{Cell, is_not_an_admin_host};
use crate::scheduler::grid_engine::qmaster::{self, AnswerError, TaskOnHost};
use crate::settings::Settings;
use crate::sys::{self, child::ChildError};
use qconf::{Configuration, Qconf};
use std::path::{Path, PathBuf};

pub const DAEMON: &str = "sge_execd";
/// Where Debian's clients look without `SGE_ROOT`.
const DEBIAN_ROOT: &str = "/var/lib/gridengine";

pub fn is_installed(settings: &Settings) -> bool {
    let has_debians = Path::new("/usr/sbin").join(DAEMON).exists();
    settings.qconf.is_some() || std::env::var_os("SGE_ROOT").is_some() || has_debians
}

pub fn check(subject: &Subject) -> Vec<Finding> {
    let (settings, execd) = (subject.settings, super::daemon(DAEMON));
    // A health check has no SGE_ROOT of its own.
    let cell = execd
        .filter(|_| std::env::var_os("SGE_ROOT").is_none())
        .and_then(|it| Cell::of_daemon(settings, &it));
    let qconf = Qconf { settings, cell: cell.unwrap_or_else(|| Cell::of_caller(settings)) };
    let name = Some(settings.node.clone()).filter(|name| *name != sys::host_name());
    let name = name.unwrap_or_else(sys::full_host_name);
    examine(subject, &qconf, &name).unwrap_or_else(|error| vec![unanswered(subject, &error, &name)])
}

fn examine(subject: &Subject, qconf: &Qconf, name: &str) -> Result<Vec<Finding>, ChildError> {
    let has_no_gpus = subject.offered().is_some_and(|devices| devices.is_empty());
    let complexes = match qconf.text(&["-sc"]) {
        Err(error) if is_not_an_admin_host(&error) => {
            let unchecked = Finding::advice(format_args!(
                "{name} is no admin host, so the cell's configuration was not checked"
            ));
            return Ok(vec![
                qstat(subject, qconf, name),
                unchecked.note("on an admin host:").run(&["qconf", "-ah", name]),
            ]);
        }
        complexes => complexes?,
    };
    let Some(exec_host) = qconf.objects("-se", name)?.pop() else {
        let text = format!("{name} is no Grid Engine execution host");
        let hint =
            "to run jobs here, install and start sge_execd; if its name there is another, add --node NAME";
        return Ok(vec![if has_no_gpus { Finding::ok(text) } else { Finding::advice(text).note(hint) }]);
    };
    let name = exec_host.get("hostname");
    let (queues, configuration) =
        (qconf.objects("-sq", &format!("*@{name}"))?, Configuration::of(qconf, name)?);

    let mut findings = vec![qstat(subject, qconf, name)];
    findings.extend(count::check(subject, &complexes, &exec_host, &queues));
    if !has_no_gpus {
        findings.extend(models::check(subject, &complexes, &exec_host, &queues));
        findings.extend(hooks::installation());
        findings.extend(queues::check(qconf, name, &queues, &configuration)?);
        findings.extend(other_queues::subordinates(subject.settings, &exec_host, &queues));
        findings.extend(other_queues::parallel_hosts(qconf, &queues, &configuration)?);
        findings.extend(execd::check(qconf, &configuration, &queues)?);
    }
    Ok(findings)
}

/// Asks as the prolog does, about a job that does not exist.
fn qstat(subject: &Subject, qconf: &Qconf, name: &str) -> Finding {
    let task = TaskOnHost { job: u32::MAX.into(), task: None, host: name, slots: 1, is_master: true };
    match qconf.cell.list_job(subject.settings, task.job, |answer| qmaster::read_job(answer, &task)) {
        Ok(Ok(_) | Err(AnswerError::UnknownJob(_))) => {
            Finding::ok(format_args!("Grid Engine answers qstat on {name}"))
        }
        Ok(Err(error @ AnswerError::Refused(_))) => {
            Finding::fault(error).note("on an admin host:").run(&["qconf", "-as", name])
        }
        Ok(Err(error)) => Finding::fault(error),
        Err(error) => unanswered(subject, &error, name),
    }
}

fn unanswered(subject: &Subject, error: &ChildError, name: &str) -> Finding {
    let fault = Finding::fault(format_args!("hooks cannot ask Grid Engine: {error}"));
    match error {
        _ if is_not_an_admin_host(error) => fault.note("on an admin host:").run(&["qconf", "-as", name]),
        ChildError::Unrunnable { .. } => fault.note(format_args!(
            "read the cell's settings.sh, or set qconf and qstat in {}",
            subject.settings_file.display()
        )),
        _ => fault.note(
            "start sge_qmaster, or check SGE_ROOT and SGE_CELL; without Grid Engine, add --scheduler none",
        ),
    }
}

/// The cell's `common` folder.
fn common(cell: &Cell) -> PathBuf {
    let root = cell.variable("SGE_ROOT").unwrap_or(DEBIAN_ROOT.as_ref());
    Path::new(root).join(cell.variable("SGE_CELL").unwrap_or("default".as_ref())).join("common")
}
