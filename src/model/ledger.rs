//! Adds up what holds take of each device.

use super::record::{Enclosing, Record};
use super::share::{Load, Share};
use std::collections::{BTreeMap, BTreeSet};

/// The load on each device, as seen from the top level or from inside one hold.
pub struct Ledger<'a> {
    /// By device, then by the hold at this level that the share is booked to.
    shares: BTreeMap<(&'a str, &'a str), Share>,
    /// Cards of which a MIG instance is held.
    divided_cards: BTreeSet<&'a str>,
    level: Option<&'a str>,
}

impl<'a> Ledger<'a> {
    /// `level` is the id of the hold whose parts are added up.
    pub fn new(records: impl Iterator<Item = &'a Record>, level: Option<&'a str>) -> Ledger<'a> {
        let mut ledger = Ledger { shares: BTreeMap::new(), divided_cards: BTreeSet::new(), level };
        for record in records {
            let Some((id, share)) = ledger.account_of(record) else { continue };
            for device in &record.devices {
                ledger.divided_cards.extend(device.card.as_deref());
                let booked = ledger.shares.entry((device.uuid.as_str(), id)).or_insert(share);
                // A user's record that borrows a job's id must not shrink the job's share.
                if share.as_f64() > booked.as_f64() {
                    *booked = share;
                }
            }
        }
        ledger
    }

    /// The id and the share under which a hold is counted at this level, if it is counted.
    ///
    /// A nested hold is counted as its ancestor at this level. So it keeps that ancestor's share
    /// reserved, whether or not the ancestor's own record is still there.
    pub fn account<'b>(
        &self,
        inside: &'b [Enclosing],
        id: &'b str,
        share: Share,
    ) -> Option<(&'b str, Share)> {
        let mut lineage = inside.iter().map(|outer| (outer.id.as_str(), outer.share)).chain([(id, share)]);
        if let Some(level) = self.level {
            lineage.find(|(id, _)| *id == level)?;
        }
        lineage.next()
    }

    pub fn account_of<'b>(&self, record: &'b Record) -> Option<(&'b str, Share)> {
        self.account(&record.inside, &record.id, record.share)
    }

    /// The load on a device, less that of the account `except`. `card` is what it is a MIG instance of.
    pub fn load(&self, uuid: &str, card: Option<&str>, except: Option<&str>) -> Load {
        // MIG mode can be switched under a holder that is not using its GPU yet.
        if self.divided_cards.contains(uuid) || card.is_some_and(|card| self.on(card).next().is_some()) {
            return Load::IDLE.plus(Share::WHOLE);
        }
        let others = self.on(uuid).filter(|((_, id), _)| Some(*id) != except);
        others.fold(Load::IDLE, |load, (_, share)| load.plus(*share))
    }

    /// How many whole devices all the shares come to.
    pub fn total(&self) -> f64 {
        self.shares.values().map(|share| share.as_f64()).sum()
    }

    fn on(&self, uuid: &'a str) -> impl Iterator<Item = (&(&'a str, &'a str), &Share)> {
        self.shares.range((uuid, "")..).take_while(move |((device, _), _)| *device == uuid)
    }
}
