//! The slot in the name of a command's lock says who holds how much, so a request need not open that lock.
//!
//! Going by names errs only towards holding: a lock is read unless its holder is seen to be there.

use crate::model::record::{Holder, Record};
use crate::model::share::Share;
use crate::sys::{self, process::Pid, process::pid_namespace};
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

/// Ordinary slots count up from 0, so they never have this bit.
const IS_SUMMARY: u32 = 1 << 31;
/// Every pid fits in these. The N of the share 1/N has the nine bits above.
const PID_BITS: u32 = 22;
const PID_MASK: u32 = (1 << PID_BITS) - 1;

/// Scrambles the pid. In another PID namespace or boot it comes out as one that almost surely nobody has.
static SALT: LazyLock<u32> = LazyLock::new(|| {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(sys::boot_id().as_bytes());
    pid_namespace().hash(&mut hasher);
    hasher.finish() as u32 & PID_MASK
});

/// Tells whether the command with a pid may count as a holder without a look at its record.
pub type GoesByName<'a> = &'a dyn Fn(Pid) -> bool;

pub struct Summary {
    pub pid: Pid,
    pub share: Share,
}

impl Summary {
    /// The slot for the locks of a command that has 1/N of whole cards, and is inside no other hold.
    pub fn slot_of(record: &Record) -> Option<u32> {
        let Holder::Command { process, .. } = record.holder else { return None };
        let (pid, parts) = (process.pid as u32, record.share.per_device());
        let is_plain = record.inside.is_empty()
            && record.devices.iter().all(|device| device.card.is_none())
            && Share::new(1, parts).is_ok_and(|it| it == record.share);
        (is_plain && pid <= PID_MASK && parts < IS_SUMMARY >> PID_BITS)
            .then(|| IS_SUMMARY | parts << PID_BITS | (pid ^ *SALT))
    }

    pub fn in_name(lock_name: &str) -> Option<Summary> {
        let bits = lock_name.rsplit('.').next()?.parse::<u32>().ok()?.checked_sub(IS_SUMMARY)?;
        Some(Summary {
            pid: ((bits & PID_MASK) ^ *SALT) as Pid,
            share: Share::new(1, bits >> PID_BITS).ok()?,
        })
    }
}
