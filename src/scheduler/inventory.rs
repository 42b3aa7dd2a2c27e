//! The devices for a job, loaded alongside the query once the node is known to have GPUs.

use super::error::JobError;
use crate::acquire::{AcquireError, device_source};
use crate::device::{DeviceError, Known};
use crate::model::node::Node;
use crate::pool::Side;
use crate::settings::Settings;
use crate::sys::wait;
use std::sync::mpsc::Receiver;

pub enum Inventory {
    Loaded(Result<Node, DeviceError>),
    Loading(Receiver<Result<Node, DeviceError>>),
}

impl Inventory {
    pub fn start(settings: &Settings, side: Side) -> Result<Inventory, AcquireError> {
        let source = device_source(settings, side);
        Ok(match source.peek() {
            Known::Now(loaded) => Inventory::Loaded(loaded),
            Known::HadDevices => Inventory::Loading(wait::in_background(move || source.load())?),
            Known::Nothing => Inventory::Loaded(source.load()),
        })
    }

    pub fn has_no_gpus(&self) -> bool {
        matches!(self, Inventory::Loaded(Ok(node)) if node.devices.is_empty())
    }

    /// A job that booked nothing neither waits for the driver nor fails with it.
    pub fn finish(self, booked_nothing: bool) -> Result<Node, JobError> {
        match self {
            Inventory::Loaded(Ok(node)) => Ok(node),
            _ if booked_nothing => Ok(Node::default()),
            Inventory::Loaded(Err(error)) => Err(error.into()),
            Inventory::Loading(loading) => {
                Ok(loading.recv().map_err(|it| AcquireError::from(std::io::Error::other(it)))??)
            }
        }
    }
}
