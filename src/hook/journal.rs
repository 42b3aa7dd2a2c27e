//! Root's lines in syslog. Nothing here can fail or delay a job.

use crate::model::record::JobId;
use crate::pool::hold::{JobHold, user_of};
use crate::settings::Settings;
use crate::text::{join, printable};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::os::unix::net::UnixDatagram;

const DAEMON_WARNING: u8 = 3 * 8 + 4;
const DAEMON_INFO: u8 = 3 * 8 + 6;
const LONGEST_MESSAGE: usize = 1500;

/// How a job's hold came to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Epilog,
    /// The job was found to have ended without its epilog.
    Reclaimed,
    /// By `gpulock release`.
    Released,
}

pub fn granted(settings: &Settings, hold: &JobHold) {
    if !hold.record.devices.is_empty() {
        send(settings, DAEMON_INFO, format_args!("granted {}", summary(hold)));
    }
}

pub fn refused(settings: &Settings, job: JobId, reason: impl Display) {
    send(settings, DAEMON_WARNING, format_args!("refused job={job} node={}: {reason}", settings.node));
}

pub fn ended(settings: &Settings, hold: &JobHold, ending: Ending) {
    let (priority, event) = match ending {
        Ending::Epilog => (DAEMON_INFO, "ended"),
        Ending::Reclaimed => (DAEMON_WARNING, "reclaimed"),
        Ending::Released => (DAEMON_WARNING, "released"),
    };
    send(settings, priority, format_args!("{event} {}", summary(hold)));
}

pub fn warn(settings: &Settings, message: impl Display) {
    send(settings, DAEMON_WARNING, message);
}

fn summary(hold: &JobHold) -> String {
    let record = &hold.record;
    format!(
        "job={} node={} user={} gpus={} share={} hold={}",
        hold.job,
        record.node,
        user_of(&hold.job),
        join(record.devices.iter().map(|device| device.index), ","),
        record.share,
        record.id,
    )
}

/// Not through `syslog(3)`, which blocks while the log daemon is stuck.
fn send(settings: &Settings, priority: u8, message: impl Display) {
    let Some(path) = &settings.syslog else { return };
    let text: String = printable(&message.to_string()).chars().take(LONGEST_MESSAGE).collect();
    let trial = if settings.observe { "observing: " } else { "" };
    let line = format!("<{priority}>gpulock[{}]: {trial}{text}", std::process::id());
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(line.as_bytes(), path)
    });
}
