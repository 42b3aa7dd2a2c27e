//! The GRES that counts a node's GPUs.

use super::configuration::{RESTART, SlurmConfiguration};
use crate::commands::doctor::{Finding, Level, Subject, sounds_like_gpus};
use crate::scheduler::slurm::picks::numbering::{GresNumbering, GresUnit, NumberingSource};
use crate::scheduler::slurm::{health::NodeLine, picks, report};
use crate::text::join;

/// `node` is a line of `scontrol -o show node`.
pub fn check(subject: &Subject, configuration: &SlurmConfiguration, node: &str) -> Finding {
    let field = |key| NodeLine(node).field(key);
    let (name, list) = (field("NodeName="), field("Gres="));
    let amount = |resource| report::offered(list, resource).map_or(0.0, |offered| offered.amount);
    // Jobs get the devices that Slurm picks for `gpu`, whatever the setting says.
    let resource = if amount(&subject.settings.resource) > 0.0 { &subject.settings.resource } else { "gpu" };
    let mut names = list.split(',').filter_map(|item| item.split(':').next());
    if let Some(other) = names.find(|name| sounds_like_gpus(name)).filter(|_| amount(resource) == 0.0) {
        return subject.misnamed(other);
    }
    let describe = |finding: Finding, count: usize| {
        let files = subject.offered().into_iter().flatten().flat_map(|device| &device.file);
        let files: Vec<_> = files.map(|file| subject.settings.device_folder.join(file)).collect();
        let has_mig = subject.offered().into_iter().flatten().any(|device| device.mig_parent.is_some());
        if resource == "gpu"
            && has_mig
            && subject.node.as_ref().is_some_and(|node| node.devices.len() > count)
        {
            return finding.note(
                "AutoDetect cannot leave a MIG instance out: drop `exclude`, or use a count-only GRES",
            );
        }
        let line = match resource {
            "gpu" if has_mig => "AutoDetect=nvml".into(),
            "gpu" => format!("Name=gpu File={}", join(files.iter().map(|file| file.display()), ",")),
            _ => format!("Name={resource} Count={count} Flags=CountOnly"),
        };
        let file = configuration.file().with_file_name("gres.conf");
        finding
            .note(format_args!(
                "in {}, as the only `{resource}` line for {name}: NodeName={name} {line}",
                file.display()
            ))
            .run(&RESTART)
    };
    let resume =
        |finding: Finding| finding.run(&["scontrol", "update", &format!("NodeName={name}"), "State=RESUME"]);
    let declare = |finding: Finding, count: usize| {
        let file = configuration.file();
        let finding = configuration.extend(finding, "GresTypes", resource);
        let line = format!("in {}, among the Gres= of {name}: {resource}:{count}", file.display());
        describe(finding.note(line), count)
    };
    let compared =
        subject.compare(&format!("the count of GRES `{resource}` on {name}"), amount(resource), declare);
    match node
        .split_once(" Reason=")
        .filter(|(_, reason)| reason.starts_with(&format!("gres/{resource} count")))
    {
        // The reason can outlast the state.
        Some((_, reason)) if compared.level == Level::Ok && field("State=").contains("DRAIN") => {
            let hint = if resource == "gpu" { "; Slurm drops each `gpu` that has no File=" } else { "" };
            let reason = reason.split(" [").next().unwrap_or(reason);
            resume(describe(
                Finding::fault(format_args!("{name} is out of service: {reason}{hint}")),
                amount(resource) as usize,
            ))
        }
        _ if compared.level == Level::Fault => compared,
        _ => match wrong_file(subject, name, resource, amount(resource) as usize) {
            Some(text) => declare(Finding::fault(text), subject.offered().map_or(0, |offered| offered.len())),
            None => compared,
        },
    }
}

/// What is wrong with the device files that Slurm picks from, if it has any.
fn wrong_file(subject: &Subject, name: &str, resource: &str, count: usize) -> Option<String> {
    let node = subject.node.as_ref()?;
    let numbering = match GresNumbering::read(&picks::conf_file::slurm_conf(), name, resource, node) {
        Ok(numbering) => numbering,
        Err(error) => return Some(format!("hooks cannot tell which GPUs Slurm picks: {error}")),
    };
    let mut units = numbering.units;
    match numbering.source {
        NumberingSource::GresConf => {}
        NumberingSource::DriverOrder if resource == "gpu" => units.truncate(count),
        NumberingSource::DriverOrder => return None,
        NumberingSource::PartlyDetected => {
            return Some(format!(
                "the GPUs of {name} do not match its Gres=, so hooks cannot tell which Slurm picks"
            ));
        }
    }
    if let Some(GresUnit::Unseen(file)) = units.iter().find(|unit| unit.device().is_none()) {
        return Some(format!("Slurm hands out {}, which is no GPU of {name}", file.display()));
    }
    let devices: Vec<_> = units.iter().filter_map(GresUnit::device).collect();
    let excluded = picks::first_excluded(subject.settings, node, &devices)?;
    Some(format!(
        "Slurm hands out GPU {}, which the settings exclude; jobs that get it are refused",
        excluded.index
    ))
}
