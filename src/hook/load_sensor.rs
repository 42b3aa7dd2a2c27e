//! Grid Engine's load sensor: tells qmaster how many GPUs a job could get now.

use super::{journal, release};
use crate::acquire::{AcquireError, conditions::Conditions, device_source};
use crate::device::drain::Drained;
use crate::model::state::DeviceState;
use crate::pool::{self, Pool, Side};
use crate::settings::{Settings, Trust, load::Overrides};
use crate::sys::{self, privilege::Privilege};
use crate::text::{print, say};

/// execd sends a line for each report that it wants, and `quit` at the end.
pub fn run(privilege: Privilege, overrides: &Overrides) -> u8 {
    for _ in std::io::stdin().lines().map_while(Result::ok).take_while(|line| line.trim() != "quit") {
        // Its environment is execd's own.
        let Ok(settings) = overrides.load(Trust::Environment, None).inspect_err(|error| say(error)) else {
            return 1;
        };
        if print(&report(privilege, &settings)).is_err() {
            break;
        }
    }
    0
}

fn report(privilege: Privilege, settings: &Settings) -> String {
    if settings.observe {
        return "begin\nend\n".into();
    }
    if let Some(Err(error)) = privilege.root().map(|root| release::reconcile(root, settings)) {
        journal::warn(settings, error);
    }
    // A node that cannot tell has nothing to offer.
    let free = free_gpus(privilege.root().map_or(Side::Users, Side::Jobs), settings).unwrap_or(0.0);
    let host = if settings.node == sys::host_name() { sys::full_host_name() } else { settings.node.clone() };
    format!("begin\n{host}:{}:{free}\nend\n", settings.resource)
}

fn free_gpus(side: Side, settings: &Settings) -> Result<f64, AcquireError> {
    let holds = [Pool::Jobs.scan(settings)?.holds, pool::users_holds_that_delay_jobs(settings)?].concat();
    let (node, drained) = (device_source(settings, side).load()?, Drained::read(settings)?);
    let conditions = Conditions { settings, node: &node, holds: &holds, drained: &drained }.of_all();
    let open = conditions.iter().filter(|it| matches!(it.state, DeviceState::Free | DeviceState::Shared));
    Ok((open.fold(0.0, |sum, it| sum + 1.0 - it.load.as_f64()) * 1e6).round() / 1e6)
}
