//! How execd and the shepherd behave on this host.

use super::qconf::{Configuration, Object, Qconf};
use crate::commands::doctor::Finding;
use crate::commands::doctor::hooks::{self, Program};
use crate::sys::child::ChildError;
use crate::text::join;
use std::path::Path;

const KILL_BY_GROUP: &str = "ENABLE_ADDGRP_KILL";
const SON_OF_GRID_ENGINE: &str = "SGE 8.1.";

pub fn check(qconf: &Qconf, configuration: &Configuration) -> Result<Vec<Finding>, ChildError> {
    let help = qconf.text(&["-help"])?;
    let release = help.lines().next().unwrap_or_default().trim();
    let findings = [
        Some(load_sensor(configuration)),
        Some(leftovers(qconf, configuration, release)),
        terminal(qconf, release),
    ];
    Ok(findings.into_iter().flatten().collect())
}

/// The link that stands for `gpulock COMMAND` where Grid Engine passes no arguments, made if need be.
pub fn with_link(finding: Finding, command: &str) -> (Finding, String) {
    let link = format!("{}-{command}", hooks::program());
    (if Path::new(&link).exists() { finding } else { finding.run(&["ln", "-sf", "gpulock", &link]) }, link)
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
    if is_on {
        return Finding::ok("execd kills the processes that a job leaves");
    }
    // Open Cluster Scheduler uses systemd if the cell names a slice, and then has no other use for a group.
    let keeps_groups =
        ["ENABLE_SYSTEMD=FALSE", "ENABLE_SYSTEMD=0", "USAGE_COLLECTION=PDC", "USAGE_COLLECTION=HYBRID"];
    let gives_no_group = super::common(&qconf.cell).join("slice_name").exists()
        && !parameters().any(|it| keeps_groups.contains(&it.to_uppercase().as_str()));
    let finding = match qconf.settings.confine && gives_no_group {
        true => Finding::fault("confine is on, but under systemd jobs get no additional group"),
        false => Finding::advice("processes that a job leaves run on, and keep its GPUs busy"),
    };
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
