//! A lock among the tasks of one job, so that only the first asks the scheduler.
//! Unlike the pool's mutex, it may be held across a query.

use super::Side;
use super::error::PoolError;
use super::format::{ASKING, escape};
use super::store::Writable;
use crate::model::record::JobId;
use crate::settings::Settings;
use crate::sys::dir::Dir;
use crate::sys::{self, wait};
use nix::fcntl::OFlag;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

pub struct Asking {
    dir: Rc<Dir>,
    name: String,
    lock: Option<File>,
}

impl Asking {
    /// If another user has taken the name, the tasks go on unordered: they then ask more
    /// often, and the pool's mutex still gives them one grant.
    pub fn wait(settings: &Settings, side: Side, job: JobId) -> Result<Asking, PoolError> {
        // The longest that another task can take to get the answer.
        let limit = settings.query_timeout * 2 + settings.probe_timeout + settings.job_wait;
        let dir = Writable::open(side, settings)?.0.dir;
        let name = format!("{}-{}-{}{ASKING}", escape(&settings.node), escape(&job.to_string()), sys::uid());
        let file = dir.open_with(&name, OFlag::O_RDWR | OFlag::O_CREAT, 0o600).ok();
        let own = file.filter(|file| file.metadata().is_ok_and(|it| it.uid() == sys::uid()));
        let lock = own.map(|file| wait::lock(file, limit)).transpose().map_err(dir.error("lock", &name))?;
        Ok(Asking { dir, name, lock })
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        // Whoever comes later finds the answer before it looks for this file.
        if self.lock.is_some() {
            let _ = self.dir.remove(&self.name);
        }
    }
}
