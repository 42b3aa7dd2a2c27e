//! Slurm's HealthCheckProgram: keeps jobs off a node that lacks GPUs, and lets them back when it is mended.

use super::journal;
use crate::scheduler::slurm::{health, job::node_name};
use crate::settings::load::Overrides;
use crate::sys::privilege::Privilege;
use crate::text::say;

/// Exits 0 whenever Slurm knows the truth, so that a site's own check can go on.
pub fn run(privilege: Privilege, overrides: &Overrides) -> u8 {
    let Some(root) = privilege.root() else {
        say("only root can check a node for Slurm");
        return 1;
    };
    let Ok(settings) = overrides.load_for_hook(privilege, node_name()).inspect_err(|error| say(error)) else {
        return 1;
    };
    let (message, code) = match health::report(root, &settings) {
        Ok(None) => return 0,
        Ok(Some(lack)) => (format!("out of service node={}: {lack}", settings.node), 0),
        Err(error) => (format!("cannot check node={}: {error}", settings.node), 1),
    };
    journal::warn(&settings, &message);
    say(message);
    code
}
