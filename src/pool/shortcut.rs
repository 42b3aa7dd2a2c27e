//! Ways for a request to read less of a pool. They err only towards holding, so they never cause a wrong
//! grant. A request that gets nothing that way reads the pool again in full.

use super::format::{RECORD, Stored, device_in, unescape};
use super::scan::is_confirmed;
use super::store::Store;
use crate::model::{node::Node, record::Holder};
use crate::sys::{self, dir::read_whole};
use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// More locks than this make a pool crowded.
const CROWD: usize = 16;
/// Locks that are not read do not count towards `PROTECTED_HOLDS`, so there must not be many.
const MOST_UNREAD: usize = 64;
const NOBODY: u32 = u32::MAX;
const USUAL_RECORD_SIZE: u64 = 1024;

#[derive(Clone, Copy)]
pub enum Shortcut<'a> {
    /// In a crowded pool, a command whose pid exists counts as held, even if it has ended and not been reaped.
    Glance,
    /// Only the locks of the device that has the fewest are read, and the rest count as full.
    Emptiest(&'a Node),
}

impl Shortcut<'_> {
    /// Gives for each of `names` the record that it may count as, with its file's owner. `None` has to be read.
    pub(super) fn plan<'a>(
        self,
        store: &'a Store,
        names: &'a HashSet<String>,
    ) -> impl Fn(&str) -> Option<(Stored, u32)> + use<'a> {
        let glances = matches!(self, Shortcut::Glance) && names.len() > CROWD;
        let only = match self {
            Shortcut::Emptiest(node) if names.len() <= MOST_UNREAD => emptiest(names, node),
            _ => None,
        };
        move |name| match only {
            Some(device) if device_in(name) != Some(device) => {
                Some((Stored::stand_in(name, &store.node, Holder::Unread), NOBODY))
            }
            _ => glances.then(|| glance(store, name))?,
        }
    }
}

/// `None` if all have as many, or if one is not on `node`: it may be a part of a card that is.
fn emptiest<'a>(names: &'a HashSet<String>, node: &Node) -> Option<&'a str> {
    let mut counts = BTreeMap::<_, usize>::new();
    names
        .iter()
        .filter_map(|name| device_in(name))
        .for_each(|device| *counts.entry(device).or_default() += 1);
    let are_known = counts.keys().all(|device| node.devices.iter().any(|it| it.uuid == unescape(device)));
    let (device, fewest) = counts.iter().min_by_key(|(_, count)| **count)?;
    (are_known && counts.values().any(|count| count > fewest)).then_some(device)
}

/// `None` unless this is the only lock of a command whose pid exists.
fn glance(store: &Store, name: &str) -> Option<(Stored, u32)> {
    let file = store.dir.open_inside(name, RECORD).ok()?;
    let is_usual = |it: &Metadata| it.is_file() && it.nlink() == 1 && it.len() <= USUAL_RECORD_SIZE;
    let metadata = file.metadata().ok().filter(|it| is_usual(it) && is_confirmed(it))?;
    let stored = Stored::parse(&read_whole(&file, &metadata).ok()?, name)?;
    let Holder::Command { process, .. } = &stored.holder else { return None };
    let is_here = stored.boot == sys::boot_id() && process.is_in_our_namespace();
    (is_here && sys::process::exists(process.pid)).then(|| (stored, metadata.uid()))
}
