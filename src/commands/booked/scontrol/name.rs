//! Finds the number behind a name such as `7_5` or `12+1`.

use super::json;
use crate::scheduler::answer::{offset, skip_to};
use crate::scheduler::slurm::report::{JobPart, ScontrolError, plain};

/// Longer than any heading, which is the text from `JobId=` to `JobName=`.
const LONGEST_HEADING: usize = 200;

pub fn number_of(name: &str, answer: &[u8]) -> Result<u64, ScontrolError> {
    let text = crate::text::decode(answer);
    let jobs = match skip_to(&text, &["{", "JobId="]).unwrap_or_default() {
        json if json.starts_with('{') => json::parts(json)?,
        records => headings(records),
    };
    let is_it = |part: &Option<JobPart>| part.is_some_and(|part| part.to_string() == name);
    let mut found = jobs.iter().enumerate().filter(|(_, (_, part))| is_it(part));
    match found.next() {
        None => Err(ScontrolError::NoSuchPart(name.to_owned())),
        // Nobody's text precedes the first record, but a later heading can be an imitation.
        Some((place, &(number, _))) if place == 0 || found.all(|(_, other)| other.0 == number) => Ok(number),
        Some(_) => Err(ScontrolError::Ambiguous),
    }
}

fn headings(records: &str) -> Vec<(u64, Option<JobPart>)> {
    let read = |number: &str| {
        let start: String = records[offset(records, number)..].chars().take(LONGEST_HEADING).collect();
        Some((number.parse().ok()?, plain::part(start.split_once("JobName=")?.0)))
    };
    plain::fields(records).filter(|&(key, _)| key == "JobId").filter_map(|(_, number)| read(number)).collect()
}
