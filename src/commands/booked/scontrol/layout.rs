//! Finds a job's record in saved plain text, where owners' text is printed as it is.
//!
//! A record is the same words with or without `-o`:
//!
//! ```text
//! JobId=7 JobName=NAME  UserId=.. MCS_label=LABEL  Priority=..  JobState=.. MinCPUsNode=..  TAIL
//!                                                               `-------- the body -------'
//! ```
//!
//! NAME, LABEL and TAIL (paths, comments) are the owner's, and can imitate anything. All that decides
//! a grant is in the body, so the true body is always among those found here. Each body that NAME and
//! LABEL are long enough to reach may be it.

use crate::scheduler::answer::offset;
use crate::scheduler::slurm::report::ScontrolError;
use crate::scheduler::slurm::report::plain::{self, RecordText, fields};

/// slurmctld refuses a longer name or label.
const LONGEST_TEXT: usize = 1024;
/// More than a name and a label have room for.
const MOST_BODIES: usize = 256;

struct OwnerLine {
    uid: Option<u32>,
    at: usize,
    label_at: usize,
}

struct PossibleBody<'a> {
    /// Where the label before this body ends.
    priority_at: usize,
    text: &'a str,
    /// Whether it reaches `MinCPUsNode`, and the tail has begun.
    is_whole: bool,
}

/// Each way in which the job's record can be read.
pub fn readings<'a>(records: &'a str, job: u64) -> Result<Vec<RecordText<'a>>, ScontrolError> {
    let (part, record) = plain::after_heading(records, job)?;
    let (owners, mut bodies) = scan(record);
    let owners = &owners[..owners.partition_point(|owner| fits(&record[..owner.at]))];
    let owners_of = |body: &PossibleBody| {
        let before = &owners[..owners.partition_point(|owner| owner.label_at <= body.priority_at)];
        &before[before.partition_point(|owner| !fits(&record[owner.label_at..body.priority_at]))..]
    };

    let reach = owners.last().map_or(0, |owner| owner.label_at);
    bodies.truncate(bodies.partition_point(|body| record.get(reach..body.priority_at).is_none_or(fits)));
    bodies.truncate(MOST_BODIES);
    bodies.retain(|body| !owners_of(body).is_empty());
    if bodies.iter().any(|body| plain::has_unchecked_text(body.text)) && plain::has_more_bodies(records, 1) {
        return Err(ScontrolError::Ambiguous);
    }

    let reading = |body: &PossibleBody<'a>| {
        let owners = owners_of(body);
        let name = &record[..owners.last().map_or(0, |owner| owner.at)];
        let uid = owners.last().and_then(|owner| owner.uid);
        let owner_uid = uid.filter(|&uid| owners.iter().all(|owner| owner.uid == Some(uid)));
        RecordText { part, name, owner_uid, body: body.text }
    };
    Ok(bodies.iter().filter(|body| body.is_whole).map(reading).collect())
}

fn scan(record: &str) -> (Vec<OwnerLine>, Vec<PossibleBody<'_>>) {
    let (mut owners, mut bodies) = (Vec::new(), Vec::new());
    let (mut user, mut open, mut priority_at) = (None, None, 0);
    let tail_at = record.rfind("WorkDir=").unwrap_or(0);
    for (key, value) in fields(record) {
        let at = offset(record, key);
        if let ("JobState" | "MinCPUsNode", Some((start, priority_at))) = (key, open) {
            let is_whole = key == "MinCPUsNode" && at < tail_at;
            bodies.push(PossibleBody { priority_at, text: &record[start..at], is_whole });
            open = None;
        }
        match key {
            "UserId" => user = Some((plain::uid(value), at)),
            "MCS_label" => {
                owners.extend(user.take().map(|(uid, at)| OwnerLine {
                    uid,
                    at,
                    label_at: offset(record, value),
                }));
            }
            "Priority" => priority_at = at,
            "JobState" => open = Some((at, priority_at)),
            _ => {}
        }
    }
    (owners, bodies)
}

/// Whether `text` could be one name or label. Pasting adds blanks and decoding adds bytes,
/// so this counts characters, and each run of blanks as one.
fn fits(text: &str) -> bool {
    // Slurm's own lines between a job's name and its owner.
    let words = text
        .split_ascii_whitespace()
        .filter(|word| !word.starts_with("HetJobIdSet=") && !word.starts_with("SLUID="));
    text.len() <= 1 << 18 && words.map(|word| word.chars().count() + 1).sum::<usize>() <= LONGEST_TEXT + 1
}
