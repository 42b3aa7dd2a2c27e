//! Reads saved output of `scontrol -d show job`, which has no seal: plain, with `-o`, or with `--json`.

mod json;
mod layout;
mod name;

pub use name::number_of;

use crate::scheduler::answer;
use crate::scheduler::slurm::report::{JobOnNode, ScontrolError, SlurmReport, plain, without_records};

pub fn read(answer: &[u8], question: &JobOnNode) -> Result<SlurmReport, ScontrolError> {
    let text = crate::text::decode(answer);
    match answer::skip_to(&text, &["{", "JobId="]) {
        Some(json) if json.starts_with('{') => json::read(json, question)?.report(question),
        Some(records) => {
            // There are several only if the job's own text imitates a record.
            let readings = layout::readings(records, question.job)?;
            let mut reports = readings.iter().filter_map(plain::read).map(|listing| listing.report(question));
            let first = reports.next().ok_or(ScontrolError::CutOff)?;
            if reports.all(|other| other == first) { first } else { Err(ScontrolError::Ambiguous) }
        }
        None => Err(without_records(&text, question.job)),
    }
}

#[cfg(test)]
mod tests;
