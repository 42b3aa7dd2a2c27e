//! The cli_filter, without which a task cannot tell what an srun on another machine asked for.

use super::configuration::{RECONFIGURE, SlurmConfiguration};
use crate::commands::doctor::{Finding, Subject};
use crate::commands::slurm_step::srun::{CLI_FILTER, PASSED_ON};
use crate::scheduler::slurm::picks::conf_file;
use crate::scheduler::slurm::picks::numbering::{GresNumbering, NumberingSource};
use crate::scheduler::slurm::{health::NodeLine, report};

/// `nodes` are lines of `scontrol -o show node`.
pub fn check<'a>(
    subject: &Subject,
    configuration: &SlurmConfiguration,
    nodes: impl Iterator<Item = &'a str>,
) -> Option<Finding> {
    nodes.map(NodeLine).find(|node| is_only_counted(subject, node))?;
    let file = configuration.file().with_file_name("cli_filter.lua");
    let script = std::fs::read_to_string(&file);
    let has_lines = script.as_ref().is_ok_and(|it| it.contains(PASSED_ON));
    let is_on = configuration.list("CliFilterPlugins").any(|it| it.ends_with("lua"));
    if has_lines && is_on {
        return Some(Finding::ok(format_args!("{} passes srun's --gres on", file.display())));
    }
    let mut advice = Finding::advice(
        "without a cli_filter, a step whose srun runs on another machine can see more of its job's GPUs than it asked for",
    );
    if !has_lines {
        let lines = CLI_FILTER.lines().filter(|line| script.is_err() || !line.starts_with("function slurm_"));
        advice = lines.fold(advice, |advice, line| advice.add(&file, line));
        if script.is_ok() {
            advice = advice.note("call gpulock_pass_on(options) from its slurm_cli_pre_submit");
        }
    }
    let advice = advice.note("copy that file to every machine that has slurm.conf, login nodes included");
    Some(if is_on {
        advice
    } else {
        configuration.extend(advice, "CliFilterPlugins", "lua").run(&RECONFIGURE)
    })
}

/// Slurm divides a GRES that has files among the steps by itself.
fn is_only_counted(subject: &Subject, line: &NodeLine) -> bool {
    let resource = &subject.settings.resource;
    let has_no_files = |node| {
        GresNumbering::read(&conf_file::slurm_conf(), line.field("NodeName="), resource, node)
            .is_ok_and(|it| matches!(it.source, NumberingSource::DriverOrder))
    };
    resource != "gpu"
        && report::offered(line.field("Gres="), resource).is_ok_and(|it| it.amount > 0.0)
        && subject.node.as_ref().is_some_and(has_no_files)
}
