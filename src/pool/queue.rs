//! The line of waiters: first come, first served among those who compete for a device.
//!
//! A ticket is a lifeline in `queue/` whose name says everything about it, so it takes no space.
//! Its owner stamps it once a second. One whose stamp is old belongs to a stopped process: it is
//! passed, and counts again from its next stamp.

use super::store::name_part;
use super::{PoolError, Side};
use crate::model::share::Share;
use crate::sys::dir::{self, Dir, optional};
use crate::sys::{self, lifeline::Lifeline, process::Pid};
use std::fs::File;
use std::hash::Hasher;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, SystemTime};

const FOLDER: &str = "queue";
pub const TICK: Duration = Duration::from_secs(1);
const STALE: Duration = Duration::from_secs(2);
const TAG_LENGTH: usize = 5;
/// What fits in a file name. A waiter for more devices lists, after a minus, some that it does not want.
const MOST_TAGS: usize = 32;

/// What a ticket's name says: `ARRIVAL.SCOPE.TAGS.PID.COUNT.SHARE.PROGRAM`.
pub struct Wish {
    pub scope: Option<String>,
    pub devices: Vec<String>,
    /// The node's other devices.
    pub unwanted: Vec<String>,
    pub count: usize,
    pub share: Share,
    pub program: String,
}

pub struct Waiter {
    pub uid: u32,
    pub pid: Pid,
    pub program: String,
    pub count: usize,
    pub share: Share,
    pub scope: Option<String>,
    pub waited: Duration,
    pub stopped: bool,
}

/// A short stand-in for a device's identity. A collision only makes two waiters compete.
fn tag(uuid: &str) -> [u8; TAG_LENGTH] {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(uuid.as_bytes());
    let hash = hasher.finish() ^ (hasher.finish() >> 32);
    std::array::from_fn(|place| b"0123456789abcdefghijklmnopqrstuv"[(hash >> (5 * place)) as usize % 32])
}

/// A ticket whose owner is alive.
struct Found {
    reader: File,
    uid: u32,
    stopped: bool,
}

fn examine(dir: &Dir, name: &str) -> Option<Found> {
    let reader = dir.open_file(name).ok()?;
    let metadata = reader.metadata().ok().filter(|metadata| metadata.file_type().is_fifo())?;
    let stamp = Duration::new(metadata.mtime().try_into().ok()?, metadata.mtime_nsec() as u32);
    let stopped = sys::uptime().abs_diff(stamp) > STALE;
    Lifeline::is_held(&reader).then_some(Found { reader, uid: metadata.uid(), stopped })
}

fn names(dir: &Dir, keep: impl Fn(&str) -> bool) -> dir::Result<Vec<String>> {
    let mut names = Vec::new();
    dir.each_name(|name| {
        if keep(name) {
            names.push(name.to_owned());
        }
        true
    })?;
    names.sort_unstable();
    Ok(names)
}

fn waiter(dir: &Dir, name: &str) -> Option<Waiter> {
    let [arrival, scope, _, pid, count, share, program] = name.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let found = examine(dir, name)?;
    Some(Waiter {
        uid: found.uid,
        pid: pid.parse().ok()?,
        program: percent_encoding::percent_decode_str(program).decode_utf8_lossy().into_owned(),
        count: count.parse().ok()?,
        share: share.replace('_', "/").replace(',', ".").parse().ok()?,
        scope: (!scope.is_empty()).then(|| scope.to_owned()),
        waited: sys::uptime().saturating_sub(Duration::from_nanos(u64::from_str_radix(arrival, 16).ok()?)),
        stopped: found.stopped,
    })
}

fn unusable(pool: &Dir) -> impl FnOnce(dir::FileError) -> PoolError {
    |error| PoolError::unusable(&pool.path().join(FOLDER), Side::Users)(error)
}

/// Everyone who waits in a pool, in order.
pub fn waiters(pool: &Dir) -> Result<Vec<Waiter>, PoolError> {
    let Some(dir) = optional(pool.open_dir(FOLDER)).map_err(unusable(pool))? else { return Ok(Vec::new()) };
    Ok(names(&dir, |_| true)?.iter().filter_map(|name| waiter(&dir, name)).collect())
}

/// One request's view of the line, with or without a ticket of its own.
#[derive(Default)]
pub struct Place {
    dir: Option<Dir>,
    /// Earlier tickets, oldest first. Nobody can join them, so the list only shrinks.
    ahead: Vec<String>,
    ticket: Option<(String, Lifeline)>,
}

/// What the waiters ahead leave of a wish.
pub struct Turn {
    /// For each device of the wish, whether no earlier waiter wants it.
    pub open: Vec<bool>,
    /// The tickets that are in the way; each is hung up on when its owner leaves.
    pub blockers: Vec<File>,
}

impl Turn {
    pub fn is_enough_for(&self, wish: &Wish) -> bool {
        self.open.iter().filter(|&&open| open).count() >= wish.count
    }
}

impl Place {
    /// Behind everybody. The pool's mutex must be held from here to `join`.
    pub fn at_the_end(pool: &Dir) -> Result<Place, PoolError> {
        let dir = optional(pool.open_dir(FOLDER)).map_err(unusable(pool))?;
        let ahead = dir.as_ref().map_or(Ok(Vec::new()), |dir| names(dir, |_| true))?;
        Ok(Place { dir, ahead, ticket: None })
    }

    /// A place to `join`, if there is a line already. It needs `look_ahead` after that.
    pub fn behind_others(pool: &Dir) -> Result<Option<Place>, PoolError> {
        let Some(dir) = optional(pool.open_dir(FOLDER)).map_err(unusable(pool))? else { return Ok(None) };
        let mut is_empty = true;
        dir.each_name(|_| {
            is_empty = false;
            false
        })?;
        Ok((!is_empty).then(|| Place { dir: Some(dir), ahead: Vec::new(), ticket: None }))
    }

    /// Lists the tickets before this one. Those were made under the mutex, so none is half made.
    pub fn look_ahead(&mut self) -> dir::Result<()> {
        if let (Some(dir), Some((own, _))) = (&self.dir, &self.ticket) {
            self.ahead = names(dir, |name| name < own.as_str())?;
        }
        Ok(())
    }

    pub fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    /// For the holder of the pool's mutex.
    pub fn join(&mut self, pool: &Dir, wish: &Wish) -> Result<(), PoolError> {
        if self.dir.is_none() {
            pool.make_dir(FOLDER, 0o1777).map_err(PoolError::unusable(pool.path(), Side::Users))?;
        }
        let dir = self.dir.insert(pool.open_dir(FOLDER)?);
        let (sign, listed) =
            if wish.devices.len() <= MOST_TAGS { ("", &wish.devices) } else { ("-", &wish.unwanted) };
        let tags: String = listed.iter().take(MOST_TAGS).flat_map(|uuid| tag(uuid)).map(char::from).collect();
        let mut name = format!(
            "{:016x}.{}.{sign}{tags}.{}.{}.{}.{}",
            sys::uptime().as_nanos(),
            name_part(wish.scope.as_deref().unwrap_or_default()),
            std::process::id(),
            wish.count,
            wish.share.to_string().replace('/', "_").replace('.', ","),
            name_part(&wish.program),
        );
        name.truncate(255);
        let lifeline = Lifeline::make(dir, &name).map_err(unusable(pool))?;
        self.ticket = Some((name, lifeline));
        self.stamp();
        Ok(())
    }

    /// Shows that this waiter is not stopped. The stamp is of the uptime clock, which nobody sets.
    pub fn stamp(&self) {
        if let Some((_, Lifeline(file))) = &self.ticket {
            let _ = file.set_modified(SystemTime::UNIX_EPOCH + sys::uptime());
        }
    }

    /// Walks towards the head until too few devices are left, so most waiters look at one ticket only.
    pub fn turn(&mut self, wish: &Wish) -> dir::Result<Turn> {
        let mut turn = Turn { open: vec![true; wish.devices.len()], blockers: Vec::new() };
        let Some(dir) = self.dir.as_ref().filter(|_| !self.ahead.is_empty()) else { return Ok(turn) };
        let tags: Vec<_> = wish.devices.iter().map(|uuid| tag(uuid)).collect();
        let mut relisted = self.ticket.is_none();
        let mut position = self.ahead.len();
        while position > 0 && turn.is_enough_for(wish) {
            position -= 1;
            let name = &self.ahead[position];
            let wants = |device: usize| turn.open[device] && competes(name, wish, &tags[device]);
            let wanted: Vec<_> = (0..tags.len()).filter(|&device| wants(device)).collect();
            if wanted.is_empty() && !seems_abandoned(name) {
                continue;
            }
            match examine(dir, name) {
                Some(found) if found.stopped || wanted.is_empty() => {}
                Some(found) => {
                    wanted.into_iter().for_each(|device| turn.open[device] = false);
                    turn.blockers.push(found.reader);
                }
                None => {
                    let gone = self.ahead.remove(position);
                    let _ = dir.remove(&gone);
                    // Those before it have mostly left too: one listing is cheaper than asking each.
                    if !relisted && position > 8 {
                        let earlier = names(dir, |name| name < gone.as_str())?;
                        let length = earlier.len();
                        self.ahead.splice(..position, earlier);
                        (position, relisted) = (length, true);
                    }
                }
            }
        }
        Ok(turn)
    }

    /// How many competitors were ahead at the last listing, and the nearest of them.
    pub fn competitors(&self, wish: &Wish) -> (usize, Option<Waiter>) {
        let Some(dir) = &self.dir else { return (0, None) };
        let tags: Vec<_> = wish.devices.iter().map(|uuid| tag(uuid)).collect();
        let is_rival = |name: &&String| {
            tags.iter().any(|tag| competes(name, wish, tag))
                && (!seems_abandoned(name) || examine(dir, name).is_some())
        };
        let rivals: Vec<_> = self.ahead.iter().filter(is_rival).collect();
        (rivals.len(), rivals.iter().rev().find_map(|name| waiter(dir, name)))
    }
}

fn competes(name: &str, wish: &Wish, tag: &[u8]) -> bool {
    let lists = |tags: &str| tags.as_bytes().chunks(TAG_LENGTH).any(|listed| listed == tag);
    let mut parts = name.split('.').skip(1);
    parts.next() == Some(wish.scope.as_deref().unwrap_or_default())
        && parts
            .next()
            .is_some_and(|tags| tags.strip_prefix('-').map_or_else(|| lists(tags), |tags| !lists(tags)))
}

/// A cheap hint that a ticket is worth examining for removal.
fn seems_abandoned(name: &str) -> bool {
    name.split('.').nth(3).and_then(|pid| pid.parse().ok()).is_none_or(|pid| !sys::process::exists(pid))
}

impl Drop for Place {
    fn drop(&mut self) {
        if let (Some(dir), Some((name, _))) = (&self.dir, &self.ticket) {
            let _ = dir.remove(name);
        }
    }
}
