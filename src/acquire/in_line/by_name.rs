//! Which locks a request may leave unread, because their names tell enough.

use super::{InLine, arrival::ScopeSearch};
use crate::pool::{self, error::PoolError, hold::Hold};
use crate::sys::process::{self, Pid};
use std::cell::LazyCell;

impl InLine<'_> {
    /// `None` for a request that may be inside a hold, which it has to find by its id.
    pub(super) fn by_name(&self) -> Option<Box<dyn Fn(Pid) -> bool>> {
        let seeks_scope = self.scope_search != ScopeSearch::Done;
        if self.scope.is_some() || (seeks_scope && !self.seems_outside_all_holds()) {
            return None;
        }
        // Its own lock may have been withdrawn, and an ancestor's is the hold around it.
        let in_doubt = [&self.ended[..], &[std::process::id() as Pid]].concat();
        let ancestors = LazyCell::new(|| Vec::from_iter(process::ancestors().map(|it| it.pid)));
        Some(Box::new(move |pid| {
            !in_doubt.contains(&pid) && process::exists(pid) && !(seeks_scope && ancestors.contains(&pid))
        }))
    }

    /// The holds of both pools, read without the mutex.
    pub(super) fn glance(&self) -> Result<Vec<Hold>, PoolError> {
        pool::all_holds_with(self.by_name().as_deref(), self.applicant.settings)
    }
}
