//! Reads the fields of a record in scontrol's plain text.

use super::job::{NodeDetails, SlurmListing};
use super::{JobPart, ScontrolError, SlurmReport};
use crate::scheduler::answer::offset;

/// Every release prints each of these once, in this order. A body that does not is an imitation.
const LANDMARKS: [&str; 12] = [
    "JobState",
    "Requeue",
    "Restarts",
    "BatchFlag",
    "RunTime",
    "SubmitTime",
    "Partition",
    "ReqNodeList",
    "ExcNodeList",
    "NodeList",
    "NumNodes",
    "Socks/Node",
];

/// The rare fields inside a body that slurmctld does not fully check.
const UNCHECKED_FIELDS: [&str; 2] = ["CrontabSpec=", "BatchFeatures="];

/// The parts of one job's record.
pub struct RecordText<'a> {
    pub part: Option<JobPart>,
    /// From `JobName=` up to `UserId=`.
    pub name: &'a str,
    pub owner_uid: Option<u32>,
    /// From `JobState=` up to `MinCPUsNode=`.
    pub body: &'a str,
}

/// The `key=value` words of `text`.
pub fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_ascii_whitespace().filter_map(|word| word.split_once('='))
}

/// What the job is a part of, and the text from its name on.
pub fn after_heading(records: &str, job: u64) -> Result<(Option<JobPart>, &str), ScontrolError> {
    let mut starts = fields(records).filter(|&(key, id)| key == "JobId" && id.parse() == Ok(job));
    let start = offset(records, starts.next().ok_or(ScontrolError::OtherJob(job))?.0);
    // Nobody's text precedes the first record, and scontrol puts the job that was asked for there.
    if start > 0 && starts.next().is_some() {
        return Err(ScontrolError::Ambiguous);
    }
    let (heading, record) = records[start..].split_once("JobName=").ok_or(ScontrolError::CutOff)?;
    Ok((part(heading), record))
}

/// Reads the fields between a record's `JobId=` and its `JobName=`.
pub fn part(heading: &str) -> Option<JobPart> {
    let number = |key| value(heading, key)?.parse().ok();
    match number("ArrayJobId") {
        Some(array) => Some(JobPart::Task { array, index: number("ArrayTaskId")? }),
        None => Some(JobPart::Component { leader: number("HetJobId")?, offset: number("HetJobOffset")? }),
    }
}

/// Whether the job's owner wrote part of this body, and so could have ended it early.
pub fn has_unchecked_text(body: &str) -> bool {
    UNCHECKED_FIELDS.iter().any(|key| body.contains(key))
}

/// An imitation of a body, or of its end, always leaves one start or end too many.
pub fn has_more_bodies(records: &str, expected: usize) -> bool {
    ["JobState=", "MinCPUsNode="].iter().any(|key| records.matches(key).count() > expected)
}

/// Reads `alice(1000)`.
pub fn uid(user: &str) -> Option<u32> {
    user.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok()
}

pub fn read(record: &RecordText) -> Option<SlurmListing> {
    let body = record.body;
    if !fields(body).map(|(key, _)| key).filter(|key| LANDMARKS.contains(key)).eq(LANDMARKS) {
        return None;
    }
    let (summary, details) = body.split_at(offset(body, value(body, "Socks/Node")?));
    let number = |key| value(summary, key)?.parse::<u32>().ok();
    Some(SlurmListing {
        summary: SlurmReport {
            owner_uid: record.owner_uid,
            name: name(record),
            restarts: number("Restarts")?,
            is_batch: number("BatchFlag")? != 0,
            may_requeue: number("Requeue")? != 0,
            batch_host: fields(summary)
                .filter(|field| field.0 == "BatchHost")
                .last()
                .map(|it| it.1.to_owned()),
            part: record.part,
            partition: value(summary, "Partition")?.to_owned(),
            // A pending job has a range here.
            node_count: number("NumNodes").unwrap_or(0),
            required_nodes: host_list(summary, "ReqNodeList")?,
            excluded_nodes: host_list(summary, "ExcNodeList")?,
            ..SlurmReport::default()
        },
        state: value(summary, "JobState")?.to_owned(),
        nodes: host_list(summary, "NodeList")?,
        details: node_details(details),
    })
}

/// Without the lines that Slurm puts between a job's name and its owner.
fn name(record: &RecordText) -> String {
    let before_set = record
        .name
        .rsplit_once("HetJobIdSet=")
        .filter(|_| matches!(record.part, Some(JobPart::Component { .. })));
    let name = before_set.map_or(record.name, |(name, _)| name);
    let name = name.rsplit_once("\n   SLUID=").map_or(name, |(name, _)| name);
    crate::text::join(name.trim_end().lines(), "\n")
}

fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    fields(text).find(|field| field.0 == key).map(|field| field.1)
}

/// Owners may separate hosts with blanks, so a list runs up to the next field.
fn host_list(text: &str, key: &str) -> Option<String> {
    let words = text[offset(text, value(text, key)?)..].split_ascii_whitespace();
    Some(crate::text::join(words.take_while(|&word| !word.contains('=') && word != "(null)"), ","))
}

/// Reads the lines `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)`.
fn node_details(details: &str) -> Vec<NodeDetails> {
    let (mut groups, mut nodes, mut cpus) = (Vec::new(), None, "");
    for (key, value) in fields(details) {
        match key {
            "Nodes" => nodes = Some(value),
            "CPU_IDs" => cpus = value,
            "GRES" | "GRES_IDX" => {
                groups.extend(nodes.take().map(|nodes| NodeDetails {
                    nodes: nodes.into(),
                    cpus: cpus.into(),
                    gres: value.into(),
                }));
            }
            _ => {}
        }
    }
    groups
}
