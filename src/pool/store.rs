//! Changes a pool, under its mutex.
//!
//! A record is read-only until its writer has looked at the other pool again and confirmed it.
//! Until then it counts only while the writer keeps the lifeline, so a request withdraws by
//! closing that, which cannot fail, and one that is killed leaves nothing held.

use super::error::PoolError;
use super::format::{LIFELINE, NO_DEVICE, RECORD, RECORD_LIMIT, Stored, escape};
use super::hold::{Hold, Locks, Refusal};
use super::scan::{self, Scan};
use super::summary::{GoesByName, Summary};
use super::{Pool, Side};
use crate::model::record::{Holder, Job, Record};
use crate::settings::Settings;
use crate::sys::dir::{self, Dir, STICKY, optional};
use crate::sys::{self, lifeline::Lifeline, process::Liveness, signals, wait};
use nix::fcntl::OFlag;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::rc::Rc;
use std::time::Duration;

/// A mutex that has not changed hands for this long has a stopped process in it.
const STUCK_AFTER_SECONDS: u32 = 5;
/// Touched by whoever gets the mutex after waiting, to show other waiters that it changes hands.
const HANDOVER: &str = ".handover";
/// No other program makes such a directory, so the mode shows that even an empty one is a lock.
const LOCK_MODE: u32 = STICKY | 0o755;
/// A record takes a page, and `/run/lock` can be as small as 5 MB. So anybody may remove the records of a
/// user's further commands and shells, which gpulock does once they are dead.
const PROTECTED_HOLDS: usize = 32;

/// An open pool.
pub struct Store {
    pub dir: Rc<Dir>,
    pub(super) pool: Pool,
    pub(super) node: String,
}

/// A pool that is open for writing.
pub struct Writable(pub Store);

/// A pool whose mutex this process has, and what was in it when the mutex was taken.
pub struct Locked<'a> {
    store: &'a Store,
    /// `dead` has only the holds whose locks were removed just now.
    pub scan: Scan,
    _mutex: Mutex,
}

pub struct Mutex {
    // In this order: unlock, and only then let Ctrl-Z through.
    _file: File,
    _unstoppable: signals::Mask,
}

/// A new record, which its holder must not be told of yet.
pub struct Unconfirmed {
    pub lifeline: Lifeline,
    file: File,
    locks: Locks,
}

impl Store {
    /// `None` if nobody has made the pool yet.
    pub fn open(pool: Pool, settings: &Settings) -> Result<Option<Store>, PoolError> {
        let path = pool.path(settings);
        let dir = optional(Dir::open(path)).map_err(PoolError::unusable(path, pool))?;
        Ok(dir.map(|dir| Store { dir: dir.into(), pool, node: settings.node.clone() }))
    }

    /// With no names yet.
    pub(super) fn locks(&self, writer: u32) -> Locks {
        Locks { pool: self.pool, folder: self.dir.clone(), names: Vec::new(), writer: Some(writer) }
    }
}

impl Writable {
    /// Makes the pool if need be.
    pub fn open(side: Side, settings: &Settings) -> Result<Writable, PoolError> {
        let (pool, path) = (side.pool(), side.pool().path(settings));
        let dir = Dir::ensure(path, pool.mode()).map_err(PoolError::unusable(path, pool))?;
        if pool == Pool::Jobs {
            let metadata = dir.metadata()?;
            if metadata.uid() != 0 || metadata.mode() & 0o022 != 0 {
                return Err(PoolError::Unguarded(path.to_owned()));
            }
        }
        Ok(Writable(Store { dir: dir.into(), pool, node: settings.node.clone() }))
    }

    /// Waits for as long as the mutex changes hands, and meanwhile calls `each_second`.
    pub fn mutex(&self, each_second: &dyn Fn()) -> Result<Mutex, PoolError> {
        let Store { dir, pool, .. } = &self.0;
        // Whoever can open a file can lock it, so the jobs' mutex is a file that only root can open.
        let file = match pool {
            Pool::Jobs => dir.open_with(".mutex", OFlag::O_RDWR | OFlag::O_CREAT, 0o600)?,
            Pool::Users => dir.open_with(".", OFlag::O_DIRECTORY, 0)?,
        };
        let unstoppable = signals::block_stops();
        let (mut last_handover, mut idle_seconds) = (None, 0);
        let is_patient = || {
            each_second();
            let handover = dir.inspect(HANDOVER).ok().map(|it| (it.st_mtime, it.st_mtime_nsec));
            idle_seconds = if std::mem::replace(&mut last_handover, handover) == handover {
                idle_seconds + 1
            } else {
                1
            };
            idle_seconds < STUCK_AFTER_SECONDS
        };
        match wait::lock_while(&file, Duration::from_secs(1), is_patient) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Err(PoolError::Stuck(dir.path().to_owned()));
            }
            Err(error) => return Err(dir.error("lock", "")(error).into()),
            Ok(true) => drop(dir.touch(HANDOVER).or_else(|_| dir.make_dir(HANDOVER, pool.mode()))),
            Ok(false) => {}
        }
        Ok(Mutex { _file: file, _unstoppable: unstoppable })
    }

    /// Takes the mutex, reads the pool, and removes the dead locks that this user may.
    pub fn lock(&self) -> Result<Locked<'_>, PoolError> {
        self.lock_with(None, &|| {})
    }

    pub fn lock_with(
        &self,
        by_name: Option<GoesByName>,
        each_second: &dyn Fn(),
    ) -> Result<Locked<'_>, PoolError> {
        let (store, mutex) = (&self.0, self.mutex(each_second)?);
        let mut scan = scan::read(store, by_name)?;
        scan.dead.retain(|hold| remove_hold(hold).is_ok());
        mark_carried_on(&mut scan.dead, &scan.holds);
        scan.leftovers.retain(|name| remove_if_a_lock(&store.dir, name).is_ok());
        for name in scan.dead.iter().flat_map(|hold| &hold.locks.names).chain(&scan.leftovers) {
            scan.names.remove(name);
        }
        // The file of a task that was killed while it asked its scheduler.
        let is_abandoned = |name: &&String| {
            store
                .dir
                .open_regular(name, 0)
                .is_ok_and(|(file, it)| it.mode() & 0o777 == 0o600 && file.try_lock().is_ok())
        };
        scan.asking.iter().filter(is_abandoned).for_each(|name| drop(store.dir.remove(name)));
        Ok(Locked { store, scan, _mutex: mutex })
    }

    /// A refusal takes no device, so there is no need to read the pool first.
    pub fn leave_refusal(&self, job: &Job, reason: String) -> Result<(), PoolError> {
        let mut stored = Stored::blank(&self.0.node, Holder::Job(Box::new(job.clone())));
        stored.refusal = Some(reason);
        let pool = Locked { store: &self.0, scan: Scan::default(), _mutex: self.mutex(&|| {})? };
        Ok(pool.write(&stored, None, true)?.set_confirmed()?)
    }
}

impl Locked<'_> {
    /// Makes the locks of `record`. They count from the one write that fills the record in.
    /// `holds` are those that it was decided by.
    pub fn publish(&self, record: &Record, holds: &[Hold]) -> Result<Unconfirmed, PoolError> {
        let mut own = holds.iter().filter(|it| it.pool() == self.store.pool && it.writer() == sys::uid());
        let is_protected =
            holds.len() < PROTECTED_HOLDS || record.job().is_some() || own.nth(PROTECTED_HOLDS - 1).is_none();
        self.write(&Stored::of(record), Summary::slot_of(record), is_protected)
    }

    fn write(
        &self,
        stored: &Stored,
        slot: Option<u32>,
        is_protected: bool,
    ) -> Result<Unconfirmed, PoolError> {
        let Store { dir, pool, .. } = self.store;
        let mut locks = self.store.locks(sys::uid());
        match self.make_locks(stored, slot, is_protected, &mut locks.names) {
            Ok((file, lifeline)) => Ok(Unconfirmed { lifeline, file, locks }),
            Err(error) => {
                let _ = remove_locks(&locks, remove_lock);
                Err(PoolError::unusable(dir.path(), *pool)(error))
            }
        }
    }

    fn make_locks(
        &self,
        stored: &Stored,
        slot: Option<u32>,
        is_protected: bool,
        names: &mut Vec<String>,
    ) -> dir::Result<(File, Lifeline)> {
        let pool = &self.store.dir;
        let bytes = serde_json::to_vec(stored).map_err(pool.error("write", RECORD))?;
        if bytes.len() as u64 > RECORD_LIMIT {
            // Every reader would take it for junk, and the devices for free.
            return Err(pool.error("write", RECORD)(ErrorKind::FileTooLarge));
        }
        let mut make = |device| {
            let name = self.make_lock(device, slot)?;
            names.push(name.clone());
            pool.open_dir(&name)
        };
        let unprotect = |lock: &Dir| if is_protected { Ok(()) } else { lock.set_mode(0o777) };
        let mut devices = stored.uuids();
        let first = make(devices.next().unwrap_or(NO_DEVICE))?;
        let mut file = first.create(RECORD, STICKY | 0o444)?;
        let lifeline = Lifeline::make(&first, LIFELINE)?;
        for device in devices {
            let lock = make(device)?;
            first.link_into(RECORD, &lock)?;
            first.link_into(LIFELINE, &lock)?;
            unprotect(&lock)?;
        }
        unprotect(&first)?;
        file.write_all(&bytes).map_err(first.error("write", RECORD))?;
        Ok((file, lifeline))
    }

    /// Takes `slot`, or else the first for which `mkdir` succeeds, stepping over locks that cannot be removed.
    fn make_lock(&self, device: &str, slot: Option<u32>) -> dir::Result<String> {
        let stem = format!("{}.{}", escape(&self.store.node), escape(device));
        let slots = slot.into_iter().chain(0..);
        for name in slots.map(|slot| format!("{stem}.{slot}")).filter(|it| !self.scan.names.contains(it)) {
            match self.store.dir.make_dir(&name, LOCK_MODE) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| name),
            }
        }
        Err(self.store.dir.error("make", &stem)(ErrorKind::StorageFull))
    }

    /// Ends the holds that `chosen` picks, wakes whoever waits for them, and adds them to `released`.
    pub fn release(&mut self, chosen: impl Fn(&Hold) -> bool, released: &mut Vec<Hold>) -> dir::Result<()> {
        let mut result = Ok(());
        let mut is_released = |hold: &Hold| {
            let lock = hold.locks.folder.open_dir(&hold.locks.names[0]);
            let _hangs_up_when_dropped = lock.and_then(|lock| Lifeline::open(&lock, LIFELINE));
            remove_hold(hold).map_err(|error| result = Err(error)).is_ok()
        };
        released.extend(self.scan.holds.extract_if(.., |hold| chosen(hold) && is_released(hold)));
        mark_carried_on(released, &self.scan.holds);
        result
    }

    pub fn forget_refusals(&self, chosen: impl Fn(&Refusal) -> bool) -> dir::Result<()> {
        self.scan
            .refusals
            .iter()
            .filter(|it| chosen(it))
            .try_for_each(|it| remove_locks(&it.locks, remove_lock))
    }
}

impl Unconfirmed {
    fn set_confirmed(&self) -> dir::Result<()> {
        let confirmed = dir::retry(|| self.file.set_permissions(Permissions::from_mode(STICKY | 0o644)));
        confirmed.map_err(self.locks.folder.error("confirm a lock in", ""))
    }

    pub fn confirm(self, record: Record) -> dir::Result<(Hold, Lifeline)> {
        self.set_confirmed()?;
        Ok((Hold::confirmed(record, Liveness::Live, self.locks), self.lifeline))
    }
}

/// Each task of a job has a record of the job's hold, which ends with the last of them.
fn mark_carried_on(removed: &mut [Hold], remaining: &[Hold]) {
    let mut seen = Vec::new();
    for hold in removed.iter_mut().filter(|hold| hold.pool() == Pool::Jobs) {
        let id = &hold.record.id;
        hold.is_carried_on = seen.contains(id) || remaining.iter().any(|it| it.record.id == *id);
        seen.push(id.clone());
    }
}

fn remove_hold(hold: &Hold) -> dir::Result<()> {
    let is_understood = !matches!(hold.record.holder, Holder::Newer | Holder::Unread);
    remove_locks(&hold.locks, if is_understood { remove_lock } else { remove_if_a_lock })
}

fn remove_locks(locks: &Locks, remove: fn(&Dir, &str) -> dir::Result<()>) -> dir::Result<()> {
    locks.names.iter().map(|name| remove(&locks.folder, name)).fold(Ok(()), Result::and)
}

/// A pool may be a folder that has other things in it, named like locks by chance.
fn remove_if_a_lock(pool: &Dir, name: &str) -> dir::Result<()> {
    let lock = pool.open_dir(name)?;
    match lock.metadata()?.mode() & 0o1777 == LOCK_MODE || lock.has_fifo(LIFELINE) {
        true => remove_lock(pool, name),
        false => Err(pool.error("remove", name)(std::io::Error::other("it is no lock of gpulock's"))),
    }
}

fn remove_lock(pool: &Dir, name: &str) -> dir::Result<()> {
    let Some(lock) = optional(pool.open_dir(name))? else { return Ok(()) };
    optional(lock.remove(RECORD))?;
    // With the record the hold is gone. The rest takes no space, and stays recognisable until its owner removes it.
    let _ = lock
        .set_mode(LOCK_MODE)
        .and_then(|()| optional(lock.remove(LIFELINE)))
        .and_then(|_| pool.remove_dir(name));
    Ok(())
}
