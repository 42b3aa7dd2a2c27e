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
    let mut is_covered = true;
    for queue in queues {
        let hooks = ["prolog", "epilog"].map(|step| QueueHook::of(queue, step, configuration));
        let has_hooks = hooks.iter().all(|hook| hook.program().runs_gpulock());
        is_covered &= has_hooks && hooks.iter().all(|hook| hook.reason_to_remove().is_none());
        findings.extend(hooks.iter().flat_map(QueueHook::check));
        let needs_starter = has_hooks && !has_shepherd;
        let spanning =
            if needs_starter { qconf.spanning_environments(queue)?.first().copied() } else { None };
        findings.extend(starter(queue, spanning));
    }
    // First, because the fixes that remove a queue's hooks rely on it.
    Ok(execd::shepherd(qconf, configuration, queues, is_covered).into_iter().chain(findings).collect())
}

fn set(finding: Finding, queue: &Object, key: &str, value: &str) -> Finding {
    finding.run(&["qconf", "-mattr", "queue", key, value, &queue.instance()])
}

/// Grid Engine starts a prolog or an epilog with the job's variables, and under its memory limit.
const OPEN_TO_USERS: &str = "runs under each job's limits, so a tiny h_vmem can put the queue in error";

/// The prolog or the epilog of a queue: its own, or else that of the host or the cell.
struct QueueHook<'a> {
    queue: &'a Object,
    step: &'a str,
    configuration: &'a Configuration,
    user: &'a str,
    command: &'a str,
}

impl<'a> QueueHook<'a> {
    fn of(queue: &'a Object, step: &'a str, configuration: &'a Configuration) -> QueueHook<'a> {
        let value = Some(queue.get(step)).filter(|value| !value.is_empty());
        // `[USER@]PROGRAM [ARGUMENT...]`
        let value = value.unwrap_or(configuration.deciding(step).get(step));
        let (user, command) =
            value.split_once('@').filter(|(user, _)| !user.contains('/')).unwrap_or(("", value));
        QueueHook { queue, step, configuration, user, command }
    }

    fn path(&self) -> &Path {
        Path::new(self.command.split(' ').next().unwrap_or_default())
    }

    fn program(&self) -> Program {
        if self.command.is_empty() { Program::Other } else { Program::at(self.path()) }
    }

    /// Why `gpulock-shepherd` has to take its place.
    fn reason_to_remove(&self) -> Option<String> {
        let path = self.path().display();
        // A site's JSV may reject such jobs, which cannot be told from here.
        let has_jsv = !self.configuration.deciding("jsv_url").get("jsv_url").is_empty();
        match self.program() {
            Program::Missing => Some(format!("is {path}, which cannot run")),
            Program::Older => Some(format!("is {path}, an older GPU script")),
            Program::Gpulock if !self.command.split(' ').any(|word| word == self.step) => {
                Some(format!("does not say `{}`", self.step))
            }
            Program::Gpulock if !has_jsv => Some(OPEN_TO_USERS.into()),
            _ => None,
        }
    }

    fn check(&self) -> Vec<Finding> {
        let (queue, step) = (self.queue, self.step);
        let hook = format!("the {step} of {}", queue.instance());
        if let Some(reason) = self.reason_to_remove() {
            let fault = Finding::fault(format_args!("{hook} {reason}"))
                .note("gpulock-shepherd needs no such hook; once sge_execd runs with it:");
            return vec![match queue.get(step).is_empty() {
                true => self.configuration.set(fault, step, "none"),
                false => set(fault, queue, step, "NONE"),
            }];
        }
        if !self.program().runs_gpulock() {
            return Vec::new();
        }
        let finding = match self.user {
            "root" => Finding::advice(format_args!("{hook} {OPEN_TO_USERS}"))
                .note("have a JSV reject jobs with h_vmem, s_vmem, h_data or s_data below 256M"),
            _ => {
                let fault = Finding::fault(format_args!("{hook} does not run as root"));
                set(fault, queue, step, &format!("root@{}", self.command))
            }
        };
        [finding].into_iter().chain(hooks::unguarded(&hook, self.path())).collect()
    }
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
