//! One request's standing in the queue, across its attempts.

mod arrival;
mod by_name;
mod explanation;

use super::attempt::{Attempt, Outcome};
use super::conditions::Conditions;
use super::in_turn::Applicant;
use super::survey::Survey;
use super::{AcquireError, Grant, NewHold, fairness};
use crate::device::drain::Drained;
use crate::model::record::{Holder, Record};
use crate::model::request::{Count, Request};
use crate::model::scope::{self, Scope};
use crate::model::turn::{Ticket, Turn, WaiterState};
use crate::model::{device_list::DeviceList, node::Node, state::OutsideUse, variables::Variables};
use crate::pool::{
    hold::Hold,
    queue::{Place, TICK},
    summary::GoesByName,
    watch::{Waking, Watch},
};
use crate::sys::{self, dir::Dir, process::Pid};
use arrival::ScopeSearch;
use std::time::{Duration, Instant};

pub struct InLine<'a> {
    applicant: &'a Applicant<'a>,
    scope: Option<Scope>,
    scope_search: ScopeSearch,
    place: Place,
    last_sleep: Option<Waking>,
    /// The holders whose end it has seen. Until somebody reaps them, their pids still exist.
    ended: Vec<Pid>,
    /// Since when it has been waiting on the word of locks' names alone.
    unsure_since: Option<Instant>,
    /// When it first joined the queue.
    arrival: Option<Duration>,
    /// What the last survey found that it could use, before yielding to anybody.
    turn: Option<Turn>,
    /// The holds of the last look, until the next sleep.
    seen: Option<Vec<Hold>>,
}

pub enum Answer {
    Granted(Box<Grant>),
    Blocked { watch: Watch, sees_memory: bool },
}

impl<'a> InLine<'a> {
    fn may_wait(&self) -> bool {
        self.applicant.patience != Some(Duration::ZERO)
    }

    pub fn has_joined(&self) -> bool {
        self.arrival.is_some()
    }

    pub fn stamp(&self) {
        self.place.stamper()();
    }

    pub fn set_stalled(&mut self, is_stalled: bool) {
        self.place.set_state(if is_stalled { WaiterState::Stalled } else { WaiterState::Waiting });
    }

    /// True if an event ended the sleep.
    pub fn sleep(&mut self, watch: Watch, deadline: Option<Instant>) -> bool {
        self.seen = None;
        let (waking, ended) = watch.sleep(deadline, self.last_sleep);
        self.last_sleep = Some(waking);
        self.ended.extend(ended);
        let was_woken = waking != Waking::Timeout;
        self.stamp();
        if !was_woken
            && self.scope_search != ScopeSearch::Done
            && let Ok(holds) = self.glance()
        {
            self.search_scope(&holds);
        }
        was_woken
    }

    /// While earlier waiters leave too little, there is no need to look at the pools at all.
    pub fn tickets_in_the_way(&mut self) -> Result<Option<Watch>, AcquireError> {
        let Some(turn) = self.turn.as_ref().filter(|_| self.place.has_ticket()) else { return Ok(None) };
        let outlook = self.place.look(turn, false)?;
        // At the front, it has to know whether it is limited, since then it must block nobody.
        let may_be_limited = self.applicant.settings.max_gpus_per_user.is_some();
        let may_start = !outlook.is_behind_own && (outlook.turn.has_come() || may_be_limited);
        if may_start || outlook.could_pass || outlook.must_step_back {
            return Ok(None);
        }
        self.set_stalled(outlook.is_stalled);
        Ok(Some(outlook.watch))
    }

    pub fn attempt(&mut self, node: &Node) -> Result<Answer, AcquireError> {
        // Names can show a hold that has gone, so a waiter reads every lock once a tick, however often it is woken.
        let is_due = self.last_sleep == Some(Waking::Timeout)
            || self.unsure_since.is_some_and(|since| since.elapsed() >= TICK);
        let by_name = self.by_name().filter(|_| !is_due);
        self.attempt_with(node, by_name.as_deref())
    }

    fn attempt_with(&mut self, node: &Node, by_name: Option<GoesByName>) -> Result<Answer, AcquireError> {
        let Applicant { settings, request, new, .. } = self.applicant;
        let (mut watch, mut sees_memory, mut went_by_names) = (None, false, false);
        let stamp = self.place.stamper();
        let decide = |pool: &Dir, holds: &[Hold]| {
            went_by_names = holds.iter().any(Hold::is_known_by_name);
            self.search_scope(holds);
            if let Some(scope) = &mut self.scope {
                scope.leave_ended(|id| holds.iter().any(|hold| hold.record.id == id));
            }
            self.survey(node, holds, self.applicant.inherited, |line, survey| {
                sees_memory = survey.sees_unexplained_memory();
                line.decide(pool, node, survey, went_by_names, &mut watch)
            })
        };
        let attempt = Attempt { settings, node, request, new, by_name, each_second: &stamp };
        match attempt.run(&mut Vec::new(), decide)? {
            Outcome::Granted(grant) => Ok(Answer::Granted(grant)),
            Outcome::Declined(_) if went_by_names && watch.is_none() => self.attempt_with(node, None),
            Outcome::Declined(holds) => {
                self.seen = Some(holds);
                self.unsure_since = went_by_names.then(|| self.unsure_since.unwrap_or_else(Instant::now));
                self.ended.retain(|_| went_by_names);
                Ok(Answer::Blocked { watch: watch.unwrap_or_default(), sees_memory })
            }
        }
    }

    /// Under the mutex: the record to lock. Failing that it gets ready to wait, and sets `watch`,
    /// unless it `went_by_names` and they did not tell it enough.
    fn decide(
        &mut self,
        pool: &Dir,
        node: &Node,
        survey: &Survey,
        went_by_names: bool,
        watch: &mut Option<Watch>,
    ) -> Result<Option<Record>, AcquireError> {
        if survey.request.is_for_nothing() {
            return survey.choose(|_| true);
        }
        let is_current = |turn: &Turn| turn.ticket.level.as_deref() == survey.new.level();
        // Only a record can tell whether such a process works for its hold.
        if went_by_names && survey.busy().any(|(_, it)| matches!(it, OutsideUse::Processes(_))) {
            return Ok(None);
        }
        if !self.has_joined() {
            self.place = Place::at_the_end(pool)?;
        } else if !self.turn.as_ref().is_some_and(is_current) || !self.place.has_ticket() {
            // The hold around it has ended, or the pool was replaced.
            self.join(pool, node, survey)?;
        }
        let turn = self.turn.insert(self.turn_of(node, survey)).clone();
        let mut outlook = self.place.look(&turn, true)?;
        if outlook.must_step_back {
            self.place.step_back(&turn.ticket)?;
            outlook = self.place.look(&turn, true)?;
        }
        let is_limited = fairness::is_limited(survey, &turn, &outlook.ahead);
        // Only records tell who has passed whom.
        let wants_records = went_by_names && std::mem::take(&mut outlook.could_pass);
        if !is_limited && let Some(record) = fairness::take_or_pass(survey, &turn, &outlook)? {
            return Ok(Some(record));
        }
        // A request that has yet to wait may be about to give up, so it has to be sure.
        if wants_records || (went_by_names && self.last_sleep.is_none()) {
            return Ok(None);
        }
        if self.may_wait() && !self.has_joined() {
            self.join(pool, node, survey)?;
            outlook = self.place.look(self.turn.as_ref().unwrap_or(&turn), true)?;
        }
        self.place.set_state(if is_limited { WaiterState::Limited } else { WaiterState::Waiting });
        let watch = watch.insert(outlook.watch);
        if is_limited {
            fairness::own_holds(survey).for_each(|hold| watch.add_hold(hold));
        } else if outlook.could_pass || (outlook.turn.has_come() && !outlook.is_behind_own) {
            // Only the head of the line watches the holders.
            survey.holds_in_the_way().into_iter().for_each(|hold| watch.add_hold(hold));
            for (_, usage) in survey.busy() {
                let OutsideUse::Processes(processes) = usage else { continue };
                processes.iter().for_each(|process| _ = watch.add_process(&process.id));
            }
        }
        Ok(None)
    }

    /// Takes a ticket. A waiter that had one keeps its time of arrival.
    fn join(&mut self, pool: &Dir, node: &Node, survey: &Survey) -> Result<(), AcquireError> {
        let turn = self.turn_of(node, survey);
        self.place.join(pool, &turn.ticket)?;
        (self.arrival, self.turn) = (Some(turn.ticket.arrival), Some(turn));
        Ok(())
    }

    fn turn_of(&self, node: &Node, survey: &Survey) -> Turn {
        let Survey { request, candidates, choice, new, .. } = survey;
        let ticket = Ticket {
            arrival: self.arrival.unwrap_or_else(sys::uptime),
            front_since: None,
            level: new.level().map(String::from),
            devices: DeviceList::new(node, candidates),
            pid: std::process::id() as Pid,
            count: choice.count,
            spare: Some(if request.count == Count::All { 0 } else { candidates.len() - choice.count }),
            share: request.share,
            memory: request.memory,
            ignores_busy: request.ignore_busy,
            max_time: request.max_time,
            program: match &new.holder {
                Holder::Command { program, .. } | Holder::Shell { program, .. } => program.clone(),
                other => other.to_string(),
            },
            name: request.name.clone(),
        };
        Turn::new(node, candidates, ticket, sys::uid(), self.applicant.settings.pass_limit)
    }

    /// Calls `then` with a survey of the request as it stands inside its scope.
    fn survey<T>(
        &mut self,
        node: &Node,
        holds: &[Hold],
        inherited: &Variables,
        then: impl FnOnce(&mut Self, &Survey) -> Result<T, AcquireError>,
    ) -> Result<T, AcquireError> {
        let Applicant { settings, request, new, .. } = self.applicant;
        let scope = self.scope.as_ref();
        let limits = scope::limits(node, scope, inherited, request.first);
        let new = NewHold { inside: scope.map(|it| it.lineage.clone()).unwrap_or_default(), ..new.clone() };
        let request = Request {
            share: scope.map_or(request.share, |it| it.scaled(request.share)),
            enclosing_part: scope.map_or(1.0, Scope::part),
            ..(*request).clone()
        };
        let drained = Drained::unless_needless(settings, &request)?;
        let conditions = Conditions { settings, node, holds, drained: &drained };
        then(self, &fairness::within_user_limit(Survey::new(&conditions, &request, &new, limits)?)?)
    }
}
