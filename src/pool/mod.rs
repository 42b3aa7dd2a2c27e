//! Locks, their holders' liveness, and the queue.
//!
//! A node has two pools. Root's hooks write the jobs' pool, everybody else the users' pool, and every
//! decision reads both.

pub mod asking;
mod backlog;
pub mod error;
pub mod format;
pub mod heir;
pub mod hold;
pub mod queue;
pub mod scan;
pub mod store;
pub mod summary;
mod ticket;
pub mod watch;

use crate::settings::Settings;
use crate::sys::privilege::Root;
use error::PoolError;
use hold::Hold;
use scan::Scan;
use std::io::ErrorKind;
use std::path::Path;
use store::Store;
use summary::GoesByName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Jobs,
    Users,
}

/// The right to write to one of the pools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Jobs(Root),
    Users,
}

impl Side {
    pub fn pool(self) -> Pool {
        match self {
            Side::Jobs(_) => Pool::Jobs,
            Side::Users => Pool::Users,
        }
    }

    /// The holds in the pool that this side does not write to, as far as this side has to respect them.
    pub fn other_holds(self, settings: &Settings) -> Result<Vec<Hold>, PoolError> {
        match self {
            Side::Jobs(_) => users_holds_that_delay_jobs(settings),
            Side::Users => Ok(Pool::Jobs.scan(settings)?.holds),
        }
    }
}

impl Pool {
    pub fn path(self, settings: &Settings) -> &Path {
        match self {
            Pool::Jobs => &settings.job_pool,
            Pool::Users => &settings.pool,
        }
    }

    pub fn mode(self) -> u32 {
        match self {
            Pool::Jobs => 0o755,
            Pool::Users => 0o1777,
        }
    }

    /// The command that makes `path` fit to be this pool.
    pub fn repair(self, path: &Path) -> String {
        format!(
            "install -d -o root -g root -m {:o} {}",
            self.mode(),
            shell_words::quote(&path.to_string_lossy())
        )
    }

    /// Needs no mutex, and changes nothing.
    pub fn scan(self, settings: &Settings) -> Result<Scan, PoolError> {
        self.scan_with(None, settings)
    }

    fn scan_with(self, by_name: Option<GoesByName>, settings: &Settings) -> Result<Scan, PoolError> {
        Store::open(self, settings)?.map_or(Ok(Scan::default()), |store| scan::read(&store, by_name))
    }
}

/// Everything that counts as held, the jobs' pool first.
pub fn all_holds(settings: &Settings) -> Result<Vec<Hold>, PoolError> {
    all_holds_with(None, settings)
}

pub fn all_holds_with(by_name: Option<GoesByName>, settings: &Settings) -> Result<Vec<Hold>, PoolError> {
    let mut holds = Pool::Jobs.scan(settings)?.holds;
    holds.extend(Pool::Users.scan_with(by_name, settings)?.holds);
    Ok(holds)
}

pub fn users_holds_that_delay_jobs(settings: &Settings) -> Result<Vec<Hold>, PoolError> {
    let mut holds = match Pool::Users.scan(settings) {
        // A user has put something else in the folder's place, so nobody can have a lock there.
        Err(PoolError::Unusable { source, .. }) if source.kind() == ErrorKind::NotADirectory => Vec::new(),
        scan => scan?.holds,
    };
    holds.retain(|hold| !(settings.scheduler_only && hold.record.holder.is_outside_the_scheduler()));
    Ok(holds)
}
