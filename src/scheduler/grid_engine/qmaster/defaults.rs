//! Reads the default that a job was booked from `qstat -f -r -xml`, which a mere submit host may run.

use super::AnswerError;

/// Line by line: qstat puts each element on its own, and job names can hold neither a newline nor `/`.
pub fn read_default(listing: &[u8], job: u64, resource: &str) -> Result<f64, AnswerError> {
    let listing = crate::text::decode(listing);
    let number = format!("<JB_job_number>{job}</JB_job_number>");
    let default = format!("<def_hard_request name=\"{resource}\">");
    let mut lines = listing.lines().map(str::trim);
    lines.find(|line| *line == number).ok_or(AnswerError::UnknownJob(job))?;
    for line in lines {
        if let Some(value) = line.strip_prefix(&default).and_then(|it| it.strip_suffix("</def_hard_request>"))
        {
            let unreadable = || AnswerError::NotAnAmount { resource: resource.into(), value: value.into() };
            return value.parse().map_err(|_| unreadable());
        } else if line == "</job_list>" {
            return Ok(0.0);
        }
    }
    Err(AnswerError::CutOff("qstat"))
}
