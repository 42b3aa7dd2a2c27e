//! A user's backlog: a folder in `queue/`, for the requests that wait behind an earlier one of that user.
//!
//! A backlog can be long, so it is listed only on arrival and when something unusual happens. Otherwise a
//! waiter sleeps on the ticket before its own, and knows from that ticket's end that it is next.

use super::format::new_id;
use super::ticket::{SeenTicket, TicketFolder, likeness};
use crate::model::turn::Turn;
use crate::sys::{self, dir, dir::STICKY};
use nix::fcntl::OFlag;

/// A random id follows. A uid would not do: anybody could take the name, and containers count users anew.
const PREFIX: &str = "backlog-";

#[derive(Clone)]
pub struct Backlog {
    pub folder: TicketFolder,
    name: String,
}

impl Backlog {
    /// The backlogs of the users that `is_chosen` picks, each with its owner.
    pub fn each(
        front: &TicketFolder,
        is_chosen: impl Fn(u32) -> bool,
    ) -> dir::Result<impl Iterator<Item = (u32, Backlog)>> {
        let names = front.names(None)?.into_iter().filter(|name| name.starts_with(PREFIX));
        Ok(names.filter_map(move |name| {
            let owner = Some(front.dir.inspect(&name).ok()?.st_uid).filter(|&uid| is_chosen(uid))?;
            Some((owner, Backlog::open(front, name).ok()?))
        }))
    }

    fn open(front: &TicketFolder, name: String) -> dir::Result<Backlog> {
        Ok(Backlog { folder: TicketFolder { dir: front.dir.open_dir(&name)?.into(), is_front: false }, name })
    }

    pub fn own(front: &TicketFolder) -> dir::Result<Option<Backlog>> {
        // In a sandbox that runs as nobody, every user's files seem to be one's own. This flag is for owners.
        let is_own = |it: &Backlog| it.folder.dir.open_with(".", OFlag::O_NOATIME, 0).is_ok();
        Ok(Backlog::each(front, |uid| uid == sys::uid())?.map(|(_, backlog)| backlog).find(is_own))
    }

    /// For the holder of the pool's mutex.
    pub fn own_or_new(front: &TicketFolder) -> dir::Result<Backlog> {
        if let Some(own) = Backlog::own(front)? {
            return Ok(own);
        }
        let name = format!("{PREFIX}{}", new_id());
        front.dir.make_dir(&name, STICKY | 0o755)?;
        Backlog::open(front, name)
    }

    pub fn remove_if_empty(&self, front: &TicketFolder) {
        let _ = front.dir.remove_dir(&self.name);
    }
}

/// The user's own requests that keep one in the backlog: the nearest short one, and the nearest other one.
/// Short ones can leave out of order, so the end of one kind says nothing of the other.
#[derive(Default)]
pub struct Predecessors {
    pub tickets: Vec<SeenTicket>,
    /// How many were before it in the backlog, if that has just been listed.
    pub counted: Option<usize>,
    /// False before the first search, and after one that passed a request which may yet go on.
    is_complete: bool,
    /// Whether those in its way, near or far, want different devices.
    are_mixed: bool,
}

impl Predecessors {
    /// Forgets those that have left in their turn. False if a new search is needed.
    pub fn update(&mut self, turn: &Turn) -> bool {
        self.counted = None;
        self.tickets.retain_mut(|seen| {
            let is_there = seen.look_again().unwrap_or(true);
            let (ticket, own) = (&seen.waiter.ticket, &turn.ticket);
            // Then whatever else was in this request's way was in that one's too.
            let stands_for_all =
                !self.are_mixed || (ticket.devices == own.devices && ticket.count >= own.count);
            self.is_complete &= match is_there {
                true => turn.stays_behind(&seen.waiter),
                false => seen.is_first && stands_for_all,
            };
            is_there
        });
        self.is_complete
    }

    /// Looks among the names before `end` in the backlog, and then at the front, where they move to.
    pub fn search(
        front: &TicketFolder,
        backlog: Option<&Backlog>,
        end: Option<&str>,
        turn: &Turn,
    ) -> dir::Result<Predecessors> {
        let mut found = Predecessors { is_complete: true, ..Predecessors::default() };
        if let Some(Backlog { folder, .. }) = backlog {
            // In a sweep the last ticket stands for all, unless its waiter has gone or is stopped.
            if let Some((last, count)) = folder.last_of_alike(end) {
                found.add_from(folder, &[last], turn)?;
                found.counted = Some(count);
            }
            if found.tickets.is_empty() {
                let names = folder.names(end)?;
                found.add_from(folder, &names, turn)?;
                found.counted = Some(names.len());
            }
        }
        let is_next = found.tickets.is_empty();
        // Release 0.1.0 has no backlog, so a user's requests keep their order only if all go to the front.
        if found.add_from(front, &front.names(None)?, turn)? && is_next {
            found.tickets.clear();
        }
        Ok(found)
    }

    /// True if it met a request of this user that waits with release 0.1.0.
    fn add_from(&mut self, folder: &TicketFolder, names: &[String], turn: &Turn) -> dir::Result<bool> {
        let mut met_first_release = false;
        // A sweep is thousands of like tickets, and what does not matter once does not matter again.
        let mut skipped = None;
        for name in names.iter().rev() {
            if !folder.is_front && skipped == Some(likeness(name)) {
                continue;
            }
            let Some(ticket) = folder.ticket(name) else { continue };
            let is_blocking = turn.is_blocked_by(&ticket);
            let differs = |it: &SeenTicket| it.waiter.ticket.devices != ticket.devices;
            self.are_mixed |= is_blocking && self.tickets.iter().any(differs);
            let is_same_kind = |it: &SeenTicket| turn.is_short(&it.waiter.ticket) == turn.is_short(&ticket);
            let is_needed = is_blocking && !self.tickets.iter().any(is_same_kind);
            // Whoever is next in a backlog clears out all that its user's killed requests left.
            let may_be_litter = !folder.is_front && self.tickets.is_empty();
            skipped = (!is_needed && !may_be_litter && ticket.spare.is_some()).then(|| likeness(name));
            if skipped.is_some() {
                continue;
            }
            match folder.examine(name, ticket)? {
                Some(seen) if seen.waiter.uid == sys::uid() && is_blocking => {
                    met_first_release |= seen.waiter.ticket.spare.is_none();
                    match turn.stays_behind(&seen.waiter) {
                        true => self.tickets.extend(is_needed.then_some(seen)),
                        false => self.is_complete = false,
                    }
                }
                None if !folder.is_front => folder.sweep(name),
                _ => {}
            }
        }
        Ok(met_first_release)
    }
}
