//! Reads `qstat -j JOB -xml`. An owner's text cannot hold a `<`, so the elements can be trusted.

use super::complex::Consumable;
use super::listing::{GrantedResource, HardRequest, JobListing, RequestScope, TaskOnHost};
use super::tree::{Element, Filter, XmlStream};
use super::{AnswerError, value};
use crate::scheduler::answer::excerpt;
use std::io::BufRead;

const FIELDS: [&str; 26] = [
    "JB_job_number",
    "JB_job_name",
    "JB_owner",
    "JB_uid",
    "JB_project",
    "JB_hard_resource_list",
    "JB_request_set_list",
    "JRS_scope",
    "JRS_hard_resource_list",
    "CE_name",
    "CE_stringval",
    "CE_doubleval",
    "CE_consumable",
    "JB_ja_tasks",
    "JAT_task_number",
    "JAT_granted_resources_list",
    "GRU_name",
    "GRU_host",
    "GRU_amount",
    "GRU_resource_map_list",
    "RESL_value",
    "RESL_amount",
    "JAT_granted_destin_identifier_list",
    "JG_qname",
    "JG_qhostname",
    "JG_slots",
];

impl Filter for TaskOnHost<'_> {
    /// A field's name is capitals, `_` and more. Any other element is an item of a list.
    fn wants(&self, name: &str) -> bool {
        let is_capitals = |prefix: &str| prefix.bytes().all(|byte| byte.is_ascii_uppercase());
        !name.split_once('_').is_some_and(|(prefix, _)| is_capitals(prefix)) || FIELDS.contains(&name)
    }

    /// Of an array's tasks only one is kept, and of a parallel job's hosts only this one.
    fn keeps(&self, parent: &Element, child: &Element) -> bool {
        let is_here = |field| child.field(field).is_some_and(|host| self.is_host(host));
        match parent.name.as_str() {
            "JAT_granted_resources_list" => is_here("GRU_host"),
            "JAT_granted_destin_identifier_list" => is_here("JG_qhostname"),
            "JB_ja_tasks" => {
                parent.children.is_empty()
                    && self.is_task(child.field("JAT_task_number").unwrap_or_default())
                    && child.children.iter().any(|list| !list.children.is_empty())
            }
            _ => true,
        }
    }
}

/// Reads no further than the end of the jobs, so the scheduler's messages that follow cannot matter.
pub fn read_job(answer: &mut dyn BufRead, task: &TaskOnHost) -> Result<JobListing, AnswerError> {
    let start = excerpt(&String::from_utf8_lossy(answer.fill_buf()?));
    let mut xml = XmlStream::new(answer);
    let mut is_about_jobs = false;
    let jobs = loop {
        match xml.next_tag() {
            Ok(b"djob_info") => break xml.element(task, 0)?.children,
            Ok(b"AN_text") => return Err(AnswerError::Refused(excerpt(&xml.text()?))),
            Ok(tag) if tag.starts_with(b"unknown_jobs") => return Err(AnswerError::UnknownJob(task.job)),
            Ok(tag) => is_about_jobs |= tag.starts_with(b"detailed_job_info"),
            Err(AnswerError::CutOff(_)) if start.is_empty() => return Err(AnswerError::Empty("qstat")),
            Err(AnswerError::CutOff(_)) if !is_about_jobs => return Err(AnswerError::NotAListing(start)),
            Err(error) => return Err(error),
        }
    };
    let number = task.job.to_string();
    let Some(job) = jobs.iter().find(|job| job.field("JB_job_number") == Some(&number)) else {
        let found = required(jobs.first().ok_or_else(|| missing("the job"))?, "JB_job_number")?;
        return Err(AnswerError::OtherJob { asked: task.job, found: excerpt(found) });
    };
    let of_task = |list| job.list("JB_ja_tasks").iter().flat_map(move |task| task.list(list));
    let queue = |it: &Element| {
        Some((it.field("JG_qname")?.split('@').next()?.to_owned(), it.field("JG_slots")?.parse().ok()?))
    };
    Ok(JobListing {
        owner_uid: job.field("JB_uid").and_then(|uid| uid.parse().ok()),
        owner: job.field("JB_owner").unwrap_or_default().to_owned(),
        name: job.field("JB_job_name").unwrap_or_default().to_owned(),
        project: job.field("JB_project").map(str::to_owned),
        requests: requests(job)?,
        granted: of_task("JAT_granted_resources_list").map(granted_resource).collect::<Result<_, _>>()?,
        slots_by_queue: of_task("JAT_granted_destin_identifier_list").filter_map(queue).collect(),
    })
}

fn requests(job: &Element) -> Result<Vec<HardRequest>, AnswerError> {
    let mut lists = vec![(RequestScope::All, job.list("JB_hard_resource_list"))];
    for set in job.list("JB_request_set_list") {
        let scope = match required(set, "JRS_scope")? {
            "0" => RequestScope::All,
            "1" => RequestScope::Master,
            "2" => RequestScope::Slaves,
            other => return Err(AnswerError::Damaged(format!("JRS_scope is {}", excerpt(other)))),
        };
        lists.push((scope, set.list("JRS_hard_resource_list")));
    }
    let mut requests = Vec::new();
    for (scope, list) in lists {
        for entry in list {
            requests.push(HardRequest {
                resource: required(entry, "CE_name")?.to_owned(),
                text: entry.field("CE_stringval").unwrap_or_default().to_owned(),
                amount: entry.field("CE_doubleval").and_then(value::amount),
                scope,
                consumable: entry.field("CE_consumable").and_then(Consumable::named),
            });
        }
    }
    Ok(requests)
}

fn granted_resource(entry: &Element) -> Result<GrantedResource, AnswerError> {
    let id = |id: &Element| {
        let times = id.field("RESL_amount").unwrap_or("1").parse().map_err(|_| missing("RESL_amount"))?;
        Ok((required(id, "RESL_value")?.to_owned(), times))
    };
    Ok(GrantedResource {
        resource: entry.field("GRU_name").unwrap_or_default().to_owned(),
        amount: entry.field("GRU_amount").and_then(value::amount),
        ids: entry.list("GRU_resource_map_list").iter().map(id).collect::<Result<_, AnswerError>>()?,
    })
}

fn required<'a>(element: &'a Element, field: &str) -> Result<&'a str, AnswerError> {
    element.field(field).ok_or_else(|| missing(field))
}

fn missing(what: &str) -> AnswerError {
    AnswerError::Damaged(format!("{what} is missing"))
}
