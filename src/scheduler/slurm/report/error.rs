/// How scontrol says that the controller has no such job.
pub const UNKNOWN_JOB: &str = "Invalid job id specified";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScontrolError {
    #[error("the answer of scontrol is empty; check that scontrol works on this node")]
    Empty,
    #[error("Slurm knows no job {0}; `squeue` lists the jobs that have not ended")]
    UnknownJob(u64),
    #[error("scontrol failed: {0}; check the controller with `scontrol ping`")]
    Refused(String),
    #[error("expected the output of `scontrol {command}`, but got: {got}")]
    Unexpected { command: &'static str, got: String },
    #[error("the answer of scontrol is cut off or lacks fields; ask again, and keep all of it")]
    CutOff,
    #[error("cannot read {what} in the answer of scontrol ({text}); ask again, and keep it unchanged")]
    Unreadable { what: &'static str, text: String },
    #[error(
        "scontrol's JSON lists no job: the job has ended, or the controller is down; \
         `scontrol show job JOB` without --json says which"
    )]
    NoJobs,
    #[error("the answer of scontrol does not list job {0}; check the job number")]
    OtherJob(u64),
    #[error("the answer of scontrol does not list job {0}; check its name, and ask while it runs")]
    NoSuchPart(String),
    #[error(
        "the answer of scontrol is ambiguous: a job's name, comment or path imitates a record; \
         use `scontrol --json show job JOB` (Slurm 23.02 or later), or rename the job"
    )]
    Ambiguous,
    #[error(
        "the answer of scontrol has several records or imitations of one, and nothing tells them apart; \
         make the program in the `scontrol` setting pass SLURM_TIME_FORMAT on"
    )]
    Unsealed,
    #[error("job {job} is {state}, and has nothing booked; ask while it runs")]
    NotRunning { job: u64, state: String },
    #[error("job {job} runs on {nodes}, not on {node}; use Slurm's name for one of its nodes")]
    NotOnNode { job: u64, node: String, nodes: String },
    #[error("the answer of scontrol has no details for {0}; ask with `scontrol -d show job JOB`")]
    NoDetails(String),
}

impl ScontrolError {
    pub fn unreadable(what: &'static str, text: &str) -> Self {
        ScontrolError::Unreadable { what, text: crate::scheduler::answer::excerpt(text) }
    }
}
