//! Checks a node's set-up, and says how to fix it. Nothing here may change the node.

mod confinement;
mod devices;
mod finding;
mod folders;
mod grid_engine;
mod hooks;
mod old_locks;
mod slurm;

use super::error::CommandError;
use super::{Invocation, print};
use crate::device::Source;
use crate::sys::privilege::Privilege;
use finding::{Finding, Level};
use std::io::ErrorKind;

use crate::acquire::conditions::excluded;
use crate::model::node::{Device, Node};
use crate::settings::{Settings, Trust, load};
use crate::sys::process::{self, Process};
use crate::text::gpus;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum CheckedScheduler {
    Sge,
    Slurm,
    None,
}

/// What every check is given.
struct Subject<'a> {
    settings: &'a Settings,
    privilege: Privilege,
    settings_file: &'a Path,
    /// `None` if the driver failed.
    node: Option<Node>,
}

pub fn run(
    invocation: &Invocation,
    scheduler: Option<CheckedScheduler>,
    quiet: bool,
) -> Result<u8, CommandError> {
    let findings = match invocation.settings() {
        Ok(settings) => examine(
            &settings,
            invocation.privilege,
            &invocation.overrides.file(Trust::Environment),
            scheduler,
        ),
        Err(error) => {
            vec![Finding::fault(error).note("correct that first; every other check needs the settings")]
        }
    };
    let is_fault = |finding: &Finding| finding.level == Level::Fault;
    let shown = findings.iter().filter(|finding| is_fault(finding) || !quiet);
    match print(&crate::text::join(shown, "")) {
        // A reader that leaves early must not turn a fault into a success.
        Err(CommandError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(findings.iter().any(is_fault).into())
}

fn examine(
    settings: &Settings,
    privilege: Privilege,
    settings_file: &Path,
    scheduler: Option<CheckedScheduler>,
) -> Vec<Finding> {
    let loaded = Source::new(settings, &settings.pool).load_uncached();
    let subject = Subject { settings, privilege, settings_file, node: loaded.as_ref().ok().cloned() };
    let schedulers = scheduler.map_or_else(|| present(settings), |named| vec![named]);
    let is_scheduled = schedulers.iter().any(|scheduler| *scheduler != CheckedScheduler::None);

    let mut findings = settings_file_findings(settings_file, is_scheduled);
    findings.extend(devices::check(&subject, &loaded));
    findings.extend(folders::pools(settings));
    findings.extend(old_locks::check());
    if is_scheduled {
        findings.extend(folders::usage_log(&subject));
    }
    findings.extend(folders::users_log(&subject, is_scheduled));
    if settings.confine {
        findings.push(confinement::check());
    }
    findings.extend(schedulers.iter().flat_map(|scheduler| match scheduler {
        CheckedScheduler::Sge => grid_engine::check(&subject),
        CheckedScheduler::Slurm => slurm::check(&subject),
        CheckedScheduler::None => vec![without_scheduler(&subject)],
    }));
    findings
}

/// The schedulers whose daemon runs here, or else those that are set up to.
fn present(settings: &Settings) -> Vec<CheckedScheduler> {
    let those = |sge: bool, slurm: bool| -> Vec<_> {
        sge.then_some(CheckedScheduler::Sge)
            .into_iter()
            .chain(slurm.then_some(CheckedScheduler::Slurm))
            .collect()
    };
    let running = those(daemon(grid_engine::DAEMON).is_some(), daemon(slurm::DAEMON).is_some());
    let installed = those(grid_engine::is_installed(settings), slurm::is_installed(settings));
    [running, installed].into_iter().find(|found| !found.is_empty()).unwrap_or(vec![CheckedScheduler::None])
}

fn daemon(name: &str) -> Option<Process> {
    process::all().find(|process| process.is_daemon(name))
}

fn without_scheduler(subject: &Subject) -> Finding {
    match subject.settings.scheduler_only {
        true => Finding::fault("scheduler_only refuses every hold outside a job, and there is no scheduler")
            .set(subject.settings_file, "scheduler_only = false"),
        false => Finding::ok("no scheduler; `gpulock run` and `gpulock prolog --gpus N` need none"),
    }
}

fn settings_file_findings(file: &Path, is_scheduled: bool) -> Vec<Finding> {
    let name = file.to_string_lossy();
    let mut findings = vec![match file.metadata() {
        Err(_) => Finding::ok(format_args!("settings: the defaults, as there is no {name}")),
        Ok(it) if is_scheduled && (it.uid() != 0 || it.mode() & 0o006 != 0o004) => {
            Finding::fault(format_args!("hooks need {name} readable by all and writable only by root"))
                .run(&["chown", "root:", &name])
                .run(&["chmod", "644", &name])
        }
        Ok(_) => Finding::ok(format_args!("settings: {name}")),
    }];
    let variables = load::variables().into_iter();
    findings.extend(variables.filter(|_| is_scheduled).map(|(key, _)| {
        let name = format!("GPULOCK_{}", key.to_uppercase());
        Finding::advice(format_args!("this check used {name}, which hooks ignore")).run(&["unset", &name])
    }));
    findings
}

impl Subject<'_> {
    /// The devices that the scheduler should count.
    fn offered(&self) -> Option<Vec<&Device>> {
        let node = self.node.as_ref()?;
        let excluded = excluded(node, self.settings);
        Some(
            node.devices.iter().enumerate().filter(|(at, _)| !excluded.contains(at)).map(|it| it.1).collect(),
        )
    }

    /// Compares what the scheduler hands out with what there is. `fix` is given the right number.
    fn compare(&self, what: &str, capacity: f64, fix: impl FnOnce(Finding, usize) -> Finding) -> Finding {
        let Some(count) = self.offered().map(|devices| devices.len()) else {
            return Finding::ok(format_args!("{what} is {capacity}"));
        };
        Subject::compare_with(count, what, capacity, fix)
    }

    fn compare_with(
        count: usize,
        what: &str,
        capacity: f64,
        fix: impl FnOnce(Finding, usize) -> Finding,
    ) -> Finding {
        let text = format!("{what} is {capacity}, and the node has {}", gpus(count));
        match capacity.total_cmp(&(count as f64)) {
            std::cmp::Ordering::Equal => Finding::ok(text),
            std::cmp::Ordering::Less if capacity > 0.0 => {
                fix(Finding::advice(text + "; some stay idle"), count)
            }
            std::cmp::Ordering::Less => fix(Finding::fault(text + "; no job can book one"), count),
            std::cmp::Ordering::Greater => fix(Finding::fault(text + "; jobs will be refused"), count),
        }
    }

    /// The scheduler counts GPUs under another name than the settings do.
    fn misnamed(&self, name: &str) -> Finding {
        let resource = &self.settings.resource;
        Finding::fault(format_args!(
            "the scheduler counts GPUs as `{name}`, but gpulock looks for `{resource}`"
        ))
        .set(self.settings_file, format_args!("resource = \"{name}\""))
    }
}

/// Whether a site would call its GPUs so: `ngpus`, `NVIDIA_GPUS`, `cards`, but not `gpu_mem`.
fn sounds_like_gpus(resource: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| resource.to_lowercase().contains(part));
    has(&["gpu", "card", "cuda"]) && !has(&["mem", "ram"])
}
