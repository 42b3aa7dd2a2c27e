//! One request's standing in the queue, across its attempts.

use super::attempt::{Attempt, Outcome};
use super::conditions::Conditions;
use super::in_turn::Applicant;
use super::survey::Survey;
use super::{AcquireError, Grant, NewHold};
use crate::device::drain::Drained;
use crate::model::record::{Holder, Record};
use crate::model::scope::{self, Scope};
use crate::model::state::OutsideUse;
use crate::model::turn::{DeviceList, Ticket, Turn, WaiterState};
use crate::model::{node::Node, request::Request, share::Share};
use crate::pool::queue::{self, Place};
use crate::pool::{self, Side, heir, hold::Hold, store::Writable, watch::Watch};
use crate::sys::{self, dir::Dir, process::Pid, users};
use std::time::{Duration, Instant};

pub struct InLine<'a> {
    applicant: &'a Applicant<'a>,
    /// The outer `None` stands until the first look at the pools. There is only that one search, so
    /// that a request never drifts into a hold that it was not made in.
    scope: Option<Option<Scope>>,
    place: Place,
    /// From the moment that it first joins the queue.
    ticket: Option<Ticket>,
    is_stalled: bool,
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
    /// Joins a line that exists already. The mutex is kept only for making the ticket,
    /// so that a burst of arrivals does not hold up the head.
    pub fn arrive(applicant: &'a Applicant, node: &Node) -> Result<InLine<'a>, AcquireError> {
        let mut line = InLine {
            applicant,
            scope: None,
            place: Place::default(),
            ticket: None,
            is_stalled: false,
            turn: None,
            seen: None,
        };
        let Applicant { settings, request, new, .. } = applicant;
        if !line.may_wait() || request.is_for_nothing() {
            return Ok(line);
        }
        let store = Writable::open(Side::Users, settings)?;
        if queue::is_empty(&store.0.dir)? {
            return Ok(line);
        }
        let holds = pool::all_holds(settings)?;
        if !holds.iter().any(|hold| new.is_answered_by(hold, settings)) {
            line.survey(node, &holds, |line, survey| {
                let _mutex = store.mutex(&|| {})?;
                line.join(&store.0.dir, node, survey)
            })?;
            line.place.look_ahead()?;
            line.seen = Some(holds);
        }
        Ok(line)
    }

    fn may_wait(&self) -> bool {
        self.applicant.patience != Some(Duration::ZERO)
    }

    pub fn has_joined(&self) -> bool {
        self.ticket.is_some()
    }

    pub fn stamp(&self) {
        self.place.stamper()();
    }

    pub fn set_stalled(&mut self, is_stalled: bool) {
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            self.place.set_stalled(is_stalled);
        }
    }

    /// True if an event ended the sleep.
    pub fn sleep(&mut self, watch: &Watch, deadline: Option<Instant>) -> bool {
        self.seen = None;
        let was_woken = watch.sleep(deadline);
        self.stamp();
        was_woken
    }

    /// While earlier waiters leave too little, there is no need to look at the pools at all.
    pub fn tickets_in_the_way(&mut self) -> Result<Option<Watch>, AcquireError> {
        let Some(mut turn) = self.turn.clone().filter(|_| self.place.has_ticket()) else { return Ok(None) };
        let blockers = self.place.yield_ahead(&mut turn)?;
        if turn.has_come() {
            return Ok(None);
        }
        // It yields to a stalled waiter only if it needs at least as much, and then it is stalled too.
        self.set_stalled(blockers.iter().any(|waiter| waiter.state == WaiterState::Stalled));
        Ok(Some(blockers.into_iter().map(|waiter| waiter.lifeline).collect()))
    }

    pub fn attempt(&mut self, node: &Node) -> Result<Answer, AcquireError> {
        let Applicant { settings, request, new, .. } = self.applicant;
        let (mut watch, mut sees_memory) = (Watch::default(), false);
        let stamp = self.place.stamper();
        let decide = |pool: &Dir, holds: &[Hold]| {
            if let Some(Some(scope)) = &mut self.scope {
                scope.leave_ended(|id| holds.iter().any(|hold| hold.record.id == id));
            }
            self.survey(node, holds, |line, survey| {
                sees_memory = survey.sees_unexplained_memory();
                line.decide(pool, node, survey, &mut watch)
            })
        };
        match (Attempt { settings, node, request, new, each_second: &stamp }).run(&mut Vec::new(), decide)? {
            Outcome::Granted(grant) => Ok(Answer::Granted(grant)),
            Outcome::Declined(holds) => {
                self.seen = Some(holds);
                self.set_stalled(false);
                Ok(Answer::Blocked { watch, sees_memory })
            }
        }
    }

    /// Under the mutex: the record to lock, or else a ticket and in `watch` what to wait for.
    fn decide(
        &mut self,
        pool: &Dir,
        node: &Node,
        survey: &Survey,
        watch: &mut Watch,
    ) -> Result<Option<Record>, AcquireError> {
        let is_current = |ticket: &Ticket| ticket.level.as_deref() == survey.new.level();
        match &self.ticket {
            None => self.place = Place::at_the_end(pool)?,
            Some(ticket) if is_current(ticket) && self.place.has_ticket() => {}
            // The hold around it has ended, or the pool was replaced.
            Some(_) => self.join(pool, node, survey).and_then(|()| Ok(self.place.look_ahead()?))?,
        }
        let mut turn = self.turn.insert(turn_of(node, survey)).clone();
        let blockers = self.place.yield_ahead(&mut turn)?;
        if let Some(record) = survey.choose(|position| turn.is_open(position))? {
            return Ok(Some(record));
        }
        if self.may_wait() && !self.has_joined() {
            self.join(pool, node, survey)?;
            self.place.look_ahead()?;
        }
        *watch = blockers.into_iter().map(|waiter| waiter.lifeline).collect();
        // Only the head of the line watches the holders.
        if turn.has_come() {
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
        let ticket = Ticket {
            arrival: self.ticket.as_ref().map_or_else(sys::uptime, |earlier| earlier.arrival),
            level: survey.new.level().map(String::from),
            devices: DeviceList::new(node, &survey.candidates),
            pid: std::process::id() as Pid,
            count: survey.choice.count,
            share: survey.request.share,
            name: survey.request.name.clone(),
            max_time: survey.request.max_time,
            memory: survey.request.memory,
            program: match &survey.new.holder {
                Holder::Command { program, .. } | Holder::Shell { program, .. } => program.clone(),
                other => other.to_string(),
            },
        };
        self.place = Place::default();
        self.place = Place::join(pool, &ticket)?;
        (self.ticket, self.turn, self.is_stalled) = (Some(ticket), Some(turn_of(node, survey)), false);
        Ok(())
    }

    /// Calls `then` with a survey of the request as it stands inside its scope.
    fn survey<T>(
        &mut self,
        node: &Node,
        holds: &[Hold],
        then: impl FnOnce(&mut Self, &Survey) -> Result<T, AcquireError>,
    ) -> Result<T, AcquireError> {
        let Applicant { settings, request, new, inherited, find_enclosing, .. } = self.applicant;
        let scope = self
            .scope
            .get_or_insert_with(|| find_enclosing(holds).map(|it| Scope::inside(&it.record)))
            .as_ref();
        let limits = scope::limits(node, scope, inherited, request.first);
        let new = NewHold { inside: scope.map(|it| it.lineage.clone()).unwrap_or_default(), ..new.clone() };
        let request = Request {
            share: scope.map_or(request.share, |it| it.scaled(request.share)),
            ..(*request).clone()
        };
        let drained = Drained::unless_needless(settings, &request)?;
        let conditions = Conditions { settings, node, holds, drained: &drained };
        then(self, &Survey::new(&conditions, &request, &new, limits)?)
    }

    /// Who holds the devices, and who is ahead.
    pub fn explain(&mut self, node: &Node) -> String {
        let holds = self.seen.take().unwrap_or_else(|| {
            let _ = self.place.look_ahead();
            pool::all_holds(self.applicant.settings).unwrap_or_default()
        });
        let obstacles = |_: &mut Self, survey: &Survey| {
            Ok([survey.obstacles(heir::describe), nesting_hint(survey)].concat())
        };
        let mut phrases =
            self.survey(node, &holds, obstacles).unwrap_or_else(|error| vec![error.to_string()]);
        if let Some((count, nearest)) = self.turn.as_ref().and_then(|turn| self.place.competitors(turn)) {
            let last = if count > 1 { "the last is " } else { "" };
            let Ticket { program, pid, .. } = nearest.ticket;
            phrases
                .push(format!("{count} ahead: {last}{}'s {program} (pid {pid})", users::name(nearest.uid)));
        }
        phrases.join("; ")
    }
}

fn turn_of(node: &Node, survey: &Survey) -> Turn {
    Turn::new(node, &survey.candidates, survey.choice.count, survey.new.level())
}

/// From a sandbox that a server started, a request cannot tell that it was meant to divide its user's hold.
fn nesting_hint(survey: &Survey) -> Vec<String> {
    let may_be_around = |hold: &&Hold| {
        let is_out_of_sight = hold.record.holder.process().is_none_or(|it| !it.is_in_our_namespace());
        hold.owner() == sys::uid()
            && hold.record.share == Share::WHOLE
            && hold.record.inside.is_empty()
            && is_out_of_sight
    };
    let hint = |hold: &Hold| format!("to divide your own hold, pass GPULOCK_HOLD={} in", hold.record.id);
    survey.holds_in_the_way().into_iter().find(may_be_around).map(hint).into_iter().collect()
}
