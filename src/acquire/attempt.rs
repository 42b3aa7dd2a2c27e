//! One read-decide-write, and the second look at the other pool that makes it safe.

use super::survey::Survey;
use super::{AcquireError, Claim, Grant, Patience};
use crate::hook::journal;
use crate::host::Host;
use crate::model::node::Node;
use crate::model::variables;
use crate::pool::queue::{Place, Wish};
use crate::pool::{
    Exclusive, HeldDevice, Hold, Holder, Ledger, PoolError, Record, Scan, Side, Store, Unconfirmed, Watch,
};
use crate::sys;
use std::cell::Cell;
use std::time::Duration;

/// How long a root hook gives a user's clashing request to withdraw.
const GRACE: Duration = Duration::from_millis(100);

pub enum Outcome {
    Granted(Box<Grant>),
    /// The other pool took a device in the same instant.
    Clashed,
    Blocked(Watch),
}

enum Decision {
    /// It stands if the other pool still leaves room for it.
    Published(Box<Grant>, Unconfirmed),
    Settled(Outcome),
}

/// One claim, across its attempts.
pub struct Contender<'a> {
    pub host: &'a Host,
    pub claim: &'a Claim<'a>,
    pub node: Node,
    pub queued: Option<(Place, Wish)>,
    /// The holds that were last in the way, until the next sleep.
    pub seen: Option<Vec<Hold>>,
    pub has_given_up_on_users: Cell<bool>,
}

impl Contender<'_> {
    /// Joins a line that exists already. The mutex is kept only for making the ticket,
    /// so that a burst of arrivals does not hold up the head.
    pub fn line_up(&mut self) -> Result<(), AcquireError> {
        let store = self.host.pools.writable(self.claim.side)?;
        let Some(mut place) = Place::behind_others(&store.dir)? else { return Ok(()) };
        let holds = self.host.pools.holds()?;
        if holds.iter().any(|hold| self.claim.is_answered_by(hold)) {
            return Ok(());
        }
        let wish = Survey::new(self.host, &self.node, &holds, self.claim)?.wish();
        store.lock().and_then(|_mutex| place.join(&store.dir, &wish))?;
        place.look_ahead()?;
        (self.queued, self.seen) = (Some((place, wish)), Some(holds));
        Ok(())
    }

    pub fn attempt(&mut self) -> Result<Outcome, AcquireError> {
        let (host, side) = (self.host, self.claim.side);
        let store = host.pools.writable(side)?;
        // Outside the mutex, because a flooded users' pool is slow to read.
        let mut holds = self.other_holds()?;
        let pool = store.lock()?;
        let mut scan = pool.scan_and_sweep()?;
        holds.append(&mut scan.holds);
        let decision = self.decide(store, &pool, &scan, &holds);
        drop(pool);
        if side == Side::Jobs {
            crate::hook::note_ended(host, &scan.dead, journal::Ending::Reclaimed);
        }
        match decision? {
            Decision::Settled(outcome) => {
                self.seen = Some(holds);
                Ok(outcome)
            }
            // Dropping the grant withdraws it, and the next attempt sweeps up.
            Decision::Published(grant, _) if !self.stands(&grant.hold, &holds)? => Ok(Outcome::Clashed),
            Decision::Published(grant, unconfirmed) => {
                if matches!(grant.hold.record.holder, Holder::Shell { .. }) {
                    // The hold now outlives this process, which has yet to tell the shell.
                    sys::signals::refuse_interrupts();
                }
                unconfirmed.confirm(store)?;
                Ok(Outcome::Granted(grant))
            }
        }
    }

    fn decide(
        &mut self,
        store: &Store,
        pool: &Exclusive,
        scan: &Scan,
        holds: &[Hold],
    ) -> Result<Decision, AcquireError> {
        let claim = self.claim;
        if let Some(earlier) = holds.iter().find(|hold| claim.is_answered_by(hold)) {
            if earlier.is_confirmed {
                return Ok(Decision::Settled(Outcome::Granted(Box::new(Grant::again(earlier, claim)?))));
            }
            let mut watch = Watch::default();
            watch.add_hold(&self.host.pools, earlier);
            return Ok(Decision::Settled(Outcome::Blocked(watch)));
        }
        let survey = Survey::new(self.host, &self.node, holds, claim)?;
        let wish = survey.wish();
        let mut place = match self.queued.take() {
            Some((place, earlier)) if place.has_ticket() && earlier.scope == wish.scope => place,
            _ if claim.patience.queues() => Place::at_the_end(&store.dir)?,
            _ => Place::default(),
        };
        let turn = place.turn(&wish)?;
        let decision = if let Some(positions) = survey.choose(claim, &turn.open)? {
            let (record, variables) = self.fill_in(&survey, &positions);
            let (hold, lifeline, unconfirmed) = pool.publish(record, scan)?;
            let grant = Grant { hold, lifeline: Some(lifeline), variables, positions };
            Decision::Published(Box::new(grant), unconfirmed)
        } else {
            if matches!(claim.patience, Patience::InTurn(_)) && !place.has_ticket() {
                place.join(&store.dir, &wish)?;
            }
            let is_head = turn.is_enough_for(&wish);
            let mut watch: Watch = turn.blockers.into_iter().collect();
            if is_head {
                survey.watch(self.host, &mut watch);
            }
            Decision::Settled(Outcome::Blocked(watch))
        };
        self.queued = Some((place, wish));
        Ok(decision)
    }

    fn fill_in(&self, survey: &Survey, positions: &[usize]) -> (Record, variables::Variables) {
        let held = |&position: &usize| {
            let device = &self.node.devices[position];
            let is_accounted = self.claim.side == Side::Jobs;
            HeldDevice {
                uuid: device.uuid.clone(),
                index: device.index,
                card: device.mig_parent.clone(),
                file: device.file.clone().filter(|_| is_accounted),
                energy_mj: device.energy_mj.filter(|_| is_accounted),
            }
        };
        let mut record = survey.record.clone();
        record.devices = positions.iter().map(held).collect();
        // A record that renews a hold repeats what its holder was told.
        let variables = match record.variables.is_empty() {
            true => {
                record.since = sys::unix_time();
                variables::granting(&self.node, positions, &record.id, self.claim.style)
            }
            false => record.variables.clone(),
        };
        if !matches!(record.holder, Holder::Command { .. }) {
            record.variables = variables.clone();
        }
        (record, variables)
    }

    /// Each side publishes before it looks again, so of two that clash at least one sees the other.
    /// The user's side then withdraws. Root does only if the user's lock stays.
    fn stands(&self, hold: &Hold, earlier: &[Hold]) -> Result<bool, AcquireError> {
        let side = self.claim.side;
        let scope =
            hold.record.inside.last().map(|outer| outer.id.as_str()).filter(|_| hold.record.job().is_none());
        let fits =
            || -> Result<bool, AcquireError> {
                let others = self.other_holds()?;
                let all =
                    || earlier.iter().filter(|own| own.side == side).chain(&others).map(|hold| &hold.record);
                let scope_lives = scope.is_none_or(|scope| all().any(|record| record.id == scope));
                if others.is_empty() || !scope_lives {
                    return Ok(scope_lives);
                }
                let ledger = Ledger::new(all(), scope);
                Ok(hold.record.devices.iter().all(|device| {
                    ledger.room_for(&hold.record, &device.uuid, device.card.as_deref()).is_some()
                }))
            };
        if hold.record.devices.is_empty() || fits()? {
            return Ok(true);
        }
        if side == Side::Users {
            return Ok(false);
        }
        std::thread::sleep(GRACE);
        fits()
    }

    /// The holds of the pool that this claim does not write to.
    pub fn other_holds(&self) -> Result<Vec<Hold>, PoolError> {
        let pools = &self.host.pools;
        if self.claim.side == Side::Users {
            return Ok(pools.scan(Side::Jobs, None)?.holds);
        }
        if self.has_given_up_on_users.get() || self.claim.request.is_for_nothing() {
            return Ok(Vec::new());
        }
        match self.host.users_holds_that_delay_jobs() {
            Err(error) if error.may_be_a_users_doing() => {
                journal::warn(&self.host.settings, format_args!("ignoring the users' pool: {error}"));
                self.has_given_up_on_users.set(true);
                Ok(Vec::new())
            }
            holds => holds,
        }
    }
}
