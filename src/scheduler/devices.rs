//! The inventory for a job, loaded alongside the query once the node is known to have GPUs.

use super::JobError;
use crate::acquire::AcquireError;
use crate::device::{DeviceError, Known};
use crate::host::Host;
use crate::model::node::Node;
use crate::pool::Side;
use crate::sys::wait;
use std::sync::mpsc::Receiver;

pub enum Devices {
    Loaded(Result<Node, DeviceError>),
    Loading(Receiver<Result<Node, DeviceError>>),
}

impl Devices {
    pub fn start(host: &Host, side: Side) -> Result<Devices, AcquireError> {
        let source = host.devices(side);
        Ok(match source.peek() {
            Known::Now(loaded) => Devices::Loaded(loaded),
            Known::HadDevices => Devices::Loading(wait::in_background(move || source.load())?),
            Known::Nothing => Devices::Loaded(source.load()),
        })
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Devices::Loaded(Ok(node)) if node.devices.is_empty())
    }

    /// A job that booked nothing neither waits for the driver nor fails with it.
    pub fn for_booking(&mut self, is_empty: bool) -> Result<Node, JobError> {
        match std::mem::replace(self, Devices::Loaded(Ok(Node::default()))) {
            Devices::Loaded(Ok(node)) => {
                *self = Devices::Loaded(Ok(node.clone()));
                Ok(node)
            }
            _ if is_empty => Ok(Node::default()),
            Devices::Loaded(Err(error)) => Err(error.into()),
            Devices::Loading(loading) => {
                let loaded =
                    loading.recv().map_err(|error| AcquireError::from(std::io::Error::other(error)))?;
                *self = Devices::Loaded(loaded);
                self.for_booking(is_empty)
            }
        }
    }
}
