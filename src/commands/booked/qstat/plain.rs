//! Reads `qstat -j JOB`. It prints owners' text raw, newlines included, so a line that is repeated or out
//! of place is refused. One forgery cannot be seen: a request line at the end of a path that is
//! printed just where a job without requests would have had one.

use crate::scheduler::answer::excerpt;
use crate::scheduler::grid_engine::qmaster::{
    AnswerError, GrantedResource, HardRequest, JobListing, RequestScope, TaskOnHost, value,
};

struct PlainLine<'a> {
    key: &'a str,
    value: &'a str,
    whole: &'a str,
}

/// `listing` starts at the job's number. Only what concerns `resource` has to be beyond doubt.
pub fn read_job(listing: &str, task: &TaskOnHost, resource: &str) -> Result<JobListing, AnswerError> {
    let lines = listing.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.map(PlainLine::split).collect();
    let all = |key: &'static str| lines.iter().filter(move |line| line.key == key).map(|line| line.value);
    // The name follows the requests in every engine, and is never the last line.
    let name_at = lines.iter().position(|line| line.key == "job_name").filter(|at| at + 1 < lines.len());
    let (head, tail) = lines.split_at(name_at.ok_or(AnswerError::CutOff("qstat"))?);
    if all("job_number").count() > 1 || all("job_name").count() > 1 {
        return Err(AnswerError::Ambiguous("it has several jobs, or text that looks like another job"));
    }
    let number = all("job_number").next().unwrap_or_default();
    if number.parse() != Ok(task.job) {
        return Err(AnswerError::OtherJob { asked: task.job, found: excerpt(number) });
    }
    if tail.iter().any(|line| line.scope().is_some()) {
        return Err(AnswerError::Ambiguous("the job's own text has a line that looks like a request"));
    }
    let only = |key| all(key).next().filter(|_| all(key).count() == 1);
    Ok(JobListing {
        owner_uid: only("uid").and_then(|uid| uid.parse().ok()),
        owner: only("owner").unwrap_or_default().to_owned(),
        name: tail[0].value.to_owned(),
        project: only("project").map(str::to_owned),
        requests: requests(head, resource)?,
        granted: granted(&lines, task, resource)?.into_iter().collect(),
        slots_by_queue: Vec::new(),
    })
}

impl<'a> PlainLine<'a> {
    fn split(whole: &'a str) -> Self {
        let (key, value) = whole.split_once(':').unwrap_or_default();
        PlainLine { key, value: value.trim_start(), whole }
    }

    /// Whom the line's hard requests are for, if it has any.
    fn scope(&self) -> Option<RequestScope> {
        match self.key.strip_suffix("resource_list")?.replace(' ', "_").as_str() {
            "hard_" => Some(RequestScope::All),
            "master_hard_" => Some(RequestScope::Master),
            "slave_hard_" => Some(RequestScope::Slaves),
            _ => None,
        }
    }

    /// For `resource_map    3: ...`, the task number.
    fn mapped_task(&self) -> Option<&'a str> {
        ["resource_map", "resource map"].iter().find_map(|key| self.key.strip_prefix(key)).map(str::trim)
    }
}

/// The names and values in `name=value,name=value`.
fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').filter_map(|item| item.trim().split_once('='))
}

fn requests(head: &[PlainLine], resource: &str) -> Result<Vec<HardRequest>, AnswerError> {
    let times_named = |list| pairs(list).filter(|(name, _)| *name == resource).count();
    let (mut requests, mut scopes) = (Vec::new(), Vec::new());
    for line in head.iter().skip_while(|line| line.scope().is_none()) {
        let Some(scope) = line.scope() else {
            // Soft requests, queues and paths have lists of their own, which book nothing.
            if !line.key.ends_with("_list") && times_named(line.whole) > 0 {
                return Err(AnswerError::Ambiguous("a request runs over more than one line"));
            }
            continue;
        };
        if scopes.contains(&scope) || times_named(line.value) > 1 {
            return Err(AnswerError::Ambiguous("it has the same request twice"));
        }
        scopes.push(scope);
        requests.extend(pairs(line.value).map(|(name, text)| HardRequest {
            resource: name.to_owned(),
            text: text.to_owned(),
            amount: value::amount(text),
            scope,
            consumable: None,
        }));
    }
    Ok(requests)
}

/// Reads `resource_map 1: gpu=host=(0 1),gpu=other=(2)`.
fn granted(
    lines: &[PlainLine],
    task: &TaskOnHost,
    resource: &str,
) -> Result<Option<GrantedResource>, AnswerError> {
    // The tasks' lines follow `binding:`, and all of the owner's text comes before it.
    let tasks_at = lines.iter().rposition(|line| line.key == "binding").unwrap_or(0);
    if lines[..tasks_at].iter().any(|line| line.mapped_task().is_some()) {
        return Err(AnswerError::Ambiguous("the job's own text has a line that looks like a resource map"));
    }
    let mut found = None;
    for line in &lines[tasks_at..] {
        let Some(number) = line.mapped_task().filter(|number| task.is_task(number)) else { continue };
        for (_, entry) in pairs(line.value).filter(|(name, _)| *name == resource) {
            let entry = entry.strip_suffix(')').and_then(|entry| entry.split_once("=("));
            let (host, ids) = entry.ok_or(AnswerError::CutOff("qstat"))?;
            match found {
                _ if !task.is_host(host) => {}
                None => found = Some((number, ids)),
                Some((first, _)) if first != number => {}
                Some(_) => return Err(AnswerError::Ambiguous("it has two resource maps for one task")),
            }
        }
    }
    let Some((_, ids)) = found else { return Ok(None) };
    let ids = ids.split_whitespace().take(crate::scheduler::answer::MOST_DEVICES + 1);
    let ids: Vec<_> = ids.map(|id| (id.to_owned(), 1)).collect();
    if ids.is_empty() {
        return Err(AnswerError::Ambiguous("its resource map lists no devices"));
    }
    Ok(Some(GrantedResource { resource: resource.to_owned(), amount: None, ids }))
}
