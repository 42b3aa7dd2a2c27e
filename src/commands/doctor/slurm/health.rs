//! The health check, which resumes a node that gpulock has drained.

use super::configuration::{RESTART, SlurmConfiguration};
use crate::commands::doctor::Finding;
use crate::commands::doctor::hooks::{self, Program};
use crate::scheduler::slurm::health::NodeLine;
use std::path::Path;

const INTERVAL: &str = "HealthCheckInterval=60";

/// `nodes` are lines of `scontrol -o show node`.
pub fn check<'a>(configuration: &SlurmConfiguration, nodes: impl Iterator<Item = &'a str>) -> Vec<Finding> {
    let drained = |node: NodeLine| {
        let name = node.field("NodeName=");
        let fault = Finding::fault(format_args!("gpulock has drained {name}: {}", node.our_reason()?));
        Some(fault.note("once that is mended:").run(&[&hooks::program(), "--node", name, "health-check"]))
    };
    [program(configuration)].into_iter().chain(nodes.map(NodeLine).filter_map(drained)).collect()
}

fn program(configuration: &SlurmConfiguration) -> Finding {
    let (file, own) = (configuration.file(), hooks::program());
    let advice = |what: &str| {
        Finding::advice(format_args!(
            "{what}, so a job has to meet a failed GPU, and the drained node is not resumed"
        ))
    };
    let path = configuration.values("HealthCheckProgram").next().map(Path::new);
    // The value reads `60 sec`.
    let is_timed = configuration.values("HealthCheckInterval").any(|it| !it.starts_with('0'));
    let states = Vec::from_iter(configuration.list("HealthCheckNodeState"));
    match path {
        None => advice("there is no HealthCheckProgram")
            .set(&file, format_args!("HealthCheckProgram={own}"))
            .set(&file, INTERVAL)
            .run(&RESTART),
        Some(script) if !Program::at(script).runs_gpulock() => hooks::call_from(
            advice("HealthCheckProgram does not run gpulock"),
            script,
            &format!("{own} health-check"),
        ),
        Some(_) if !is_timed => advice("HealthCheckInterval is 0").set(&file, INTERVAL).run(&RESTART),
        Some(_) if !states.iter().any(|state| ["ANY", "IDLE", "CYCLE"].contains(state)) => {
            advice("HealthCheckNodeState leaves out drained nodes")
                .set(&file, "HealthCheckNodeState=ANY")
                .run(&RESTART)
        }
        Some(path) => Finding::ok(format_args!("HealthCheckProgram is {}", path.display())),
    }
}
