use super::{Error, Globals};
use crate::acquire::named;
use crate::device::drain::Drained;
use crate::hook::journal;
use crate::host::Host;
use crate::pool::Side;
use crate::settings::Trust;
use crate::sys;
use crate::text::say;

#[derive(clap::Args)]
pub struct Devices {
    /// Indices such as 0,2-3, UUIDs or PCI addresses
    #[arg(required = true, value_name = "GPU", value_delimiter = ',')]
    devices: Vec<String>,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    devices: Devices,
    /// Why, for `status` and for refused requests
    #[arg(long, default_value = "no reason given")]
    reason: String,
}

pub fn drain(globals: &Globals, arguments: &Drain) -> Result<u8, Error> {
    change(globals, &arguments.devices, Some(&arguments.reason))
}

pub fn resume(globals: &Globals, devices: &Devices) -> Result<u8, Error> {
    change(globals, devices, None)
}

fn change(
    globals: &Globals,
    Devices { devices: ids }: &Devices,
    reason: Option<&String>,
) -> Result<u8, Error> {
    if !sys::is_root() {
        return Err(Error::NotRoot("drain and resume devices"));
    }
    let host = globals.host(Trust::Environment)?;
    let uuids = ids.iter().map(|id| identify(&host, id)).collect::<Result<Vec<_>, _>>()?.concat();
    let _only_writer = host.pools.writable(Side::Jobs)?.lock()?;
    let mut drained = Drained::read(&host.settings)?;
    let mut events = Vec::new();
    for uuid in uuids {
        events.push(match reason {
            Some(reason) => {
                drained.devices.insert(uuid.clone(), reason.clone());
                format!("drained {uuid}: {reason}")
            }
            None if drained.devices.remove(&uuid).is_some() => format!("resumed {uuid}"),
            None => format!("{uuid} was not drained"),
        });
    }
    drained.write(&host.settings)?;
    for event in events {
        journal::warn(&host.settings, &event);
        say(event);
    }
    Ok(0)
}

/// A card whose every MIG instance is named counts as itself, so that a new layout stays drained.
fn identify(host: &Host, id: &String) -> Result<Vec<String>, Error> {
    // A drained card that has since been removed can still be resumed.
    if Drained::read(&host.settings)?.devices.contains_key(id) {
        return Ok(vec![id.clone()]);
    }
    let node = host.devices(Side::Jobs).load()?;
    let positions = named(&node, std::slice::from_ref(id)).map_err(|id| Error::NoSuchDevice(id.into()))?;
    let names_an_instance = id.starts_with("MIG-");
    let devices = positions.into_iter().map(|position| &node.devices[position]);
    let mut uuids: Vec<_> = devices
        .map(|it| it.mig_parent.clone().filter(|_| !names_an_instance).unwrap_or_else(|| it.uuid.clone()))
        .collect();
    uuids.dedup();
    Ok(uuids)
}
