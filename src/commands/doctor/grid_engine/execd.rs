//! How execd and the shepherd behave on this host.

use super::qconf::{Configuration, Object, Qconf};
use crate::commands::doctor::Finding;
use crate::commands::doctor::hooks::{self, Program};
use crate::sys::child::ChildError;
use crate::text::join;
use std::path::Path;

const KILL_BY_GROUP: &str = "ENABLE_ADDGRP_KILL";
const SON_OF_GRID_ENGINE: &str = "SGE 8.1.";

pub fn check(
    qconf: &Qconf,
    configuration: &Configuration,
    queues: &[Object],
) -> Result<Vec<Finding>, ChildError> {
    let help = qconf.text(&["-help"])?;
    let release = help.lines().next().unwrap_or_default().trim();
    let has_hook =
        |step| queues.iter().chain([configuration.deciding(step)]).any(|it| !it.get(step).is_empty());
    let runs_hooks = has_hook("prolog") || has_hook("epilog");
    let findings = [
        Some(load_sensor(configuration)),
        Some(leftovers(qconf, configuration, release)),
        terminal(qconf, release).filter(|_| runs_hooks),
    ];
    Ok(findings.into_iter().flatten().collect())
}

/// The link that stands for `gpulock COMMAND` where Grid Engine passes no arguments, made if need be.
pub fn with_link(finding: Finding, command: &str) -> (Finding, String) {
    let link = format!("{}-{command}", hooks::program());
    (if Path::new(&link).exists() { finding } else { finding.run(&["ln", "-sf", "gpulock", &link]) }, link)
}

fn shepherd_cmd(configuration: &Configuration) -> &str {
    configuration.deciding("shepherd_cmd").get("shepherd_cmd")
}

pub fn has_shepherd(configuration: &Configuration) -> bool {
    Program::at(Path::new(shepherd_cmd(configuration))).runs_gpulock()
}

/// `gpulock-shepherd` stands for the prolog, the epilog and the starter of every queue.
/// `is_covered` says that each queue has hooks that can stay in its place.
pub fn shepherd(
    qconf: &Qconf,
    configuration: &Configuration,
    queues: &[Object],
    is_covered: bool,
) -> Vec<Finding> {
    let command = shepherd_cmd(configuration);
    if has_shepherd(configuration) {
        let found = Finding::ok(format_args!("the shepherd_cmd is {command}"));
        return [found].into_iter().chain(hooks::unguarded("the shepherd_cmd", Path::new(command))).collect();
    }
    let is_missing = !command.is_empty() && Program::at(Path::new(command)) == Program::Missing;
    let finding = if is_missing {
        Finding::fault(format_args!("the shepherd_cmd, {command}, cannot run"))
    } else if !is_covered {
        Finding::fault(
            "the shepherd_cmd is not gpulock-shepherd, which gives the jobs of every queue their GPUs",
        )
    } else if qconf.settings.confine && queues.iter().any(|queue| queue.list("pe_list").next().is_some()) {
        Finding::fault("confine is on, but only gpulock-shepherd can confine a parallel job's tasks")
    } else {
        Finding::advice("gpulock-shepherd covers every queue and all hosts of a job, and needs no other hook")
    };
    let (finding, link) = with_link(finding, "shepherd");
    vec![match command.is_empty() || is_missing {
        true => configuration.set(finding, "shepherd_cmd", &link).note("then restart sge_execd"),
        false => finding.note(format_args!("end {command} with this in place of sge_shepherd: exec {link}")),
    }]
}

fn load_sensor(configuration: &Configuration) -> Finding {
    let sensors = || configuration.deciding("load_sensor").list("load_sensor");
    let is_ours = |sensor: &&str| match Program::at(Path::new(sensor)) {
        Program::Gpulock => sensor.ends_with("gpulock-load-sensor"),
        program => program == Program::Caller,
    };
    if let Some(sensor) = sensors().find(is_ours) {
        return Finding::ok(format_args!("the load sensor is {sensor}"));
    }
    let text = "without the load sensor, qmaster sends jobs to GPUs that are lost, drained or taken";
    let (advice, link) = with_link(Finding::advice(text), "load-sensor");
    let others = sensors().filter(|sensor| !sensor.contains("gpulock"));
    configuration.set(advice, "load_sensor", &join(others.chain([link.as_str()]), ","))
}

fn leftovers(qconf: &Qconf, configuration: &Configuration, release: &str) -> Finding {
    let parameters = || configuration.deciding("execd_params").list("execd_params");
    let is_ours = |parameter: &&str| parameter.to_uppercase().starts_with(KILL_BY_GROUP);
    let is_on = match parameters().filter(is_ours).last() {
        Some(parameter) => {
            parameter.split_once('=').is_none_or(|(_, it)| it == "1" || it.eq_ignore_ascii_case("true"))
        }
        None => release.starts_with(SON_OF_GRID_ENGINE),
    };
    if is_on || qconf.settings.confine {
        return Finding::ok("the processes that a job leaves are killed");
    }
    let finding = Finding::advice("processes that a job leaves run on, and keep its GPUs busy");
    let on = format!("{KILL_BY_GROUP}=true");
    configuration.set(
        finding,
        "execd_params",
        &join(parameters().filter(|it| !is_ours(it)).chain([on.as_str()]), ","),
    )
}

fn terminal(qconf: &Qconf, release: &str) -> Option<Finding> {
    let file = super::common(&qconf.cell).join("bootstrap");
    let bootstrap = Object::parse_all(&std::fs::read_to_string(&file).ok()?).pop()?;
    let admin = bootstrap.get("admin_user");
    (release == "SGE 8.1.9" && !["", "root"].contains(&admin)).then(|| {
        Finding::fault(format_args!(
            "with the admin user {admin}, 8.1.9 often kills the prolog of an interactive job \
             (qrsh, with a command too; qlogin; -pty y), and puts the queue in error"
        ))
        .set(&file, "admin_user root")
        .note("then restart sge_qmaster, and sge_execd on each host")
    })
}
