//! Why an answer of qmaster cannot be used.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AnswerError {
    #[error("the answer of {0} is empty; check that {0} works on this host")]
    Empty(&'static str),
    #[error("Grid Engine knows no job {0}; `qstat -u '*'` lists the jobs that have not ended")]
    UnknownJob(u64),
    #[error("qstat failed: {0}; check that qmaster runs and that this is a submit or admin host")]
    Refused(String),
    #[error("expected the output of `qstat -j JOB -xml`, but got: {0}")]
    NotAListing(String),
    #[error("expected the output of `qconf -sc`, but got: {0}")]
    NotComplexes(String),
    #[error("the answer of {0} is cut off; ask again, and keep all of it")]
    CutOff(&'static str),
    #[error("qstat's XML is damaged ({0}); ask again, and keep it unchanged")]
    Damaged(String),
    #[error("qstat's answer is about job {found}, not job {asked}; check the job number")]
    OtherJob { asked: u64, found: String },
    #[error("qstat's plain listing is ambiguous: {0}; use `qstat -j JOB -xml`, which a job cannot forge")]
    Ambiguous(&'static str),
    #[error("{resource}={value} is not a number of GPUs; set `resource` to the consumable that counts them")]
    NotAnAmount { resource: String, value: String },
    #[error("{shortcut} is only the shortcut of the complex {name}; set `resource` to {name}")]
    Shortcut { shortcut: String, name: String },
    #[error("cannot read qstat's answer: {0}")]
    Unreadable(String),
}

impl From<std::io::Error> for AnswerError {
    fn from(error: std::io::Error) -> Self {
        AnswerError::Unreadable(error.to_string())
    }
}
