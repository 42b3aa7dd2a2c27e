//! One read-decide-write, and the second look at the other pool that makes it safe.

use super::{AcquireError, Grant, NewHold};
use crate::model::ledger::Ledger;
use crate::model::node::Node;
use crate::model::record::{HeldDevice, Holder, Record};
use crate::model::request::Request;
use crate::model::state::has_room;
use crate::pool::{Side, hold::Hold, store::Writable, summary::GoesByName};
use crate::settings::Settings;
use crate::sys::{dir::Dir, signals};
use std::time::Duration;

/// How long a root hook gives a user's clashing request to withdraw.
const GRACE: Duration = Duration::from_millis(100);
/// After a clash the next attempt sees the other side's lock, so even a request that does not wait gets more.
const MOST_CLASHES: usize = 10;

pub enum Outcome {
    Granted(Box<Grant>),
    /// With the holds that were seen.
    Declined(Vec<Hold>),
}

pub struct Attempt<'a> {
    pub settings: &'a Settings,
    pub node: &'a Node,
    pub request: &'a Request,
    pub new: &'a NewHold,
    /// Without this, every lock is read.
    pub by_name: Option<GoesByName<'a>>,
    /// Called while this waits for the mutex.
    pub each_second: &'a dyn Fn(),
}

impl Attempt<'_> {
    /// Under the mutex, shows `decide` the pool's folder and all holds, and locks the record that it returns.
    /// Holds that are found dead on the way are removed, and added to `ended`.
    pub fn run(
        &self,
        ended: &mut Vec<Hold>,
        mut decide: impl FnMut(&Dir, &[Hold]) -> Result<Option<Record>, AcquireError>,
    ) -> Result<Outcome, AcquireError> {
        for _ in 0..=MOST_CLASHES {
            let store = Writable::open(self.new.side, self.settings)?;
            // Outside the mutex, because a flooded users' pool is slow to read.
            let others = self.other_holds()?;
            let mut pool = store.lock_with(self.by_name, self.each_second)?;
            ended.append(&mut pool.scan.dead);
            let mut holds = std::mem::take(&mut pool.scan.holds);
            holds.splice(..0, others);
            if let Some(earlier) = holds.iter().find(|hold| self.new.is_answered_by(hold, self.settings)) {
                let grant =
                    earlier.is_confirmed.then(|| Box::new(Grant { hold: earlier.clone(), lifeline: None }));
                return Ok(grant.map_or(Outcome::Declined(holds), Outcome::Granted));
            }
            let Some(record) = decide(&store.0.dir, &holds)? else { return Ok(Outcome::Declined(holds)) };
            let unconfirmed = pool.publish(&record, &holds)?;
            drop(pool);
            if self.stands(&record, &holds)? {
                if matches!(record.holder, Holder::Shell { .. }) {
                    // The hold now outlives this process, which has yet to tell the shell.
                    signals::refuse_interrupts();
                }
                let (hold, lifeline) = unconfirmed.confirm(record)?;
                return Ok(Outcome::Granted(Box::new(Grant { hold, lifeline: Some(lifeline) })));
            }
            // Dropping `unconfirmed` withdraws the locks, and the next round sweeps them up.
        }
        Ok(Outcome::Declined(Vec::new()))
    }

    fn other_holds(&self) -> Result<Vec<Hold>, AcquireError> {
        // Nothing that users do to their pool may touch a job without GPUs.
        let is_unconcerned = self.request.is_for_nothing() && self.new.side != Side::Users;
        Ok(if is_unconcerned { Vec::new() } else { self.new.side.other_holds(self.settings)? })
    }

    /// Each side publishes before it looks again, so of two that clash at least one sees the other.
    /// The user's side then withdraws. Root does only if the user's lock stays.
    fn stands(&self, record: &Record, earlier: &[Hold]) -> Result<bool, AcquireError> {
        if record.devices.is_empty() || self.still_fits(record, earlier)? {
            return Ok(true);
        }
        if self.new.side == Side::Users {
            return Ok(false);
        }
        std::thread::sleep(GRACE);
        self.still_fits(record, earlier)
    }

    fn still_fits(&self, record: &Record, earlier: &[Hold]) -> Result<bool, AcquireError> {
        let others = self.other_holds()?;
        let own_pool = earlier.iter().filter(|hold| hold.pool() == self.new.side.pool());
        let records = own_pool.chain(&others).map(|hold| &hold.record);
        let level = record.holder.level(&record.inside);
        let outer_hold_lives = level.is_none_or(|id| records.clone().any(|it| it.id == id));
        if others.is_empty() || !outer_hold_lives {
            return Ok(outer_hold_lives);
        }
        let ledger = Ledger::new(records, level);
        let Some((account, share)) = ledger.account_of(record) else { return Ok(false) };
        let fits = |held: &HeldDevice| {
            let load = ledger.load(&held.uuid, held.card.as_deref(), Some(account));
            self.node.devices.iter().any(|it| it.uuid == held.uuid && has_room(it, load, share))
        };
        Ok(record.devices.iter().all(fits))
    }
}
