//! The line of waiters.
//!
//! A ticket is a lifeline in `queue/` whose name says everything about it, so it takes no space.
//! Its owner stamps it once a second. One whose stamp is old belongs to a stopped process: it is
//! passed, and counts again from its next stamp.

use super::Pool;
use super::error::PoolError;
use super::format::{escape, unescape};
use crate::model::name::RequestName;
use crate::model::turn::{DeviceList, Ticket, Turn, WaiterState};
use crate::sys::dir::{self, Dir, STICKY, optional};
use crate::sys::{self, lifeline::Lifeline, open_files::FileId};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

const FOLDER: &str = "queue";
const LONGEST_NAME: usize = 255;
pub const TICK: Duration = Duration::from_secs(1);
const STALE: Duration = Duration::from_secs(2);
/// The bit in a ticket's mode that stands for `WaiterState::Stalled`.
const STALLED: u32 = 0o100;

pub struct Waiter {
    pub ticket: Ticket,
    pub uid: u32,
    pub state: WaiterState,
    /// Hung up on when the waiter leaves.
    pub lifeline: File,
}

/// `ARRIVAL.LEVEL.DEVICES.PID.COUNT.SHARE.DETAILS`, which sorts by arrival. Release 0.1.0 reads `DETAILS`
/// as the program. They are `MAX_TIME,MEMORY,DIGEST,PROGRAM,NAME`, and are cut where a file name ends.
fn name_of(ticket: &Ticket) -> String {
    let Ticket { arrival, level, devices, pid, count, share, program, name, max_time, memory } = ticket;
    let share = share.to_string().replace('/', "_").replace('.', ",");
    let level = escape(level.as_deref().unwrap_or_default());
    let numbers = [max_time.map(|it| it.as_millis() as u64), *memory, name.as_ref().map(|it| it.digest)];
    let numbers = numbers.map(|number| number.map(|it| format!("{it:x}")).unwrap_or_default()).join(",");
    let mut file =
        format!("{:016x}.{level}.{}.{pid}.{count}.{share}.{numbers},", arrival.as_nanos(), devices.0);
    let letters = |text: &str| text.chars().map(|it| escape(&it.to_string()).to_string()).collect::<Vec<_>>();
    for letter in
        [letters(program), vec![",".into()], letters(name.as_ref().map_or("", |it| &it.text))].concat()
    {
        if file.len() + letter.len() > LONGEST_NAME {
            break;
        }
        file += &letter;
    }
    file
}

fn parse(name: &str) -> Option<Ticket> {
    let [arrival, level, devices, pid, count, share, details] = name.split('.').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let [max_time, memory, digest, program, text] = match details.split(',').collect::<Vec<_>>()[..] {
        [max_time, memory, digest, program, text, ..] => [max_time, memory, digest, program, text],
        [max_time, memory, digest, program] => [max_time, memory, digest, program, ""],
        _ => ["", "", "", details, ""],
    };
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Ticket {
        arrival: Duration::from_nanos(number(arrival)?),
        level: (!level.is_empty()).then(|| unescape(level).into_owned()),
        devices: DeviceList(devices.to_owned()),
        pid: pid.parse().ok()?,
        count: count.parse().ok()?,
        share: share.replace('_', "/").replace(',', ".").parse().ok()?,
        program: unescape(program).into_owned(),
        name: number(digest).map(|digest| RequestName { text: unescape(text).into_owned(), digest }),
        max_time: number(max_time).map(Duration::from_millis),
        memory: number(memory),
    })
}

/// `None` if the ticket's owner has gone. One that cannot be read is an error, and is not passed.
fn examine(dir: &Dir, name: &str, ticket: Ticket) -> dir::Result<Option<Waiter>> {
    let lifeline = match dir.open_file(name) {
        Err(error) if dir.has_fifo(name) && dir.is_open_to_all(".", name) => return Err(error),
        Err(_) => return Ok(None),
        Ok(lifeline) => lifeline,
    };
    let metadata = lifeline.metadata().map_err(dir.error("inspect", name))?;
    let stamp = Duration::new(metadata.mtime().max(0) as u64, metadata.mtime_nsec() as u32);
    let state = match metadata.mode() & STALLED {
        _ if sys::uptime().abs_diff(stamp) > STALE => WaiterState::Stopped,
        0 => WaiterState::Waiting,
        _ => WaiterState::Stalled,
    };
    let is_waiting = metadata.file_type().is_fifo() && Lifeline::is_held(&lifeline);
    Ok(is_waiting.then_some(Waiter { ticket, uid: metadata.uid(), state, lifeline }))
}

/// The names that sort before `end`, oldest first.
fn names(dir: &Dir, end: Option<&str>) -> dir::Result<Vec<String>> {
    let mut names = Vec::new();
    dir.each_name(|name| {
        names.extend(end.is_none_or(|end| name < end).then(|| name.to_owned()));
        true
    })?;
    names.sort_unstable();
    Ok(names)
}

fn unusable(pool: &Dir) -> impl FnOnce(dir::FileError) -> PoolError {
    |error| PoolError::unusable(&pool.path().join(FOLDER), Pool::Users)(error)
}

fn open(pool: &Dir) -> Result<Option<Dir>, PoolError> {
    optional(pool.open_dir(FOLDER)).map_err(unusable(pool))
}

/// Shows `visit` everyone who waits in a pool, in order.
pub fn each_waiter(pool: &Dir, mut visit: impl FnMut(Waiter)) -> Result<(), PoolError> {
    let Some(dir) = open(pool)? else { return Ok(()) };
    for name in names(&dir, None)? {
        parse(&name).map_or(Ok(None), |ticket| examine(&dir, &name, ticket))?.map(&mut visit);
    }
    Ok(())
}

pub fn is_empty(pool: &Dir) -> Result<bool, PoolError> {
    let Some(dir) = open(pool)? else { return Ok(true) };
    let mut is_empty = true;
    dir.each_name(|_| {
        is_empty = false;
        false
    })?;
    Ok(is_empty)
}

/// One request's view of the line, with or without a ticket of its own.
#[derive(Default)]
pub struct Place {
    dir: Option<Dir>,
    /// Earlier tickets, oldest first. Nobody can join them, so the list only shrinks.
    ahead: Vec<String>,
    own: Option<(String, Rc<File>)>,
}

impl Place {
    /// Behind everybody. The pool's mutex must be held from here until the request has its answer.
    pub fn at_the_end(pool: &Dir) -> Result<Place, PoolError> {
        let dir = open(pool)?;
        let ahead = dir.as_ref().map_or(Ok(Vec::new()), |dir| names(dir, None))?;
        Ok(Place { dir, ahead, own: None })
    }

    /// For the holder of the pool's mutex. It needs `look_ahead` after that.
    pub fn join(pool: &Dir, ticket: &Ticket) -> Result<Place, PoolError> {
        if open(pool)?.is_none() {
            pool.make_dir(FOLDER, 0o1777).map_err(PoolError::unusable(pool.path(), Pool::Users))?;
        }
        let (dir, name) = (pool.open_dir(FOLDER)?, name_of(ticket));
        let lifeline = Lifeline::make(&dir, &name).map_err(unusable(pool))?;
        let place = Place { dir: Some(dir), ahead: Vec::new(), own: Some((name, lifeline.0.into())) };
        place.stamper()();
        Ok(place)
    }

    /// Lists the tickets before this one. Those were made under the mutex, so none is half made.
    pub fn look_ahead(&mut self) -> dir::Result<()> {
        if let (Some(dir), Some((own, _))) = (&self.dir, &self.own) {
            self.ahead = names(dir, Some(own))?;
        }
        Ok(())
    }

    /// False also if the ticket has been removed, or its pool renamed.
    pub fn has_ticket(&self) -> bool {
        let (Some(dir), Some((name, file))) = (&self.dir, &self.own) else { return false };
        let [found, own] = [dir.path().join(name).symlink_metadata(), file.metadata()]
            .map(|it| it.ok().map(|it| FileId::of(&it)));
        found.is_some() && found == own
    }

    /// A function that shows that this waiter is not stopped. The stamp is of the uptime clock, which nobody sets.
    pub fn stamper(&self) -> impl Fn() + use<> {
        let ticket = self.own.as_ref().map(|(_, file)| Rc::downgrade(file)).unwrap_or_default();
        move || _ = ticket.upgrade().map(|file| file.set_modified(SystemTime::UNIX_EPOCH + sys::uptime()))
    }

    /// Also wakes the waiters behind, with a byte in the lifeline.
    pub fn set_stalled(&self, is_stalled: bool) {
        if let Some((_, file)) = &self.own {
            let mode = STICKY | 0o644 | if is_stalled { STALLED } else { 0 };
            let _ =
                file.set_permissions(Permissions::from_mode(mode)).and_then(|()| file.as_ref().write(&[0]));
        }
    }

    /// Makes `turn` yield to those ahead, and returns them. It walks towards the head only
    /// until too few devices are left, so most waiters look at one ticket.
    pub fn yield_ahead(&mut self, turn: &mut Turn) -> dir::Result<Vec<Waiter>> {
        let mut blockers = Vec::new();
        let Some(dir) = &self.dir else { return Ok(blockers) };
        let mut may_list_again = self.own.is_some();
        let mut position = self.ahead.len();
        while position > 0 && turn.has_come() {
            position -= 1;
            let name = &self.ahead[position];
            let Some(ticket) = parse(name).filter(|it| turn.competes_with(it) || seems_abandoned(it)) else {
                continue;
            };
            if let Some(waiter) = examine(dir, name, ticket)? {
                blockers.extend(turn.yield_to(&waiter.ticket, waiter.state).then_some(waiter));
                continue;
            }
            let gone = self.ahead.remove(position);
            if dir.has_fifo(&gone) {
                let _ = dir.remove(&gone);
            }
            // Those before it have mostly left too: one listing is cheaper than asking each.
            if position > 8 && std::mem::take(&mut may_list_again) {
                let earlier = names(dir, Some(&gone))?;
                let length = earlier.len();
                self.ahead.splice(..position, earlier);
                position = length;
            }
        }
        Ok(blockers)
    }

    /// How many competitors were ahead at the last listing, and the nearest of them.
    pub fn competitors(&self, turn: &Turn) -> Option<(usize, Waiter)> {
        let waiter = |name: &str, ticket| examine(self.dir.as_ref()?, name, ticket).ok().flatten();
        let is_rival = |(name, ticket): &(&String, Ticket)| {
            turn.competes_with(ticket) && (!seems_abandoned(ticket) || waiter(name, ticket.clone()).is_some())
        };
        let rivals: Vec<_> =
            self.ahead.iter().filter_map(|name| Some((name, parse(name)?))).filter(is_rival).collect();
        Some((rivals.len(), rivals.into_iter().rev().find_map(|(name, ticket)| waiter(name, ticket))?))
    }
}

/// A cheap hint that a ticket is worth examining for removal.
fn seems_abandoned(ticket: &Ticket) -> bool {
    !sys::process::exists(ticket.pid)
}

impl Drop for Place {
    fn drop(&mut self) {
        if let (Some(dir), Some((name, _))) = (&self.dir, &self.own) {
            let _ = dir.remove(name);
        }
    }
}
