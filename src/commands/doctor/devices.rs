//! The driver and the cards.

use super::{Finding, Subject};
use crate::acquire::conditions::{Conditions, excluded};
use crate::device::DeviceError;
use crate::device::drain::Drained;
use crate::model::node::Node;
use crate::model::state::{Condition, DeviceState};
use crate::text::{gpus, join};
use std::collections::BTreeSet;

pub fn check(subject: &Subject, loaded: &Result<Node, DeviceError>) -> Vec<Finding> {
    let node = match loaded {
        Ok(node) => node,
        // Each of these names its next step.
        Err(error) => return vec![Finding::fault(error)],
    };
    let count = gpus(node.devices.len());
    let mut findings = vec![match &node.driver {
        _ if node.simulated => Finding::advice(format_args!("{count}, simulated"))
            .note("to use the real ones, take `simulate` out of the options and settings"),
        Some(driver) => Finding::ok(format_args!("{count}, driver {driver}")),
        None => Finding::ok(count),
    }];

    let cold = node.devices.iter().filter(|device| device.persistence_mode == Some(false));
    let cold: BTreeSet<_> = cold.map(|device| device.index).collect();
    if !cold.is_empty() {
        let text =
            format!("persistence mode is off on GPU {}, which slows each job's start", join(cold, ","));
        findings.push(
            Finding::advice(text).run(&["systemctl", "enable", "--now", "nvidia-persistenced"]).run(&[
                "nvidia-smi",
                "-pm",
                "1",
            ]),
        );
    }

    let drained = Drained::read(subject.settings).unwrap_or_else(|error| {
        let fault = Finding::fault(&error).note("repair the file, or put all drained GPUs back in service:");
        findings.push(fault.run(&["rm", &error.path.to_string_lossy()]));
        Drained::default()
    });
    let excluded = excluded(node, subject.settings);
    let conditions = Conditions { settings: subject.settings, node, holds: &[], drained: &drained }.of_all();
    for Condition { device, state, .. } in conditions.iter().filter(|it| !excluded.contains(&it.position)) {
        let index = device.index;
        // A broken card that has been drained is dealt with.
        findings.extend(match (drained.reason(device), state) {
            (Some(reason), _) => Some(
                Finding::advice(format_args!("GPU {index} is drained: {reason}"))
                    .note("when it is fit again:")
                    .run(&["gpulock", "resume", &device.uuid]),
            ),
            (None, DeviceState::Unhealthy(fault)) => Some(
                Finding::fault(format_args!("GPU {index} is unhealthy: {fault}"))
                    .note("reset or replace it; to run the node without it until then:")
                    .run(&["gpulock", "drain", &device.uuid, "--reason", fault]),
            ),
            (None, _) => None,
        });
    }
    findings
}
