//! Adds up what holds take of each device. Pure.

use super::record::Record;
use crate::model::share::{Load, Share};
use std::collections::{BTreeMap, BTreeSet};

/// The load on each device, as seen from the top level or from inside one hold.
pub struct Ledger<'a> {
    /// By device, then by the hold at this level that the share is booked to.
    shares: BTreeMap<(&'a str, &'a str), Share>,
    /// Cards of which a MIG instance is held.
    divided_cards: BTreeSet<&'a str>,
    scope: Option<&'a str>,
}

impl<'a> Ledger<'a> {
    pub fn new(records: impl Iterator<Item = &'a Record>, scope: Option<&'a str>) -> Ledger<'a> {
        let (mut shares, mut divided_cards) = (BTreeMap::new(), BTreeSet::new());
        for record in records {
            let Some((id, share)) = booking(record, scope) else { continue };
            for device in &record.devices {
                divided_cards.extend(device.card.as_deref());
                let booked = shares.entry((device.uuid.as_str(), id)).or_insert(share);
                // A user's record that borrows a job's id must not shrink the job's share.
                if share.as_f64() > booked.as_f64() {
                    *booked = share;
                }
            }
        }
        Ledger { shares, divided_cards, scope }
    }

    /// `card` is what the device is a MIG instance of.
    pub fn load(&self, uuid: &str, card: Option<&str>) -> Load {
        self.load_except(uuid, card, None)
    }

    /// The load that others put on a device, if it leaves room for `record`.
    pub fn room_for(&self, record: &Record, uuid: &str, card: Option<&str>) -> Option<Load> {
        let (id, share) = booking(record, self.scope)?;
        Some(self.load_except(uuid, card, Some(id))).filter(|load| load.has_room_for(share))
    }

    /// Whether `record` is counted at this level.
    pub fn counts(&self, record: &Record) -> bool {
        booking(record, self.scope).is_some()
    }

    fn on(&self, uuid: &'a str) -> impl Iterator<Item = (&(&'a str, &'a str), &Share)> {
        self.shares.range((uuid, "")..).take_while(move |((device, _), _)| *device == uuid)
    }

    fn load_except(&self, uuid: &str, card: Option<&str>, except: Option<&str>) -> Load {
        // MIG mode can be switched under a holder that is not using its GPU yet.
        if self.divided_cards.contains(uuid) || card.is_some_and(|card| self.on(card).next().is_some()) {
            return Load::IDLE.plus(Share::WHOLE);
        }
        let others = self.on(uuid).filter(|((_, id), _)| Some(*id) != except);
        others.fold(Load::IDLE, |load, (_, share)| load.plus(*share))
    }
}

/// A nested hold is booked to its ancestor at the level of `scope`. So it keeps that
/// ancestor's share reserved, whether or not the ancestor's own record is still there.
fn booking<'a>(record: &'a Record, scope: Option<&str>) -> Option<(&'a str, Share)> {
    let outer = record.inside.iter().map(|outer| (outer.id.as_str(), outer.share));
    let mut lineage = outer.chain([(record.id.as_str(), record.share)]);
    if let Some(scope) = scope {
        lineage.find(|(id, _)| *id == scope)?;
    }
    lineage.next()
}
