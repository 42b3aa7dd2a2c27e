//! `gpulock drain` and `gpulock resume`.

use super::Invocation;
use super::error::CommandError;
use crate::acquire::device_source;
use crate::device::drain::Drained;
use crate::hook::journal;
use crate::pool::{Side, store::Writable};
use crate::settings::Settings;
use crate::sys::privilege::Root;
use crate::text::say;

/// With a reason it drains the devices `ids`, and without one it resumes them.
pub fn run(invocation: &Invocation, ids: &[String], reason: Option<&str>) -> Result<u8, CommandError> {
    let root = invocation.privilege.root().ok_or(CommandError::NotRoot("drain and resume devices"))?;
    let settings = invocation.settings()?;
    let uuids = ids.iter().map(|id| identify(&settings, root, id)).collect::<Result<Vec<_>, _>>()?.concat();
    let _only_writer = Writable::open(Side::Jobs(root), &settings)?.mutex(&|| {})?;
    let mut drained = Drained::read(&settings)?;
    let mut events = Vec::new();
    for uuid in uuids {
        events.push(match reason {
            Some(reason) => {
                drained.devices.insert(uuid.clone(), reason.to_owned());
                format!("drained {uuid}: {reason}")
            }
            None if drained.devices.remove(&uuid).is_some() => format!("resumed {uuid}"),
            None => format!("{uuid} was not drained"),
        });
    }
    drained.write(&settings)?;
    for event in events {
        journal::warn(&settings, &event);
        say(event);
    }
    Ok(0)
}

/// A card whose every MIG instance is named counts as itself, so that a new layout stays drained.
fn identify(settings: &Settings, root: Root, id: &String) -> Result<Vec<String>, CommandError> {
    // A drained card that has since been removed can still be resumed.
    if Drained::read(settings)?.devices.contains_key(id) {
        return Ok(vec![id.clone()]);
    }
    let node = device_source(settings, Side::Jobs(root)).load()?;
    let positions =
        node.find_all(std::slice::from_ref(id)).map_err(|id| CommandError::NoSuchDevice(id.into()))?;
    let names_an_instance = id.starts_with("MIG-");
    let devices = positions.into_iter().map(|position| &node.devices[position]);
    let mut uuids: Vec<_> = devices
        .map(|it| it.mig_parent.clone().filter(|_| !names_an_instance).unwrap_or_else(|| it.uuid.clone()))
        .collect();
    uuids.dedup();
    Ok(uuids)
}
