//! Which locks a request may leave unread, because their names tell enough.

use super::{InLine, arrival::ScopeSearch};
use crate::pool::{self, error::PoolError, hold::Hold};
use crate::sys::process::{self, Pid};
use std::cell::LazyCell;

impl InLine<'_> {
    /// `None` for a request that may be inside a hold, which it has to find by its id.
    pub(super) fn by_name(&self) -> Option<Box<dyn Fn(Pid) -> bool>> {
        let (has_slept, seeks_scope) = (self.last_sleep.is_some(), self.scope_search != ScopeSearch::Done);
        if self.scope.is_some() || (seeks_scope && !self.seems_outside_all_holds()) {
            return None;
        }
        // A waiter is woken by a holder's end before anybody has reaped it, so it needs the slower test.
        let is_there = move |pid| match has_slept {
            true => process::exit_signal_if_running(pid).is_some(),
            false => process::exists(pid),
        };
        // Its own lock may have been withdrawn, and an ancestor's is the hold around it.
        let own = std::process::id() as Pid;
        let ancestors = LazyCell::new(|| Vec::from_iter(process::ancestors().map(|it| it.pid)));
        Some(Box::new(move |pid| pid != own && is_there(pid) && !(seeks_scope && ancestors.contains(&pid))))
    }

    /// The holds of both pools, read without the mutex.
    pub(super) fn glance(&self) -> Result<Vec<Hold>, PoolError> {
        pool::all_holds_with(self.by_name().as_deref(), self.applicant.settings)
    }
}
