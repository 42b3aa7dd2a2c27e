//! The one path by which a job, a shell or a command gets devices.

mod attempt;
pub mod busy;
mod notice;
mod request;
pub mod scope;
mod survey;

pub use request::{Count, Request, excluded, named};

use crate::device::{DeviceError, Known};
use crate::host::Host;
use crate::model::node::Node;
use crate::model::variables::{Inherited, Style, Variables};
use crate::pool::queue::TICK;
use crate::pool::{Hold, Holder, PoolError, Record, Side, Watch};
use crate::sys::process::Liveness;
use crate::sys::{dir::FileError, lifeline::Lifeline, users, wait};
use attempt::{Contender, Outcome};
use notice::Notice;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};
use survey::Survey;

const MOST_CLASHES: u32 = 10;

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

#[derive(Clone, Copy)]
pub enum Patience {
    /// Take what no waiter is ahead for, or fail.
    Never,
    /// Wait in the queue, for so long or for ever.
    InTurn(Option<Duration>),
    /// A job has had its turn in the scheduler. It waits this long for earlier holders to leave.
    Booked(Duration),
}

impl Patience {
    fn queues(self) -> bool {
        !matches!(self, Patience::Booked(_))
    }

    fn limit(self) -> Option<Duration> {
        match self {
            Patience::Never => Some(Duration::ZERO),
            Patience::InTurn(limit) => limit,
            Patience::Booked(limit) => Some(limit),
        }
    }
}

pub struct Claim<'a> {
    pub side: Side,
    /// The record to write, less its devices and share.
    pub record: Record,
    pub request: &'a Request,
    pub patience: Patience,
    pub inherited: &'a Inherited,
    pub style: Style,
}

impl Claim<'_> {
    /// Whether this holder already has `hold`. A command never has: `run` inside `run` is one process.
    fn is_answered_by(&self, hold: &Hold) -> bool {
        let is_same = match (&self.record.holder, &hold.record.holder) {
            (Holder::Shell { process, .. }, Holder::Shell { process: known, .. }) => process == known,
            (Holder::Job(job), Holder::Job(known)) => {
                (job.id, job.run, job.life) == (known.id, known.run, known.life)
                    && self.record.node == hold.record.node
                    && hold.record.refusal.is_none()
            }
            _ => false,
        };
        is_same && hold.side == self.side && hold.is_trusted()
    }
}

pub struct Grant {
    pub hold: Hold,
    /// Absent when the holder asked again.
    pub lifeline: Option<Lifeline>,
    pub variables: Variables,
    /// Of the devices in the node; empty when the holder asked again.
    pub positions: Vec<usize>,
}

impl Grant {
    fn again(hold: &Hold, claim: &Claim) -> Result<Grant, AcquireError> {
        if let (Holder::Shell { request: held, .. }, Holder::Shell { request, .. }) =
            (&hold.record.holder, &claim.record.holder)
            && held != request
        {
            return Err(AcquireError::Impossible(format!(
                "this shell already holds {held}; evaluate `gpulock epilog` before asking for {request}"
            )));
        }
        Ok(Grant {
            hold: hold.clone(),
            lifeline: None,
            variables: hold.record.variables.clone(),
            positions: Vec::new(),
        })
    }
}

/// Takes devices of `node` for `claim`, all or none. Also returns the node as last seen.
pub fn acquire(host: &Host, node: Node, claim: &Claim) -> Result<(Grant, Node), AcquireError> {
    let began = Instant::now();
    let deadline = claim.patience.limit().map(|limit| began + limit);
    let mut contender =
        Contender { host, claim, node, queued: None, seen: None, has_given_up_on_users: false.into() };
    if matches!(claim.patience, Patience::InTurn(_)) && !claim.request.is_for_nothing() {
        contender.line_up()?;
    }
    let mut notice = Notice::default();
    let mut sampled = began;
    let mut was_woken = true;
    let mut clashes = 0..MOST_CLASHES;
    loop {
        let watch = match contender.tickets_in_the_way()? {
            Some(watch) => watch,
            None => {
                // A hand-off does not wait for the driver if the last tick has just asked it.
                if !was_woken || sampled.elapsed() > TICK + TICK / 4 {
                    contender.sample()?;
                    sampled = Instant::now();
                }
                match contender.attempt() {
                    Ok(Outcome::Granted(grant)) => return Ok((*grant, contender.node)),
                    // The next attempt sees the other side's lock, so even `--no-wait` gets one.
                    Ok(Outcome::Clashed) if clashes.next().is_some() => continue,
                    Ok(Outcome::Clashed) => Watch::default(),
                    Ok(Outcome::Blocked(watch)) => watch,
                    // Whoever is already in the queue outwaits a stopped process too.
                    Err(AcquireError::Pool(PoolError::Stuck(_))) if contender.has_ticket() => {
                        Watch::default()
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(contender.shortage(began.elapsed()));
        }
        if contender.has_ticket() && notice.is_due() {
            notice.show(&format!("waiting for {}: {}", claim.request, contender.explain()));
        }
        contender.seen = None;
        was_woken = watch.sleep(deadline);
        contender.stamp();
        if !was_woken && claim.record.holder.process().is_some_and(|it| it.liveness() == Liveness::Dead) {
            return Err(AcquireError::Impossible(format!("{} ended while it waited", claim.record.holder)));
        }
    }
}

impl Contender<'_> {
    fn has_ticket(&self) -> bool {
        self.queued.as_ref().is_some_and(|(place, _)| place.has_ticket())
    }

    fn stamp(&self) {
        self.queued.iter().for_each(|(place, _)| place.stamp());
    }

    /// While earlier waiters leave too little, there is no need to look at the pools at all.
    fn tickets_in_the_way(&mut self) -> Result<Option<Watch>, FileError> {
        let Some((place, wish)) = self.queued.as_mut().filter(|(place, _)| place.has_ticket()) else {
            return Ok(None);
        };
        let turn = place.turn(wish)?;
        Ok((!turn.is_enough_for(wish)).then(|| turn.blockers.into_iter().collect()))
    }

    /// Renews the inventory. A slow driver must not make this waiter look stopped.
    fn sample(&mut self) -> Result<(), AcquireError> {
        if self.node.simulated {
            return Ok(());
        }
        let source = self.host.devices(self.claim.side);
        if let Known::Now(loaded) = source.peek() {
            self.node = loaded?;
            return Ok(());
        }
        let loading = wait::in_background(move || source.load())?;
        self.node = loop {
            match loading.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => self.stamp(),
                loaded => break loaded.map_err(std::io::Error::other)??,
            }
        };
        self.stamp();
        Ok(())
    }

    fn shortage(&mut self, waited: Duration) -> AcquireError {
        let when = match waited.as_secs() {
            0 => "now".to_owned(),
            seconds => format!("after {}", crate::text::age(seconds)),
        };
        AcquireError::Shortage(format!("cannot get {} {when}: {}", self.claim.request, self.explain()))
    }

    /// Who holds the devices, and who is ahead.
    fn explain(&mut self) -> String {
        let holds = self.seen.take().unwrap_or_else(|| self.look_again());
        let survey = Survey::new(self.host, &self.node, &holds, self.claim);
        let mut phrases = survey.map(|survey| survey.obstacles(self.host)).unwrap_or_default();
        if let Some((count, Some(nearest))) =
            self.queued.as_ref().map(|(place, wish)| place.competitors(wish))
        {
            let last = if count > 1 { "the last is " } else { "" };
            let user = users::name(nearest.uid);
            phrases.push(format!("{count} ahead: {last}{user}'s {} (pid {})", nearest.program, nearest.pid));
        }
        if phrases.is_empty() { "the devices were changing hands".into() } else { phrases.join("; ") }
    }

    fn look_again(&mut self) -> Vec<Hold> {
        if let Some((place, _)) = &mut self.queued {
            let _ = place.look_ahead();
        }
        let mut holds = self.host.pools.scan(self.claim.side, None).unwrap_or_default().holds;
        holds.extend(self.other_holds().unwrap_or_default());
        holds
    }
}
