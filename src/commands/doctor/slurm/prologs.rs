//! The three hooks, and when Prolog runs.

use super::configuration::{RECONFIGURE, RESTART, SlurmConfiguration};
use crate::commands::doctor::hooks::{self, Program};
use crate::commands::doctor::{Finding, Level};
use std::path::{Path, PathBuf};

/// The programs of a hook. Its value can be a pattern, as in `/etc/slurm/prolog.d/*`.
fn programs(configuration: &SlurmConfiguration, hook: &str) -> Vec<PathBuf> {
    let expand = |value: &str| match value.contains(['*', '?', '[']) {
        true => glob::glob(value).into_iter().flatten().flatten().collect(),
        false => vec![PathBuf::from(value)],
    };
    configuration.values(hook).flat_map(expand).collect()
}

pub fn check(configuration: &SlurmConfiguration, can_span_nodes: bool) -> Vec<Finding> {
    let ours = |hook| programs(configuration, hook).into_iter().find(|path| Program::at(path).runs_gpulock());
    // TaskProlog works alone, but what Prolog takes only Epilog gives back.
    let with_prolog = if ours("Prolog").is_some() { Level::Fault } else { Level::Advice };
    let mut findings = Vec::new();
    // The value reads `alice(1000)`.
    if let Some(user) = configuration.values("SlurmdUser").find(|user| !user.ends_with("(0)")) {
        let text = format!(
            "slurmd runs as {user}, so Prolog and Epilog do nothing: holds last only while a step runs, and are not logged"
        );
        findings.push(Finding::advice(text).set(&configuration.file(), "SlurmdUser=root").run(&RESTART));
    }
    for (hook, level, harm) in [
        ("TaskProlog", Level::Fault, "jobs are not told their GPUs"),
        ("Prolog", Level::Advice, "holds last only while a step runs, and are not logged"),
        ("Epilog", with_prolog, "what Prolog takes is not given back"),
    ] {
        if let Some(path) = ours(hook) {
            findings.push(Finding::ok(format_args!("{hook} is {}", path.display())));
            findings.extend(hooks::unguarded(hook, &path).filter(|_| hook != "TaskProlog"));
            continue;
        }
        let (finding, program) =
            (Finding::new(level, format_args!("{hook} does not run gpulock, so {harm}")), hooks::program());
        let replace = |finding: Finding| {
            finding.set(&configuration.file(), format_args!("{hook}={program}")).run(&RECONFIGURE)
        };
        findings.push(match configuration.values(hook).last() {
            None => replace(finding),
            Some(pattern) if pattern.contains('*') => {
                finding.run(&["ln", "-s", &program, &pattern.replace('*', "gpulock")])
            }
            Some(path) if Program::at(Path::new(path)) == Program::Missing => {
                replace(Finding::fault(format_args!("{hook} is {path}, which cannot run")))
            }
            Some(script) => hooks::call_from(finding, Path::new(script), &program),
        });
    }
    let has_flag = |wanted| configuration.list("PrologFlags").any(|flag| flag == wanted);
    findings.push(match has_flag("Alloc") {
        true if has_flag("DeferBatch") => Finding::ok("PrologFlags has Alloc and DeferBatch"),
        true => {
            let text = "PrologFlags lacks DeferBatch, so a job can fail when any node but its first has no GPUs for it";
            let level = if can_span_nodes { with_prolog } else { Level::Advice };
            configuration.extend(Finding::new(level, text), "PrologFlags", "DeferBatch").run(&RECONFIGURE)
        }
        false => {
            let text =
                "PrologFlags lacks Alloc, so a job's other nodes take its GPUs only at its first step there";
            configuration.extend(Finding::new(with_prolog, text), "PrologFlags", "Alloc,DeferBatch").run(&RECONFIGURE)
        }
    });
    findings
}
