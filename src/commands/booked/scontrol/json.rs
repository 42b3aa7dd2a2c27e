//! `scontrol --json show job`, from Slurm 23.02 on. Owners' text is escaped here, and forges nothing.

use crate::scheduler::answer::excerpt;
use crate::scheduler::slurm::report::error::UNKNOWN_JOB;
use crate::scheduler::slurm::report::host_list::HostList;
use crate::scheduler::slurm::report::job::{COMPLETING, NodeDetails, SlurmListing};
use crate::scheduler::slurm::report::{JobOnNode, JobPart, ScontrolError, SlurmReport};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct JsonAnswer<'a> {
    #[serde(borrow)]
    jobs: Vec<JsonJob<'a>>,
    #[serde(default)]
    errors: Vec<JsonComplaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonComplaint {
    description: String,
    error: String,
}

#[derive(Deserialize)]
struct JsonJob<'a> {
    job_id: u64,
    job_state: JsonState,
    nodes: String,
    gres_detail: Vec<String>,
    #[serde(borrow)]
    job_resources: Option<JsonResources<'a>>,
    user_id: Option<u32>,
    name: Option<String>,
    restart_cnt: Option<JsonNumber>,
    batch_flag: Option<bool>,
    requeue: Option<bool>,
    batch_host: Option<String>,
    array_job_id: Option<JsonNumber>,
    array_task_id: Option<JsonNumber>,
    het_job_id: Option<JsonNumber>,
    het_job_offset: Option<JsonNumber>,
    partition: Option<String>,
    node_count: Option<JsonNumber>,
    required_nodes: Option<String>,
    excluded_nodes: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum JsonState {
    Alone(String),
    WithFlags(Vec<String>),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum JsonNumber {
    Bare(u32),
    Wrapped { number: u32, set: Option<bool> },
}

fn number(field: Option<JsonNumber>) -> Option<u32> {
    match field? {
        JsonNumber::Wrapped { set: Some(false), .. } => None,
        JsonNumber::Bare(number) | JsonNumber::Wrapped { number, .. } => Some(number),
    }
}

#[derive(Deserialize)]
struct JsonResources<'a> {
    /// A host list, or since 24.05 an object that also describes every core, and is too big to buffer.
    #[serde(borrow)]
    nodes: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct JsonNodes {
    list: String,
}

fn parse(json: &str) -> Result<JsonAnswer<'_>, ScontrolError> {
    // Not `from_str`, which would object to a prompt after the end.
    JsonAnswer::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        if error.is_eof() {
            ScontrolError::CutOff
        } else {
            ScontrolError::unreadable("the JSON", &error.to_string())
        }
    })
}

/// The number of each job, and what it is a part of.
pub fn parts(json: &str) -> Result<Vec<(u64, Option<JobPart>)>, ScontrolError> {
    Ok(parse(json)?.jobs.iter().map(|job| (job.job_id, job.part())).collect())
}

pub fn read(json: &str, question: &JobOnNode) -> Result<SlurmListing, ScontrolError> {
    let (answer, asked) = (parse(json)?, question.job);
    if let Some(JsonComplaint { description, error }) = answer.errors.first() {
        let complaint = format!("{description} {error}");
        let is_unknown = complaint.contains(UNKNOWN_JOB);
        return Err(if is_unknown {
            ScontrolError::UnknownJob(asked)
        } else {
            ScontrolError::Refused(excerpt(&complaint))
        });
    }
    // 24.11 answers so, with status 0 and no error, even when it cannot reach the controller.
    if answer.jobs.is_empty() {
        return Err(ScontrolError::NoJobs);
    }
    let record = answer.jobs.into_iter().find(|record| record.job_id == asked);
    record.ok_or(ScontrolError::OtherJob(asked))?.listing(question.node)
}

impl JsonJob<'_> {
    fn part(&self) -> Option<JobPart> {
        let id = |field| number(field).filter(|&id| id != 0).map(u64::from);
        match id(self.array_job_id) {
            Some(array) => Some(JobPart::Task { array, index: number(self.array_task_id)?.into() }),
            None => Some(JobPart::Component {
                leader: id(self.het_job_id)?,
                offset: number(self.het_job_offset)?.into(),
            }),
        }
    }

    /// With the details of `node` alone.
    fn listing(self, node: &str) -> Result<SlurmListing, ScontrolError> {
        let part = self.part();
        // `nodes` is sorted for show, and shrinks as the job ends; the details keep the allocation's order.
        let allocated = self.job_resources.and_then(|resources| {
            let nodes = resources.nodes?.get();
            serde_json::from_str(nodes)
                .or_else(|_| serde_json::from_str(nodes).map(|it: JsonNodes| it.list))
                .ok()
        });
        let position = HostList::parse(allocated.as_ref().unwrap_or(&self.nodes))?.position(node);
        // There is one entry for each node, or none if the job has no GRES at all.
        let gres = match self.gres_detail.is_empty() {
            true => Some(String::new()),
            false => position.and_then(|position| self.gres_detail.into_iter().nth(position as usize)),
        };
        let details = gres.map(|gres| NodeDetails { nodes: node.to_owned(), cpus: String::new(), gres });
        Ok(SlurmListing {
            summary: SlurmReport {
                owner_uid: self.user_id,
                name: self.name.unwrap_or_default(),
                restarts: number(self.restart_cnt).unwrap_or(0),
                is_batch: self.batch_flag == Some(true),
                may_requeue: self.requeue == Some(true),
                batch_host: self.batch_host.filter(|host| !host.is_empty()),
                part,
                partition: self.partition.unwrap_or_default(),
                node_count: number(self.node_count).unwrap_or(0),
                required_nodes: self.required_nodes.unwrap_or_default(),
                excluded_nodes: self.excluded_nodes.unwrap_or_default(),
                ..SlurmReport::default()
            },
            state: match self.job_state {
                JsonState::Alone(state) => state,
                JsonState::WithFlags(flags) if flags.iter().any(|flag| flag == COMPLETING) => {
                    COMPLETING.to_owned()
                }
                JsonState::WithFlags(flags) => flags.into_iter().next().unwrap_or_default(),
            },
            details: details.into_iter().collect(),
            nodes: self.nodes,
        })
    }
}
