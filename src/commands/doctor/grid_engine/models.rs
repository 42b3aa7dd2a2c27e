//! The complexes through which jobs ask for a model or for memory.

use super::qconf::Object;
use crate::commands::doctor::{Finding, Subject, sounds_like_gpus};
use crate::model::node::Device;
use crate::scheduler::grid_engine::models::{counted_by, is_a_label, is_of};
use crate::scheduler::grid_engine::qmaster::read_complex;
use crate::text::join;
use std::collections::BTreeSet;

pub fn check(subject: &Subject, complexes: &str, host: &Object, queues: &[Object]) -> Vec<Finding> {
    let (Some(node), Some(cards), settings) = (&subject.node, subject.offered(), subject.settings) else {
        return Vec::new();
    };
    // A card that has not told its model could be any, and its fault is reported already.
    if cards.iter().any(|it| it.is_unidentified()) {
        return Vec::new();
    }
    let count = |model: &str| cards.iter().filter(|it| is_of(settings, it, model)).count();
    let host_name = host.get("hostname");
    let offered: BTreeSet<_> = queues.iter().chain([host]).flat_map(Object::complex_values).collect();
    let mut findings = Vec::new();
    for &(name, value) in offered.iter().filter(|(name, _)| *name != settings.resource) {
        let is_consumable = read_complex(complexes.as_bytes(), name).is_ok_and(|it| it.is_consumable());
        let is_in = |list: &[String]| list.iter().any(|it| it == name);
        if let Some(model) = counted_by(settings, name).filter(|_| is_consumable) {
            let capacity = host.capacity(name).or(value.parse().ok()).unwrap_or(0.0);
            let what = format!("the amount of `{name}` on {host_name}");
            findings.push(match count(model) {
                0 if capacity > 0.0 => unmapped(subject, &cards, name),
                count => Subject::compare_with(count, &what, capacity, |finding, count| {
                    let amount = format!("{name}={count}");
                    finding.run(&["qconf", "-mattr", "exechost", "complex_values", &amount, host_name])
                }),
            });
        } else if is_in(&settings.model_resources) {
            findings.push(match count(value) > 0 || (is_a_label(value) && !node.is_mixed()) {
                true => Finding::ok(format_args!("jobs can ask for {name}={value}")),
                false => unmapped(subject, &cards, value),
            });
        } else if is_in(&settings.memory_resources) || settings.models.contains_key(name) {
            findings.push(Finding::ok(format_args!("jobs can ask for {name}")));
        } else if node.is_mixed() {
            let is_model = |word: &str| !is_a_label(word) && word.parse::<f64>().is_err() && count(word) > 0;
            let is_memory = ["mem", "ram"].iter().any(|it| name.to_lowercase().contains(it))
                && ["gpu", "vram", "cuda"].iter().any(|it| name.to_lowercase().contains(it));
            if is_model(value) {
                findings.push(unlisted(subject, name, "model_resources", &settings.model_resources));
            } else if is_memory {
                findings.push(unlisted(subject, name, "memory_resources", &settings.memory_resources));
            } else if is_model(name) || sounds_like_gpus(name) {
                findings.push(unmapped(subject, &cards, name));
            }
        }
    }
    let is_map = |item: &str| item.starts_with(&format!("{}=", settings.resource)) && item.contains('(');
    if node.is_mixed() && !findings.is_empty() && host.list("complex_values").any(is_map) {
        let text =
            format!("the RSMAP `{}` picks GPUs of any model, whatever a job asks for", settings.resource);
        findings.push(Finding::fault(text).note("make it an INT consumable, so that gpulock picks them"));
    }
    if findings.is_empty() && node.is_mixed() {
        let text = format!("jobs cannot choose among {}", models(&cards));
        findings.push(Finding::advice(text).note("define a consumable for each, such as gpu_a100"));
    }
    findings
}

fn models(cards: &[&Device]) -> String {
    join(BTreeSet::from_iter(cards.iter().map(|it| &it.model)), ", ")
}

fn unmapped(subject: &Subject, cards: &[&Device], name: &str) -> Finding {
    let file = subject.settings_file.display();
    Finding::fault(format_args!("gpulock cannot tell which of {} is meant by `{name}`", models(cards)))
        .note(format_args!("add \"{name}=MODEL\" to `models` in {file}, or \"{name}=\" if any will do"))
}

fn unlisted(subject: &Subject, name: &str, key: &str, known: &[String]) -> Finding {
    let names = join(known.iter().map(String::as_str).chain([name]).map(|it| format!("{it:?}")), ", ");
    Finding::fault(format_args!("jobs that ask for `{name}` would get any of this node's models"))
        .set(subject.settings_file, format_args!("{key} = [{names}]"))
}
