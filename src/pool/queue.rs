//! The queue on disk: `queue/` has the tickets of the front, and a folder for each user's backlog.
//!
//! The front has about one ticket for each user, however many wait, so it is simply read again each time.

use super::Pool;
use super::backlog::{Backlog, Predecessors};
use super::error::PoolError;
use super::ticket::{OwnTicket, TicketFolder};
use super::watch::Watch;
use crate::model::turn::{self, Ticket, Turn, WaiterState};
use crate::sys::dir::{self, Dir, optional};
use crate::sys::{self, lifeline::Lifeline, signals, wait};
use std::time::Duration;

pub use crate::model::turn::Waiter;

const FOLDER: &str = "queue";
const LONG_BACKLOG: usize = 8;
pub const TICK: Duration = Duration::from_secs(1);

fn unusable(pool: &Dir) -> impl FnOnce(dir::FileError) -> PoolError {
    |error| PoolError::unusable(&pool.path().join(FOLDER), Pool::Users)(error)
}

fn open(pool: &Dir) -> Result<Option<TicketFolder>, PoolError> {
    let dir = optional(pool.open_dir(FOLDER)).map_err(unusable(pool))?;
    Ok(dir.map(|dir| TicketFolder { dir: dir.into(), is_front: true }))
}

/// Shows `visit` everyone who waits in a pool, in the order in which they will be served.
pub fn each_waiter(pool: &Dir, visit: impl FnMut(Waiter)) -> Result<(), PoolError> {
    let Some(front) = open(pool)? else { return Ok(()) };
    let mut waiters = Vec::new();
    // The front comes last, so a ticket that moves there meanwhile is seen twice and not missed.
    for folder in Backlog::each(&front, |_| true)?.map(|(_, it)| it.folder).chain([front.clone()]) {
        for name in folder.names(None)? {
            let Some(ticket) = folder.ticket(&name) else { continue };
            waiters.extend(folder.examine(&name, ticket)?.map(|seen| seen.waiter));
        }
    }
    waiters.sort_by_key(|it| (it.ticket.arrival, it.ticket.front_since.is_none()));
    waiters.dedup_by_key(|it| it.file);
    turn::sort_for_service(&mut waiters);
    waiters.into_iter().for_each(visit);
    Ok(())
}

/// The front, unless nobody waits.
fn open_if_in_use(pool: &Dir) -> Result<Option<TicketFolder>, PoolError> {
    let Some(front) = open(pool)? else { return Ok(None) };
    let mut is_in_use = false;
    front.dir.each_name(|_| {
        is_in_use = true;
        false
    })?;
    Ok(is_in_use.then_some(front))
}

/// What one look at the queue shows a request.
pub struct Outlook {
    /// What the front leaves it.
    pub turn: Turn,
    /// Whether an earlier request of its user keeps it in the backlog.
    pub is_behind_own: bool,
    /// Whether a look at the node might let it pass `ahead`, if it is short.
    pub could_pass: bool,
    /// Whether it yields to a stalled waiter. Then it needs at least as much, and so is stalled too.
    pub is_stalled: bool,
    /// Whether it came to the front past an earlier request of its user that seemed stopped, and is not.
    /// On an overloaded machine a user would otherwise gain turns.
    pub must_step_back: bool,
    /// Those before it at the front, in order. Empty unless it may take or pass.
    pub ahead: Vec<Waiter>,
    /// The tickets whose end could let it start.
    pub watch: Watch,
}

/// One request's view of the queue, with or without a ticket of its own.
#[derive(Default)]
pub struct Place {
    front: Option<TicketFolder>,
    /// Its user's, until it reaches the front.
    backlog: Option<Backlog>,
    own: Option<OwnTicket>,
    predecessors: Predecessors,
    /// For a waiter that had reached the front when it lost its ticket.
    earlier_front_since: Option<Duration>,
    front_since: Option<Duration>,
}

impl Place {
    /// Behind everybody, with no ticket. To take devices from there, the pool's mutex must be held throughout.
    pub fn at_the_end(pool: &Dir) -> Result<Place, PoolError> {
        let mut place = Place::default();
        place.front = open_if_in_use(pool)?;
        place.backlog = place.front.as_ref().map_or(Ok(None), Backlog::own)?;
        Ok(place)
    }

    pub fn is_in_a_queue(&self) -> bool {
        self.front.is_some()
    }

    pub fn is_behind_long_backlog(&self) -> bool {
        self.backlog.as_ref().is_some_and(|it| it.folder.dir.count_up_to(LONG_BACKLOG) == LONG_BACKLOG)
    }

    /// Takes a ticket in its user's backlog, under that folder's lock and not the pool's mutex, so that the
    /// arrivals of a sweep do not hold up the head. False if it has to `join` as usual.
    pub fn join_backlog(&mut self, ticket: impl FnOnce() -> Ticket) -> bool {
        let Some(Backlog { folder, .. }) = &self.backlog else { return false };
        let _unstoppable = signals::block_stops();
        let lock = folder.dir.open_file(".").ok().and_then(|file| wait::lock(file, TICK).ok());
        self.own = lock.and_then(|_lock| OwnTicket::make(folder.clone(), &ticket()).ok());
        self.own.is_some()
    }

    /// Takes a ticket in place of any that it had. For the holder of the pool's mutex.
    pub fn join(&mut self, pool: &Dir, ticket: &Ticket) -> Result<(), PoolError> {
        let earlier_front_since = std::mem::take(self).front_since;
        let is_alone = open_if_in_use(pool)?.is_none();
        if open(pool)?.is_none() {
            pool.make_dir(FOLDER, 0o1777).map_err(PoolError::unusable(pool.path(), Pool::Users))?;
        }
        let front = TicketFolder { dir: pool.open_dir(FOLDER)?.into(), is_front: true };
        (self.front, self.earlier_front_since) = (Some(front.clone()), earlier_front_since);
        if is_alone {
            self.front_since = earlier_front_since.or(Some(ticket.arrival));
            let ticket = Ticket { front_since: self.front_since, ..ticket.clone() };
            self.own = Some(OwnTicket::make(front, &ticket).map_err(unusable(pool))?);
            return Ok(());
        }
        let mut join_backlog = || {
            let backlog = self.backlog.insert(Backlog::own_or_new(&front)?);
            OwnTicket::make(backlog.folder.clone(), ticket)
        };
        // The last waiter may remove the folder just then. Nobody removes the new one, under the mutex.
        let own = optional(join_backlog()).and_then(|own| own.map_or_else(join_backlog, Ok));
        self.own = Some(own.map_err(unusable(pool))?);
        Ok(())
    }

    /// False also if the ticket has been removed, or its pool renamed.
    pub fn has_ticket(&self) -> bool {
        self.own.as_ref().is_some_and(OwnTicket::exists)
    }

    /// A function that shows that this waiter is not stopped.
    pub fn stamper(&self) -> impl Fn() + use<> {
        let stamp = self.own.as_ref().map(OwnTicket::stamper);
        move || stamp.iter().for_each(|stamp| stamp())
    }

    pub fn set_state(&mut self, state: WaiterState) {
        self.own.iter_mut().for_each(|own| own.set_state(state));
    }

    /// Moves to the front if it may, and sees who is in its way. `has_mutex` lets it remove dead tickets
    /// there: without the mutex, one that is being made looks the same.
    pub fn look(&mut self, turn: &Turn, has_mutex: bool) -> dir::Result<Outlook> {
        self.advance(turn)?;
        let own_before = &self.predecessors.tickets;
        let mut outlook = Outlook {
            turn: turn.clone(),
            is_behind_own: !own_before.is_empty(),
            could_pass: false,
            must_step_back: false,
            is_stalled: own_before.iter().any(|it| it.waiter.state == WaiterState::Stalled),
            ahead: Vec::new(),
            watch: Watch::default(),
        };
        own_before.iter().for_each(|it| outlook.watch.add_ticket(it.lifeline.try_clone().ok()));
        let is_first_short =
            turn.is_short(&turn.ticket) && !own_before.iter().any(|it| turn.is_short(&it.waiter.ticket));
        let Some(front) = self.front.as_ref().filter(|_| !outlook.is_behind_own || is_first_short) else {
            return Ok(outlook);
        };
        let (names, ahead): (Vec<_>, Vec<_>) = self.ahead_at_the_front(turn, has_mutex)?.into_iter().unzip();
        if self.front_since.is_some() && ahead.iter().any(|it| turn.stays_behind(it)) {
            outlook.must_step_back = !Predecessors::search(front, None, None, turn)?.tickets.is_empty();
        }
        for (name, waiter) in names.iter().zip(&ahead).rev() {
            let had_come = outlook.turn.has_come();
            let is_in_the_way = (outlook.turn.yield_to(waiter) && had_come) || turn.is_limited_with(waiter);
            outlook.is_stalled |= is_in_the_way && waiter.state == WaiterState::Stalled;
            // Whether a short request may pass depends on each rival, and not only on the nearest.
            if is_in_the_way || (is_first_short && turn.competes_with(&waiter.ticket)) {
                outlook.watch.add_ticket(front.dir.open_file(name).ok().filter(Lifeline::is_held));
            }
        }
        // While the next of its user is on its way to the front, a free device is for that one.
        let is_own_at_front =
            ahead.iter().any(|it| turn.is_own_earlier(it) && it.state == WaiterState::Waiting);
        if outlook.is_behind_own && !ahead.iter().any(|it| turn.is_own_earlier(it)) {
            // No event tells of its arrival there.
            outlook.watch.add_ticket(None);
        }
        outlook.could_pass =
            is_first_short && (!outlook.is_behind_own || is_own_at_front) && turn.could_pass(&ahead);
        Ok(Outlook { ahead, ..outlook })
    }

    /// Returns from the front to its user's backlog. For the holder of the pool's mutex.
    pub fn step_back(&mut self, ticket: &Ticket) -> dir::Result<()> {
        let (Some(front), Some(own)) = (&self.front, &mut self.own) else { return Ok(()) };
        let backlog = Backlog::own_or_new(front)?;
        // If the last waiter has just removed the folder, the next look tries again.
        if optional(own.move_to(backlog.folder.clone(), ticket))?.is_some() {
            (self.backlog, self.front_since, self.predecessors) =
                (Some(backlog), None, Predecessors::default());
        }
        Ok(())
    }

    fn advance(&mut self, turn: &Turn) -> dir::Result<()> {
        let Some(front) = self.front.as_ref().filter(|_| self.front_since.is_none()) else { return Ok(()) };
        if !self.predecessors.update(turn) {
            let end = self.own.as_ref().map(|own| own.name.as_str());
            self.predecessors = Predecessors::search(front, self.backlog.as_ref(), end, turn)?;
        }
        let (Some(own), own_before) = (&mut self.own, &self.predecessors.tickets) else { return Ok(()) };
        if !own_before.iter().any(|it| turn.is_short(&it.waiter.ticket) == turn.is_short(&turn.ticket)) {
            own.set_first();
        }
        let earlier_front_since = self.earlier_front_since.take();
        if own_before.is_empty() {
            let front_since = earlier_front_since.or(Some(sys::uptime()));
            own.move_to(front.clone(), &Ticket { front_since, ..turn.ticket.clone() })?;
            self.front_since = front_since;
            self.backlog.take().inspect(|backlog| backlog.remove_if_empty(front));
        }
        Ok(())
    }

    /// Those before it at the front who wait inside the same hold, in order, with their tickets' names.
    fn ahead_at_the_front(&self, turn: &Turn, sweeps: bool) -> dir::Result<Vec<(String, Waiter)>> {
        let Some(front) = &self.front else { return Ok(Vec::new()) };
        let own = self.own.as_ref().filter(|own| own.folder.is_front);
        let mut ahead = Vec::new();
        for name in front.names(own.map(|own| own.name.as_str()))? {
            let Some(ticket) = front.ticket(&name) else { continue };
            let is_rival = ticket.level == turn.ticket.level;
            if is_rival || (sweeps && !sys::process::exists(ticket.pid)) {
                match front.examine(&name, ticket)? {
                    Some(seen) if is_rival => ahead.push((name, seen.waiter)),
                    None if sweeps => front.sweep(&name),
                    _ => {}
                }
            }
        }
        Ok(ahead)
    }

    /// Those before it at the front, and how many competitors will be served before it in all.
    /// It counts the backlogs by their names, which gives what `turn::sort_for_service` does at less cost.
    pub fn ahead(&self, turn: &Turn) -> dir::Result<(Vec<Waiter>, usize)> {
        let ahead: Vec<_> = self.ahead_at_the_front(turn, false)?.into_iter().map(|it| it.1).collect();
        let rivals: Vec<_> = ahead.iter().filter(|it| turn.competes_with(&it.ticket)).collect();
        let mut count = rivals.len();
        if let Some(front) = self.front.as_ref().filter(|_| !self.predecessors.tickets.is_empty()) {
            let end = self.own.as_ref().map(|own| own.name.as_str());
            let rounds = match (self.predecessors.counted, &self.backlog) {
                (None, Some(backlog)) => backlog.folder.names(end)?.len(),
                (counted, _) => counted.unwrap_or(0),
            };
            let position = |uid| rivals.iter().rposition(|it| it.uid == uid);
            let own_position = position(sys::uid()).unwrap_or(rivals.len());
            count += rounds;
            for (uid, backlog) in Backlog::each(front, |uid| uid != sys::uid() && position(uid).is_some())? {
                let turns = rounds + usize::from(position(uid) < Some(own_position));
                count += backlog.folder.dir.count_up_to(turns);
            }
        }
        Ok((ahead, count))
    }

    /// The latest of its user's requests that it waits behind.
    pub fn predecessor(&self) -> Option<&Waiter> {
        self.predecessors.tickets.iter().map(|it| &it.waiter).max_by_key(|it| it.ticket.arrival)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.own = None;
        if let (Some(front), Some(backlog)) = (&self.front, &self.backlog) {
            backlog.remove_if_empty(front);
        }
    }
}
