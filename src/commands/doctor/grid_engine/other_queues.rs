//! What goes wrong between two queues, each of which is right by itself.

use super::qconf::{Configuration, Object, Qconf};
use crate::commands::doctor::{Finding, hooks::Program};
use crate::settings::Settings;
use crate::sys::child::ChildError;
use crate::text::join;
use std::collections::BTreeSet;
use std::path::Path;

/// Keeps a command line far below the kernel's limit.
const HOSTS_IN_ONE_QUERY: usize = 500;

fn counts_slots(settings: &Settings, queue: &Object) -> bool {
    settings.slot_queues.iter().any(|it| it == queue.get("qname"))
}

fn set_list<'a>(
    finding: Finding,
    queue: &Object,
    key: &str,
    items: impl Iterator<Item = &'a str>,
) -> Finding {
    let list = Some(join(items, ",")).filter(|it| !it.is_empty()).unwrap_or("NONE".into());
    finding.run(&["qconf", "-rattr", "queue", key, &list, &queue.instance()])
}

/// A suspended job keeps its GPUs, so suspending it cannot make room for another.
pub fn subordinates(settings: &Settings, host: &Object, queues: &[Object]) -> Vec<Finding> {
    let has_gpus = |queue: &&Object| {
        let capacity = queue.capacity(&settings.resource).or(host.capacity(&settings.resource));
        counts_slots(settings, queue) || capacity > Some(0.0)
    };
    let with_gpus = || queues.iter().filter(has_gpus);
    // An item is `QUEUE` or `QUEUE=SLOTS`, or the list is `slots=N(QUEUE:RANK:ACTION,...)`.
    let named_in = |text: &str| {
        with_gpus()
            .find(|queue| text.split([',', ' ', '=', '(', ')', ':']).any(|it| it == queue.get("qname")))
    };
    let check = |queue: &Object| {
        let (list, instance) = (queue.get("subordinate_list"), queue.instance());
        let lower = named_in(list)?.instance();
        let others =
            queue.list("subordinate_list").filter(|it| named_in(it).is_none() && !list.contains('('));
        let text = format!("{instance} suspends the jobs of {lower}, which keep their GPUs meanwhile");
        Some(set_list(Finding::fault(text), queue, "subordinate_list", others))
    };
    with_gpus().filter_map(check).collect()
}

/// On a host without hooks, a parallel job's tasks get no GPUs of their own.
pub fn parallel_hosts(
    qconf: &Qconf,
    queues: &[Object],
    configuration: &Configuration,
) -> Result<Vec<Finding>, ChildError> {
    let mut findings = Vec::new();
    let mut all_queues = None;
    for queue in queues.iter().filter(|queue| has_hooks(queue, configuration)) {
        for name in qconf.spanning_environments(queue)? {
            let all_queues = match &all_queues {
                Some(known) => known,
                None => all_queues.insert(qconf.objects("-sq", "*@*")?),
            };
            let is_partner = |other: &&Object| {
                other.get("hostname") != queue.get("hostname") && other.list("pe_list").any(|it| it == name)
            };
            let Some(bare) = first_without_hooks(qconf, all_queues.iter().filter(is_partner).collect())?
            else {
                continue;
            };
            let (instance, other) = (queue.instance(), bare.instance());
            let fault = Finding::fault(format_args!(
                "jobs of `{name}` span {instance} and {other}, which lacks the hooks"
            ))
            .note(format_args!("follow `gpulock doctor` on {}, or until then:", bare.get("hostname")));
            findings.push(set_list(fault, queue, "pe_list", queue.list("pe_list").filter(|it| *it != name)));
        }
    }
    Ok(findings)
}

/// Among those of `queues` that have GPUs.
fn first_without_hooks<'a>(qconf: &Qconf, queues: Vec<&'a Object>) -> Result<Option<&'a Object>, ChildError> {
    let has_count = |it: &Object| it.capacity(&qconf.settings.resource) > Some(0.0);
    let mut gpu_hosts = BTreeSet::new();
    for some in queues.chunks(HOSTS_IN_ONE_QUERY) {
        let hosts = qconf.objects("-se", &join(some.iter().map(|it| it.get("hostname")), ","))?;
        gpu_hosts.extend(hosts.iter().filter(|it| has_count(it)).map(|it| it.get("hostname").to_owned()));
    }
    for queue in queues {
        let host = queue.get("hostname");
        if (gpu_hosts.contains(host) || has_count(queue) || counts_slots(qconf.settings, queue))
            && !has_hooks(queue, &Configuration::of(qconf, host)?)
        {
            return Ok(Some(queue));
        }
    }
    Ok(None)
}

/// Another host's files cannot be seen from here, so a name is enough.
fn has_hooks(queue: &Object, configuration: &Configuration) -> bool {
    let is_ours = |key: &str| {
        let value = Some(queue.get(key)).filter(|it| !it.is_empty());
        let value = value.unwrap_or(configuration.deciding(key).get(key));
        let program = value.trim_start_matches("root@").split(' ').next().unwrap_or_default();
        program.contains("gpulock") || Program::at(Path::new(program)).runs_gpulock()
    };
    is_ours("shepherd_cmd") || (is_ours("prolog") && is_ours("starter_method"))
}
