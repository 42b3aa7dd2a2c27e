//! Taking and releasing devices.
//!
//! `attempt` is the one way to get a lock, and `survey` decides what it locks. A job repeats them until
//! its time is up (`booked`), and everybody else when their turn comes (`in_turn`).

pub mod attempt;
pub mod booked;
pub mod busy;
pub mod conditions;
mod fairness;
mod in_line;
pub mod in_turn;
pub mod survey;
pub mod wait_reason;

use crate::device::{DeviceError, Source};
use crate::model::record::{Enclosing, Holder, Record};
use crate::model::variables::{Style, Variables};
use crate::pool::{Side, error::PoolError, format::new_id, hold::Hold, store::Writable};
use crate::settings::Settings;
use crate::sys::{dir::FileError, lifeline::Lifeline};

#[derive(Debug, thiserror::Error)]
pub enum AcquireError {
    /// No amount of waiting on this node would help.
    #[error("{0}")]
    Impossible(String),
    /// It would fit, if devices were not broken or drained.
    #[error("{0}")]
    OutOfService(String),
    /// Others have the devices.
    #[error("{0}")]
    Shortage(String),
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// All that is known of a hold before its devices are chosen.
#[derive(Clone)]
pub struct NewHold {
    pub side: Side,
    pub id: String,
    pub holder: Holder,
    pub inside: Vec<Enclosing>,
    pub style: Style,
    /// What its record keeps besides the variables that name its devices.
    pub notes: Variables,
    /// An earlier record of the same hold, whose start and variables this one repeats.
    pub renews: Option<Record>,
}

impl NewHold {
    pub fn new(side: Side, holder: Holder, style: Style) -> NewHold {
        NewHold { side, id: new_id(), holder, inside: Vec::new(), style, notes: Vec::new(), renews: None }
    }

    /// The id of the hold that this one is to divide.
    fn level(&self) -> Option<&str> {
        self.holder.level(&self.inside)
    }

    /// Whether this holder already has `hold`. A command never has: `run` inside `run` is one process.
    fn is_answered_by(&self, hold: &Hold, settings: &Settings) -> bool {
        let is_same = match (&self.holder, &hold.record.holder) {
            (Holder::Shell { process, .. }, Holder::Shell { process: known, .. }) => process == known,
            (Holder::Job(job), Holder::Job(known)) => {
                (job.id, job.run, job.until) == (known.id, known.run, known.until)
                    && hold.record.node == settings.node
            }
            _ => false,
        };
        is_same && hold.pool() == self.side.pool() && hold.is_trusted()
    }
}

pub struct Grant {
    pub hold: Hold,
    /// Absent when the holder already had the hold, and asked again.
    pub lifeline: Option<Lifeline>,
}

/// Where to learn of the devices. The answer is cached in the caller's own pool.
pub fn device_source(settings: &Settings, side: Side) -> Source {
    if settings.simulate.is_none() {
        // Without a pool the probe just runs each time; whoever needs the pool reports it.
        let _ = Writable::open(side, settings);
    }
    Source::new(settings, side.pool().path(settings))
}

fn shortage(request: impl std::fmt::Display, waited: std::time::Duration, obstacles: &str) -> AcquireError {
    let when = match waited.as_secs() {
        0 => "now".to_owned(),
        seconds => format!("after {}", crate::text::age(seconds)),
    };
    let obstacles = if obstacles.is_empty() { "the devices were changing hands" } else { obstacles };
    AcquireError::Shortage(format!("cannot get {request} {when}: {obstacles}"))
}
