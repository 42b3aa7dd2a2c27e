//! Finds a job's record in the answer to a hook's own query.
//!
//! scontrol prints a job's name, label, paths and comment as they are, so its owner can imitate any line:
//!
//! ```text
//! JobId=7 JobName=NAME  UserId=.. MCS_label=LABEL  JobState=.. SubmitTime=.. MinCPUsNode=..  PATHS
//!                                                  `------------- the body -----------'
//! ```
//!
//! All that decides a grant is in the body, and only the true body has the seal.

use super::error::UNKNOWN_JOB;
use super::job::SlurmListing;
use super::plain::{self, RecordText, fields};
use super::{JobOnNode, ScontrolError, SlurmReport};
use crate::scheduler::answer::{self, offset};

/// A word that the job's owner cannot know. With [`Seal::variable`] in its environment, scontrol
/// prints the word in place of every time.
#[derive(Clone, Debug)]
pub struct Seal(String);

impl Seal {
    /// Use a new `secret` for each query.
    pub fn new(secret: u64) -> Seal {
        Seal(format!("%{secret:016x}"))
    }

    /// The name and the value to set for scontrol.
    pub fn variable(&self) -> (&'static str, String) {
        // Slurm rejects a format without `%`, and `%%` prints one.
        ("SLURM_TIME_FORMAT", format!("%{}", self.0))
    }

    pub fn read(&self, answer: &[u8], question: &JobOnNode) -> Result<SlurmReport, ScontrolError> {
        self.listing(answer, question.job)?.report(question)
    }

    /// The job's restart count if it still occupies `node`; `None` if it has certainly left.
    pub fn is_on_node(&self, answer: &[u8], job: u64, node: &str) -> Result<Option<u32>, ScontrolError> {
        match self.listing(answer, job) {
            Err(ScontrolError::UnknownJob(_)) => Ok(None),
            listing => listing?.restarts_if_on(node),
        }
    }

    /// A batch job's comment, if it can be read exactly. It decides nothing, so it need not be sealed.
    pub fn comment(&self, answer: &[u8], job: u64) -> Option<String> {
        let text = String::from_utf8_lossy(answer);
        let (_, record) = plain::after_heading(answer::skip_to(&text, &["JobId="])?, job).ok()?;
        let own = record.split(&format!("SubmitTime={}", self.0)).nth(1).unwrap_or(record);
        let Some((_, rest)) = own.rsplit_once("\n   StdErr=")?.0.split_once("\n   Comment=") else {
            return Some(String::new());
        };
        let comment =
            rest.rsplit_once("\n   Extra=").map_or(rest, |(comment, _)| comment).strip_suffix(' ')?;
        (!comment.contains(char::REPLACEMENT_CHARACTER)).then(|| comment.to_owned())
    }

    fn listing(&self, answer: &[u8], job: u64) -> Result<SlurmListing, ScontrolError> {
        let text = String::from_utf8_lossy(answer);
        let records = answer::skip_to(&text, &["JobId="]).ok_or_else(|| without_records(&text, job))?;
        let (part, record) = plain::after_heading(records, job)?;
        let sealed = format!("SubmitTime={}", self.0);
        let seals = records.matches(&sealed).count();
        // A wrapper around scontrol may drop the seal. One record without any imitation needs none.
        let mark = if seals == 0 { "SubmitTime=" } else { &sealed };
        let (before, body) = body_around(record, mark).ok_or(ScontrolError::CutOff)?;
        if (seals == 0 || plain::has_unchecked_text(body)) && plain::has_more_bodies(records, seals.max(1)) {
            return Err(if seals == 0 { ScontrolError::Unsealed } else { ScontrolError::Ambiguous });
        }
        let owners: Vec<_> = fields(before).filter(|&(key, _)| key == "UserId").collect();
        let (last_key, last_owner) = *owners.last().ok_or(ScontrolError::CutOff)?;
        let are_agreed = owners.iter().all(|&(_, owner)| owner == last_owner);
        let owner_uid = plain::uid(last_owner).filter(|_| are_agreed);
        let name = &before[..offset(before, last_key)];
        plain::read(&RecordText { part, name, owner_uid, body }).ok_or(ScontrolError::CutOff)
    }
}

/// The text before the body that has the first `mark`, and that body.
fn body_around<'a>(record: &'a str, mark: &str) -> Option<(&'a str, &'a str)> {
    let (before, after) = record.split_at(record.find(mark)?);
    let start = offset(record, fields(before).filter(|&(key, _)| key == "JobState").last()?.0);
    let end = offset(record, fields(after).find(|&(key, _)| key == "MinCPUsNode")?.0);
    Some((&record[..start], &record[start..end]))
}

/// What an answer means that lists no job.
pub fn without_records(text: &str, job: u64) -> ScontrolError {
    match answer::excerpt(text) {
        got if got.is_empty() => ScontrolError::Empty,
        _ if text.contains(UNKNOWN_JOB) => ScontrolError::UnknownJob(job),
        got => ScontrolError::Unexpected { command: "-d show job JOB", got },
    }
}
