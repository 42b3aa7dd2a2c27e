//! How a request joins a queue that is there already, and finds the hold around it.

use super::InLine;
use crate::acquire::{AcquireError, in_turn::Applicant, survey::Survey};
use crate::model::variables::{self, HOLD};
use crate::model::{node::Node, record::Holder, scope::Scope};
use crate::pool::{Side, hold::Hold, queue::Place, store::Writable};
use crate::sys::{self, mark};
use std::time::SystemTime;

/// A request looks for the hold around it only once, so that it never drifts into one that it was not made in.
#[derive(PartialEq)]
pub enum ScopeSearch {
    Due,
    /// Until the first tick or attempt. Far back in a sweep, reading the pools would be most of an arrival's work.
    PutOff(SystemTime),
    Done,
}

impl<'a> InLine<'a> {
    /// Joins a line that exists already. The mutex is kept only for making the ticket,
    /// so that a burst of arrivals does not hold up the head.
    pub fn arrive(applicant: &'a Applicant, node: &Node) -> Result<InLine<'a>, AcquireError> {
        let (place, scope_search) = (Place::default(), ScopeSearch::Due);
        let mut line = InLine {
            applicant,
            scope: None,
            scope_search,
            place,
            last_sleep: None,
            ended: Vec::new(),
            unsure_since: None,
            arrival: None,
            turn: None,
            seen: None,
        };
        let Applicant { settings, request, new, inherited, .. } = applicant;
        if !line.may_wait() || request.is_for_nothing() {
            return Ok(line);
        }
        let store = Writable::open(Side::Users, settings)?;
        line.place = Place::at_the_end(&store.0.dir)?;
        if !line.place.is_in_a_queue() {
            return Ok(line);
        }
        let is_far_back = line.place.is_behind_long_backlog();
        let join_backlog =
            |line: &mut Self, survey: &Survey| Ok(is_far_back && line.join_backlog(node, survey));
        if is_far_back
            && matches!(new.holder, Holder::Command { .. })
            && line.seems_outside_all_holds()
            && line.survey(node, &[], inherited, join_backlog).unwrap_or(false)
        {
            line.scope_search = ScopeSearch::PutOff(SystemTime::now());
            return Ok(line);
        }
        let holds = line.glance()?;
        if !holds.iter().any(|hold| new.is_answered_by(hold, settings)) {
            line.search_scope(&holds);
            line.survey(node, &holds, inherited, |line, survey| {
                if join_backlog(line, survey)? {
                    return Ok(());
                }
                let _mutex = store.mutex(&|| {})?;
                line.join(&store.0.dir, node, survey)
            })?;
            line.seen = Some(holds);
        }
        Ok(line)
    }

    /// Only its descent could still put it inside one, as under `sudo`.
    pub(super) fn seems_outside_all_holds(&self) -> bool {
        variables::get(self.applicant.inherited, HOLD).is_none() && mark::of_this_process().is_none()
    }

    pub(super) fn search_scope(&mut self, holds: &[Hold]) {
        let found = match std::mem::replace(&mut self.scope_search, ScopeSearch::Done) {
            ScopeSearch::Due => (self.applicant.find_enclosing)(holds),
            ScopeSearch::PutOff(since) => {
                (self.applicant.find_enclosing)(holds).filter(|it| !it.was_taken_after(since))
            }
            ScopeSearch::Done => return,
        };
        self.scope = found.map(|hold| Scope::inside(&hold.record));
        if found.is_some() {
            // A ticket from before is for the wrong level.
            self.turn = None;
        }
    }

    fn join_backlog(&mut self, node: &Node, survey: &Survey) -> bool {
        let mut turn = self.turn_of(node, survey);
        let has_joined = self.place.join_backlog(|| {
            turn.ticket.arrival = sys::uptime();
            turn.ticket.clone()
        });
        if has_joined {
            (self.arrival, self.turn) = (Some(turn.ticket.arrival), Some(turn));
        }
        has_joined
    }
}
