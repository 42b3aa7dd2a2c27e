//! The complex that counts GPUs, and this host's amount of it.

use super::qconf::{IN_A_NEW_FOLDER, Object};
use crate::commands::doctor::{Finding, Subject, finding::quoted, sounds_like_gpus};
use crate::scheduler::grid_engine::models::counted_by;
use crate::scheduler::grid_engine::qmaster::{AnswerError, read_complex};
use crate::text::join;

pub fn check(subject: &Subject, complexes: &str, host: &Object, queues: &[Object]) -> Vec<Finding> {
    let (resource, name) = (subject.settings.resource.as_str(), host.get("hostname"));
    let is_by_slot = |queue: &&Object| subject.settings.slot_queues.iter().any(|it| it == queue.get("qname"));
    let by_slot: Vec<_> = queues.iter().filter(is_by_slot).collect();
    if !by_slot.is_empty() {
        return vec![slots(subject, &by_slot)];
    }
    let is_consumable = |name: &str| read_complex(complexes.as_bytes(), name).map(|it| it.is_consumable());
    let in_queues = queues.iter().filter_map(|queue| queue.capacity(resource)).reduce(|sum, one| sum + one);
    let capacity = host.capacity(resource).or(in_queues);
    let mut offered = queues.iter().chain([host]).flat_map(Object::capacities).map(|(name, _)| name);
    let counts_all = |name: &str| sounds_like_gpus(name) && counted_by(subject.settings, name).is_none();
    let other = offered.find(|name| counts_all(name) && is_consumable(name).unwrap_or(false));

    let mut findings = Vec::new();
    match (is_consumable(resource), other) {
        (Err(AnswerError::Shortcut { name, .. }), _) => return vec![subject.misnamed(&name)],
        (Err(error), _) => return vec![Finding::fault(error)],
        (Ok(true), _) if capacity.is_some() => {}
        (Ok(_), Some(other)) => return vec![subject.misnamed(other)],
        (Ok(false), None) if subject.offered().is_none_or(|it| !it.is_empty()) => {
            findings.push(define(resource))
        }
        (Ok(_), None) => {}
    }
    let what = format!("the amount of `{resource}` on {name}");
    findings.push(subject.compare(&what, capacity.unwrap_or(0.0), |finding, count| {
        finding.run(&["qconf", "-mattr", "exechost", "complex_values", &format!("{resource}={count}"), name])
    }));
    findings
}

fn define(resource: &str) -> Finding {
    let (old, line) = (quoted(&format!("^{resource} ")), format!("{resource} {resource} INT <= YES YES 0 0"));
    Finding::fault(format_args!("there is no consumable complex `{resource}`"))
        .shell(IN_A_NEW_FOLDER)
        .shell(format_args!("qconf -sc | grep -v {old} > complexes"))
        .shell(format_args!("echo {} >> complexes", quoted(&line)))
        .run(&["qconf", "-Mc", "complexes"])
}

/// For queues in which a slot is a GPU.
fn slots(subject: &Subject, queues: &[&Object]) -> Finding {
    let sum = queues.iter().filter_map(|queue| queue.get("slots").parse::<f64>().ok()).sum();
    let what =
        format!("the number of slots in {}", join(queues.iter().map(|queue| queue.instance()), " and "));
    subject.compare(&what, sum, |finding, count| {
        queues.iter().enumerate().fold(finding, |finding, (place, queue)| {
            let part = (count + place) / queues.len();
            finding.run(&["qconf", "-mattr", "queue", "slots", &part.to_string(), &queue.instance()])
        })
    })
}
