//! Reads a pool, and sorts the live from the dead.

use super::error::PoolError;
use super::format::{ASKING, LIFELINE, RECORD, RECORD_LIMIT, Stored, device_in, unescape};
use super::hold::{Hold, Locks, Refusal, liveness};
use super::store::Store;
use super::summary::{GoesByName, Summary};
use crate::model::record::{HeldDevice, Holder, Record};
use crate::sys::dir::{self, Dir, FileError, optional, read_whole};
use crate::sys::process::{Liveness, ProcessId, pid_namespace};
use crate::sys::{self, lifeline::Lifeline, stopwatch::Stopwatch};
use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

/// Anybody can flood the users' pool. Past this much processor time, the rest of one user's locks are
/// not read, and count as holding the devices that they are named for.
const TIME_FOR_EACH_USER: Duration = Duration::from_secs(1);
const TIME_FOR_ALL: Duration = Duration::from_secs(10);
/// So few locks are read as quickly as a request can find out which ones it may leave unread.
const FEW_LOCKS: usize = 8;

/// What a pool had at one time.
#[derive(Default)]
pub struct Scan {
    /// Those that count as held.
    pub holds: Vec<Hold>,
    pub dead: Vec<Hold>,
    pub refusals: Vec<Refusal>,
    /// Entries that hold nothing: locks that were never finished or are spent, and other people's files.
    pub(super) leftovers: Vec<String>,
    /// Every entry that is named like a lock.
    pub(super) names: HashSet<String>,
    pub(super) asking: Vec<String>,
}

/// What one record turned out to be.
enum Content {
    Hold(Hold),
    Refusal(Refusal),
    Leftover,
    /// It may be a live lock of another machine that mounts the same folder, so it is left alone.
    Foreign,
}

pub(super) fn read(store: &Store, by_name: Option<GoesByName>) -> Result<Scan, PoolError> {
    let (stopwatch, mut scan) = (Stopwatch::start(), Scan::default());
    store.dir.each_entry(|name| {
        scan.names.extend(name.filter(|name| device_in(name).is_some()).map(String::from));
        scan.asking.extend(name.filter(|name| name.ends_with(ASKING)).map(String::from));
        stopwatch.spent() <= TIME_FOR_ALL
    })?;
    let mut by_inode: HashMap<u64, Content> = HashMap::new();
    let by_name = by_name.filter(|_| scan.names.len() > FEW_LOCKS);
    scan.holds.reserve(scan.names.len());
    let mut spent_on: HashMap<u32, Duration> = HashMap::new();
    for name in scan.names.iter().take_while(|_| stopwatch.spent() <= TIME_FOR_ALL) {
        if let Some(goes_by_name) = by_name
            && let Some(summary) = Summary::in_name(name).filter(|it| goes_by_name(it.pid))
        {
            scan.holds.push(summarised(store, name, summary));
            continue;
        }
        let Some((lock, file, metadata)) = open_lock(&store.dir, name)? else {
            scan.leftovers.push(name.clone());
            continue;
        };
        let spent = spent_on.entry(metadata.uid()).or_default();
        if *spent > TIME_FOR_EACH_USER && !by_inode.contains_key(&metadata.ino()) {
            let record = Stored::stand_in(name, &store.node, Holder::Unread).into_record();
            let locks = Locks { names: vec![name.clone()], ..store.locks(metadata.uid()) };
            scan.holds.push(Hold::confirmed(record, Liveness::Unknown, locks));
            continue;
        }
        let content = match by_inode.entry(metadata.ino()) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                let before = stopwatch.spent();
                let bytes = read_whole(&file, &metadata).map_err(lock.error("read", RECORD))?;
                let content = Stored::parse(&bytes, name)
                    .map(|it| judge(it, &store.node, &lock, &metadata, store.locks(metadata.uid())));
                *spent += stopwatch.spent() - before;
                new.insert(content.unwrap_or(Content::Leftover))
            }
        };
        match content {
            Content::Hold(hold) => add_lock(hold, name),
            Content::Refusal(refusal) => refusal.locks.names.push(name.clone()),
            Content::Leftover => scan.leftovers.push(name.clone()),
            Content::Foreign => {}
        }
    }
    if stopwatch.spent() > TIME_FOR_ALL {
        return Err(PoolError::Flooded(store.dir.path().to_owned()));
    }
    for content in by_inode.into_values() {
        match content {
            Content::Hold(hold) if hold.liveness == Liveness::Dead => scan.dead.push(hold),
            Content::Hold(hold) => scan.holds.push(hold),
            Content::Refusal(refusal) => scan.refusals.push(refusal),
            Content::Leftover | Content::Foreign => {}
        }
    }
    // A nested hold is booked to the one around it by its id, which a name does not tell.
    let holds = || scan.holds.iter();
    if holds().any(|it| !it.record.inside.is_empty()) && holds().any(Hold::is_known_by_name) {
        return read(store, None);
    }
    Ok(scan)
}

/// As much of a hold as the name of one of its locks tells.
fn summarised(store: &Store, name: &str, Summary { pid, share }: Summary) -> Hold {
    let process = ProcessId { pid, started: 0, namespace: pid_namespace() };
    let uuid = unescape(device_in(name).unwrap_or_default()).into_owned();
    let record = Record {
        node: String::new(),
        id: name.to_owned(),
        since: 0,
        holder: Holder::Command { process, program: String::new(), ends_with_process: false },
        devices: vec![HeldDevice { uuid, ..HeldDevice::default() }],
        share,
        inside: Vec::new(),
        variables: Vec::new(),
        name: None,
        max_time: None,
        passed: None,
    };
    let locks = Locks { names: vec![name.to_owned()], writer: None, ..store.locks(0) };
    Hold::confirmed(record, Liveness::Unknown, locks)
}

fn add_lock(hold: &mut Hold, name: &str) {
    // Only its locks' names say which devices a record from a later release has.
    if matches!(hold.record.holder, Holder::Newer) && !hold.locks.names.is_empty() {
        hold.record.devices.extend(Stored::stand_in(name, "", Holder::Newer).into_record().devices);
    }
    hold.locks.names.push(name.to_owned());
}

/// `None` for what is no lock. Any other failure is an error: an unread lock may be a live one.
fn open_lock(pool: &Dir, name: &str) -> dir::Result<Option<(Dir, File, Metadata)>> {
    use nix::libc::{EACCES, EISDIR, ELOOP, ENODEV, ENOENT, ENOTDIR, ENXIO, EWOULDBLOCK};
    let open = || {
        let lock = pool.open_dir(name)?;
        let (file, metadata) = lock.open_regular(RECORD, RECORD_LIMIT)?;
        Ok((lock, file, metadata))
    };
    open().map(Some).or_else(|error: FileError| match error.source.raw_os_error() {
        None | Some(ENOENT | ENOTDIR | EISDIR | ELOOP | ENXIO | ENODEV | EWOULDBLOCK) => Ok(None),
        Some(EACCES) if !pool.is_open_to_all(name, RECORD) => Ok(None),
        Some(_) => Err(error),
    })
}

fn judge(mut stored: Stored, our_node: &str, lock: &Dir, file: &Metadata, locks: Locks) -> Content {
    let lifeline_is_held = || Lifeline::is_held_at(lock, LIFELINE);
    let is_confirmed = is_confirmed(file) || matches!(stored.holder, Holder::Newer);
    // A container can have a boot id of its own, or none, so another id proves nothing.
    let has_our_boot_id = stored.boot == sys::boot_id() && !stored.boot.is_empty();
    let is_of_this_boot = has_our_boot_id
        || file.modified().map_or(true, |written| written >= sys::boot_time())
        || lifeline_is_held();
    let is_withdrawn = !is_confirmed && is_withdrawn(lock);
    let liveness = match is_of_this_boot && !is_withdrawn {
        true => liveness(&stored.holder, locks.pool, lifeline_is_held),
        false => Liveness::Dead,
    };
    match (stored.refusal.take(), &stored.holder) {
        _ if liveness == Liveness::Dead && !has_our_boot_id && stored.node != our_node => Content::Foreign,
        _ if is_withdrawn => Content::Leftover,
        (Some(_), _) if liveness == Liveness::Dead => Content::Leftover,
        (Some(reason), Holder::Job(job)) => {
            Content::Refusal(Refusal { job: *job.clone(), node: stored.node, reason, locks })
        }
        _ => Content::Hold(Hold {
            record: stored.into_record(),
            liveness,
            is_confirmed,
            is_of_this_boot,
            is_carried_on: false,
            locks,
        }),
    }
}

fn is_confirmed(record: &Metadata) -> bool {
    record.mode() & 0o200 != 0
}

/// Looks at the record last: its writer may have just confirmed it and left.
fn is_withdrawn(lock: &Dir) -> bool {
    !Lifeline::is_held_at(lock, LIFELINE)
        && optional(lock.open_regular(RECORD, RECORD_LIMIT))
            .is_ok_and(|it| it.is_none_or(|(_, file)| !is_confirmed(&file)))
}
