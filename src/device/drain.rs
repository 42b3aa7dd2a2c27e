//! The devices that an administrator has taken out of service. This is a stored format.

use crate::model::node::Device;
use crate::model::request::Request;
use crate::settings::Settings;
use crate::sys::dir::{self, Dir, FileError, optional};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FILE: &str = "drained.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Drained {
    /// Reasons, by the UUID of a device or of a MIG card.
    pub devices: BTreeMap<String, String>,
}

impl Drained {
    pub fn read(settings: &Settings) -> dir::Result<Drained> {
        let path = settings.drain_folder().join(FILE);
        let bytes = optional(std::fs::read(&path).map_err(FileError::at("read", &path)))?;
        bytes.map_or(Ok(Drained::default()), |bytes| {
            serde_json::from_slice(&bytes).map_err(FileError::at("read", &path))
        })
    }

    /// A damaged list must not stop a request that it has no bearing on.
    pub fn unless_needless(settings: &Settings, request: &Request) -> dir::Result<Drained> {
        if request.is_settled || request.is_for_nothing() {
            Ok(Drained::default())
        } else {
            Drained::read(settings)
        }
    }

    /// The jobs' mutex must be held from `read` to here.
    pub fn write(&self, settings: &Settings) -> dir::Result<()> {
        let dir = Dir::ensure(settings.drain_folder(), 0o755)?;
        dir.replace(FILE, &serde_json::to_vec_pretty(self).map_err(dir.error("write", FILE))?, 0o644)?;
        // A card is often drained just before the node is power-cycled.
        dir.open_file(FILE)?
            .sync_all()
            .and_then(|()| std::fs::File::open(dir.path())?.sync_all())
            .map_err(dir.error("write", FILE))
    }

    pub fn reason(&self, device: &Device) -> Option<&str> {
        let mut names = [&device.uuid].into_iter().chain(&device.mig_parent);
        names.find_map(|name| self.devices.get(name)).map(String::as_str)
    }
}
