//! One request's standing in the queue, across its attempts.

use super::attempt::{Attempt, Outcome};
use super::conditions::Conditions;
use super::in_turn::Applicant;
use super::survey::Survey;
use super::wait_reason::{self, WaitReason};
use super::{AcquireError, Grant, NewHold, fairness};
use crate::device::drain::Drained;
use crate::model::record::{Holder, Record};
use crate::model::request::{Count, Request};
use crate::model::scope::{self, Scope};
use crate::model::turn::{Ticket, Turn, Waiter, WaiterState};
use crate::model::variables::{self, HOLD, Variables};
use crate::model::{device_list::DeviceList, node::Node, state::OutsideUse};
use crate::pool::queue::Place;
use crate::pool::{self, Pool, Side, heir, hold::Hold, shortcut::Shortcut, store::Writable, watch::Watch};
use crate::sys::{self, dir::Dir, mark, process::Liveness, process::Pid};
use std::time::{Duration, Instant, SystemTime};

pub struct InLine<'a> {
    applicant: &'a Applicant<'a>,
    scope: Option<Scope>,
    scope_search: ScopeSearch,
    place: Place,
    /// Whether it arrived behind a long backlog of its user's.
    came_from_far_back: bool,
    has_slept: bool,
    /// When it first joined the queue.
    arrival: Option<Duration>,
    /// What the last survey found that it could use, before yielding to anybody.
    turn: Option<Turn>,
    /// The holds of the last look, until the next sleep.
    seen: Option<Vec<Hold>>,
}

/// A request looks for the hold around it only once, so that it never drifts into one that it was not made in.
#[derive(PartialEq)]
enum ScopeSearch {
    Due,
    /// Until the first tick or attempt. Far back in a sweep, reading the pools would be most of an arrival's work.
    PutOff(SystemTime),
    Done,
}

pub enum Answer {
    Granted(Box<Grant>),
    Blocked { watch: Watch, sees_memory: bool },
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
            came_from_far_back: false,
            has_slept: false,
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
        line.came_from_far_back = is_far_back;
        let join_backlog =
            |line: &mut Self, survey: &Survey| Ok(is_far_back && line.join_backlog(node, survey));
        if is_far_back
            && line.seems_outside_all_holds()
            && line.survey(node, &[], inherited, join_backlog).unwrap_or(false)
        {
            line.scope_search = ScopeSearch::PutOff(SystemTime::now());
            return Ok(line);
        }
        let holds = pool::all_holds_with(Some(Shortcut::Glance), settings)?;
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
    fn seems_outside_all_holds(&self) -> bool {
        matches!(self.applicant.new.holder, Holder::Command { .. })
            && variables::get(self.applicant.inherited, HOLD).is_none()
            && mark::of_this_process().is_none()
    }

    fn search_scope(&mut self, holds: &[Hold]) {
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
    pub fn sleep(&mut self, watch: &Watch, deadline: Option<Instant>) -> bool {
        (self.seen, self.has_slept) = (None, true);
        let was_woken = watch.sleep(deadline);
        self.stamp();
        if !was_woken
            && self.scope_search != ScopeSearch::Done
            && let Ok(holds) = pool::all_holds(self.applicant.settings)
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
        let Applicant { settings, request, .. } = self.applicant;
        let needs_one_device = request.count == Count::Exactly(1)
            && request.memory.or(request.min_memory).is_none()
            && settings.max_gpus_per_user.is_none()
            && self.scope.is_none();
        // A waiter is woken by a holder's end, before anybody has reaped it, which a glance would miss.
        let shortcut = match self.has_slept {
            false => Some(Shortcut::Glance),
            // The rest of its sweep will fill whatever room there is, so it does not matter which it takes.
            true if self.came_from_far_back && self.place.has_followers && needs_one_device => {
                Some(Shortcut::Emptiest(node))
            }
            true => None,
        };
        self.attempt_with(node, shortcut)
    }

    fn attempt_with(&mut self, node: &Node, shortcut: Option<Shortcut>) -> Result<Answer, AcquireError> {
        let Applicant { settings, request, new, .. } = self.applicant;
        let (mut watch, mut sees_memory, mut is_unsure) = (Watch::default(), false, false);
        let stamp = self.place.stamper();
        let decide = |pool: &Dir, holds: &[Hold]| {
            let is_presumed = |it: &Hold| it.liveness == Liveness::Unknown && it.pool() == Pool::Users;
            is_unsure = shortcut.is_some() && holds.iter().any(is_presumed);
            if !(is_unsure && matches!(shortcut, Some(Shortcut::Emptiest(_)))) {
                self.search_scope(holds);
            } else if self.scope_search != ScopeSearch::Done && holds.iter().any(|it| it.pool() == Pool::Jobs)
            {
                // The search needs all the holds, and a request must not get out of a job for lack of it.
                return Ok(None);
            }
            if let Some(scope) = &mut self.scope {
                scope.leave_ended(|id| holds.iter().any(|hold| hold.record.id == id));
            }
            self.survey(node, holds, self.applicant.inherited, |line, survey| {
                sees_memory = survey.sees_unexplained_memory();
                line.decide(pool, node, survey, (!is_unsure).then_some(&mut watch))
            })
        };
        match (Attempt { settings, node, request, new, shortcut, each_second: &stamp })
            .run(&mut Vec::new(), decide)?
        {
            Outcome::Granted(grant) => Ok(Answer::Granted(grant)),
            Outcome::Declined(_) if is_unsure => self.attempt_with(node, None),
            Outcome::Declined(holds) => {
                self.seen = Some(holds);
                Ok(Answer::Blocked { watch, sees_memory })
            }
        }
    }

    /// Under the mutex: the record to lock. Failing that, and given a `watch`, it gets ready to wait.
    fn decide(
        &mut self,
        pool: &Dir,
        node: &Node,
        survey: &Survey,
        watch: Option<&mut Watch>,
    ) -> Result<Option<Record>, AcquireError> {
        if survey.request.is_for_nothing() {
            return survey.choose(|_| true);
        }
        let is_current = |turn: &Turn| turn.ticket.level.as_deref() == survey.new.level();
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
        // Passing depends on all the holds.
        outlook.could_pass &= watch.is_some();
        if !is_limited && let Some(record) = fairness::take_or_pass(survey, &turn, &outlook)? {
            return Ok(Some(record));
        }
        let Some(watch) = watch else { return Ok(None) };
        if self.may_wait() && !self.has_joined() {
            self.join(pool, node, survey)?;
            outlook = self.place.look(self.turn.as_ref().unwrap_or(&turn), true)?;
        }
        self.place.set_state(if is_limited { WaiterState::Limited } else { WaiterState::Waiting });
        *watch = outlook.watch;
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

    /// Those before it at the front, and a reason that tells only of the queue.
    fn standing(&self, turn: &Turn) -> Result<(Vec<Waiter>, WaitReason), AcquireError> {
        let (ahead, count) = self.place.ahead(turn)?;
        let last = self.place.predecessor().or(ahead.iter().rfind(|it| turn.competes_with(&it.ticket)));
        let reason = WaitReason {
            ahead: last.map(|last| (count, wait_reason::describe(last))),
            ..WaitReason::default()
        };
        Ok((ahead, reason))
    }

    /// Who holds the devices, who is ahead, and what the user could do about it.
    pub fn explain(&mut self, node: &Node) -> WaitReason {
        let Applicant { settings, inherited, .. } = *self.applicant;
        // So far back in its user's own sweep, who holds the devices is no news.
        if let (ScopeSearch::PutOff(_), Some(turn)) = (&self.scope_search, &self.turn)
            && let Ok((_, reason @ WaitReason { ahead: Some(_), .. })) = self.standing(turn)
        {
            return reason;
        }
        let holds = self.seen.take().unwrap_or_else(|| pool::all_holds(settings).unwrap_or_default());
        let describe = |line: &mut Self, survey: &Survey| {
            let turn = line.turn_of(node, survey);
            let (ahead, standing) = line.standing(&turn)?;
            let is_limited = fairness::is_limited(survey, &turn, &ahead);
            let hint = match settings.max_gpus_per_user.filter(|_| is_limited) {
                Some(most) => {
                    Some(format!("max_gpus_per_user is {most}, so one of your holds must end first"))
                }
                None => wait_reason::passing_hint(survey, &turn, &ahead, settings.pass_limit),
            };
            let reason = WaitReason {
                ahead: standing.ahead,
                hints: hint.into_iter().collect(),
                obstacles: [survey.obstacles(heir::describe), wait_reason::nesting_hint(survey)].concat(),
            };
            Ok((reason, survey.candidates.clone()))
        };
        let (mut reason, candidates) = match self.survey(node, &holds, inherited, describe) {
            Ok(described) => described,
            Err(error) => return WaitReason::trouble(error.to_string()),
        };
        if candidates.len() < node.devices.len() {
            let hint =
                |_: &mut Self, wider: &Survey| Ok(wait_reason::list_hint(wider, &candidates, inherited));
            reason.hints.splice(..0, self.survey(node, &holds, &Variables::new(), hint).ok().flatten());
        }
        reason
    }
}
