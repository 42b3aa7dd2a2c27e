//! A lock on disk. This is a stored format: see docs/design.md.
//!
//! A lock is a directory `NODE.DEVICE.SLOT` with the file `record` and the lifeline `alive`.
//! The locks of one hold share both by hard link.

use crate::model::record::{Enclosing, HeldDevice, Holder, Record};
use crate::model::{name::RequestName, share::Share, variables::Variables};
use crate::sys;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::time::Duration;

const VERSION: u32 = 1;
pub const RECORD: &str = "record";
pub const LIFELINE: &str = "alive";
/// Ends the name of the empty file that a job's tasks lock while one of them asks the scheduler.
pub const ASKING: &str = ".asking";
pub const RECORD_LIMIT: u64 = 256 << 10;
/// Stands for the device in the lock of a job that has none, so that its answer is kept like any other.
pub const NO_DEVICE: &str = "none";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b':');

/// Makes any text fit between the dots of a file name.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

pub fn unescape(part: &str) -> Cow<'_, str> {
    percent_decode_str(part).decode_utf8_lossy()
}

/// The device that a name is the lock of, if it is a lock's name.
pub fn device_in(name: &str) -> Option<&str> {
    let (rest, slot) = name.rsplit_once('.')?;
    let (_node, device) = rest.split_once('.')?;
    (slot.parse::<u32>().is_ok() && !device.contains('.')).then_some(device)
}

/// The JSON in `record`. A job's refusal is stored in the same shape, with a reason and no devices.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    version: u32,
    pub boot: String,
    pub node: String,
    id: String,
    since: u64,
    pub holder: Holder,
    devices: Vec<HeldDevice>,
    share: Share,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inside: Vec<Enclosing>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    variables: Variables,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_time_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    passed: Option<Duration>,
}

impl Stored {
    pub fn of(record: &Record) -> Stored {
        let Record { node, id, since, holder, devices, share, inside, variables, name, max_time, passed } =
            record.clone();
        let (name, max_time_ms) = (name.map(|it| it.text), max_time.map(|it| it.as_millis() as u64));
        // A command never asks again.
        let variables = if matches!(holder, Holder::Command { .. }) { Vec::new() } else { variables };
        Stored {
            id,
            since,
            devices,
            share,
            inside,
            variables,
            name,
            max_time_ms,
            passed,
            ..Stored::blank(&node, holder)
        }
    }

    pub fn blank(node: &str, holder: Holder) -> Stored {
        Stored {
            version: VERSION,
            boot: sys::boot_id().to_owned(),
            node: node.to_owned(),
            id: new_id(),
            since: sys::unix_time(),
            holder,
            devices: Vec::new(),
            share: Share::WHOLE,
            inside: Vec::new(),
            variables: Vec::new(),
            refusal: None,
            name: None,
            max_time_ms: None,
            passed: None,
        }
    }

    /// For a lock that cannot be understood: it holds all of the device that it is named for.
    pub fn stand_in(lock_name: &str, node: &str, holder: Holder) -> Stored {
        let uuid = unescape(device_in(lock_name).unwrap_or_default()).into_owned();
        let id = format!("{}-{uuid}", if matches!(holder, Holder::Newer) { "newer" } else { "unread" });
        Stored {
            id,
            devices: vec![HeldDevice { uuid, ..HeldDevice::default() }],
            ..Stored::blank(node, holder)
        }
    }

    /// `None` for anything but a complete record.
    pub fn parse(bytes: &[u8], lock_name: &str) -> Option<Stored> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
            boot: Option<String>,
            node: Option<String>,
        }
        if let Ok(stored @ Stored { version: VERSION, .. }) = serde_json::from_slice(bytes) {
            return Some(stored);
        }
        // A later release may write a later version, or this one with a scheduler that is new.
        let header: Header = serde_json::from_slice(bytes).ok()?;
        (header.version > VERSION || header.boot.is_some()).then(|| Stored {
            boot: header.boot.unwrap_or_else(|| sys::boot_id().to_owned()),
            ..Stored::stand_in(lock_name, &header.node.unwrap_or_default(), Holder::Newer)
        })
    }

    pub fn uuids(&self) -> impl Iterator<Item = &str> {
        self.devices.iter().map(|device| device.uuid.as_str())
    }

    pub fn into_record(self) -> Record {
        let Stored {
            node,
            id,
            since,
            holder,
            devices,
            share,
            inside,
            variables,
            name,
            max_time_ms,
            passed,
            ..
        } = self;
        let (name, max_time) = (name.map(RequestName::new), max_time_ms.map(Duration::from_millis));
        Record { node, id, since, holder, devices, share, inside, variables, name, max_time, passed }
    }
}

pub fn new_id() -> String {
    sys::mark::as_id(sys::random() >> 16)
}

#[cfg(fuzzing)]
pub fn parse(bytes: &[u8]) -> Option<Record> {
    Stored::parse(bytes, "n1.GPU-0.0").map(Stored::into_record)
}
