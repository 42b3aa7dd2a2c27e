//! The hooks of each queue on this host. A job in a queue without them would see every GPU.

use super::execd;
use super::qconf::{Configuration, Object, Qconf};
use crate::commands::doctor::Finding;
use crate::commands::doctor::hooks::{self, Program};
use crate::sys::child::ChildError;
use std::path::Path;

pub fn check(
    qconf: &Qconf,
    host: &str,
    queues: &[Object],
    configuration: &Configuration,
) -> Result<Vec<Finding>, ChildError> {
    if queues.is_empty() {
        let advice =
            Finding::advice(format_args!("no queue includes {host}")).note("with your queue's name:");
        return Ok(vec![advice.run(&["qconf", "-aattr", "queue", "hostlist", host, "all.q"])]);
    }
    let has_shepherd = execd::has_shepherd(configuration);
    let mut findings = Vec::new();
    for queue in queues {
        for step in ["prolog", "epilog"] {
            let value = Some(queue.get(step)).filter(|value| !value.is_empty());
            let value = value.unwrap_or(configuration.deciding(step).get(step));
            findings.extend(root_hook(queue, step, value, has_shepherd));
        }
        let spanning = if has_shepherd { None } else { qconf.spanning_environments(queue)?.first().copied() };
        findings.extend(starter(queue, spanning));
    }
    findings.extend(execd::shepherd(qconf, configuration, queues));
    Ok(findings)
}

fn set(finding: Finding, queue: &Object, key: &str, value: &str) -> Finding {
    finding.run(&["qconf", "-mattr", "queue", key, value, &queue.instance()])
}

/// `value` is `[USER@]PROGRAM [ARGUMENT...]`.
fn root_hook(queue: &Object, step: &str, value: &str, has_shepherd: bool) -> Vec<Finding> {
    let (user, command) =
        value.split_once('@').filter(|(user, _)| !user.contains('/')).unwrap_or(("", value));
    let path = Path::new(command.split(' ').next().unwrap_or_default());
    let (hook, ours) =
        (format!("the {step} of {}", queue.instance()), format!("{} {step}", hooks::program()));
    let replace = |problem: &str, command: &str| {
        set(Finding::fault(format_args!("{hook} {problem}")), queue, step, &format!("root@{command}"))
    };
    let program = Program::at(path);
    let mut findings = match program {
        _ if has_shepherd && (value.is_empty() || program == Program::Other) => return Vec::new(),
        _ if value.is_empty() => return vec![replace("is not set", &ours)],
        Program::Missing => return vec![replace(&format!("is {}, which cannot run", path.display()), &ours)],
        Program::Older => {
            return vec![replace(&format!("is {}, an older GPU script", path.display()), &ours)];
        }
        Program::Gpulock if !command.split(' ').any(|word| word == step) => {
            return vec![replace(&format!("does not say `{step}`"), &ours)];
        }
        Program::Other => {
            let fault = Finding::fault(format_args!("{hook} does not call gpulock"));
            vec![hooks::call_from(fault, path, &ours)]
        }
        Program::Gpulock | Program::Caller => Vec::new(),
    };
    if user != "root" {
        findings.push(replace("does not run as root", command));
    }
    findings.extend(hooks::unguarded(&hook, path));
    if findings.is_empty() {
        findings.push(Finding::ok(format_args!("{hook} is {value}")));
    }
    findings
}

/// `spanning` is a parallel environment whose jobs reach hosts where no prolog runs.
fn starter(queue: &Object, spanning: Option<&str>) -> Option<Finding> {
    let (value, instance) = (queue.get("starter_method"), queue.instance());
    let install = |finding| {
        let (finding, link) = execd::with_link(finding, "starter");
        set(finding, queue, "starter_method", &link)
    };
    let problem =
        |name| format!("jobs of `{name}` span hosts, and {instance} starts their tasks without gpulock");
    Some(match Program::at(Path::new(value)) {
        _ if value.is_empty() => install(Finding::fault(problem(spanning?))),
        Program::Gpulock if value.ends_with("gpulock-starter") => {
            Finding::ok(format_args!("the starter_method of {instance} is {value}"))
        }
        Program::Caller => Finding::ok(format_args!("the starter_method of {instance} calls gpulock")),
        Program::Gpulock | Program::Missing if value.contains("gpulock") => install(Finding::fault(
            format_args!("the starter_method of {instance}, {value}, cannot start a job"),
        )),
        _ => Finding::fault(problem(spanning?))
            .note(format_args!("end {value} with: exec {} starter -- \"$@\"", hooks::program())),
    })
}
