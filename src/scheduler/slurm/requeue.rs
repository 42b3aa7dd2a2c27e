//! Sends a refused job back to the queue, with the reason in its Comment.

use super::controller::Controller;
use super::picks::conf_file;
use super::report::{self, JobPart, SlurmReport};
use crate::settings::Settings;
use crate::sys::{child::ChildError, signals};
use crate::text::printable;
use nix::sys::signal::Signal;

/// Starts what gpulock adds to a comment. The number of refused starts follows.
const NOTE: &str = "gpulock: sent back (";
const SEPARATOR: &str = " | ";
/// slurmctld refuses a longer one.
const LONGEST_COMMENT: usize = 1023;
/// With Slurm's usual two minutes, the wait grows to about an hour.
const MOST_DOUBLINGS: u32 = 5;

/// A job's Comment. It is the only place that all nodes share, so it also counts the refusals.
#[derive(Default)]
pub struct JobComment {
    owners: String,
    /// How many of the job's restarts came before its script had started.
    pub refusals: u32,
}

impl JobComment {
    pub fn parse(text: &str) -> JobComment {
        let noted = text.split_once(NOTE).and_then(|(owners, note)| {
            let owners = owners.strip_suffix(SEPARATOR).unwrap_or(owners).to_owned();
            Some(JobComment { owners, refusals: note.split_once(')')?.0.parse().ok()? })
        });
        noted.unwrap_or_else(|| JobComment { owners: text.to_owned(), refusals: 0 })
    }

    /// `None` if the owner's text leaves no room.
    fn with_note(&self, refusals: u32, node: &str, reason: &str) -> Option<String> {
        let separator = if self.owners.is_empty() { "" } else { SEPARATOR };
        let mut text = format!("{}{separator}{NOTE}{refusals}) by {node}: ", self.owners);
        let room = LONGEST_COMMENT.checked_sub(text.len())?;
        // A reason can have other users' words, which must not look like scontrol's fields.
        let reason = printable(reason).replace('=', ":");
        text.extend(reason.char_indices().take_while(|(at, it)| at + it.len_utf8() <= room).map(|it| it.1));
        Some(text)
    }
}

/// A job that gets no GPUs on this node.
pub struct RefusedJob<'a> {
    pub number: u64,
    pub report: &'a SlurmReport,
    /// `None` if it cannot be read exactly, and so must not be replaced.
    pub comment: Option<&'a JobComment>,
    pub reason: String,
    /// Whether its script has certainly not started.
    pub is_unstarted: bool,
    /// Whether the node has been drained for the fault, so that the job cannot meet it again.
    pub is_node_drained: bool,
}

impl RefusedJob<'_> {
    fn refusals(&self) -> u32 {
        self.comment.map_or(self.report.restarts, |comment| comment.refusals)
    }

    /// Only a node's fault is worth killing work for, or overriding `--no-requeue`, and never both.
    pub fn may_go_back(&self, settings: &Settings) -> bool {
        let is_within_limit = settings.requeue_limit.is_none_or(|limit| self.refusals() < limit);
        self.report.is_batch
            && match self.is_node_drained {
                true => self.is_unstarted || self.report.may_requeue,
                false => self.is_unstarted && self.report.may_requeue && is_within_limit,
            }
    }

    pub fn send_back(&self, settings: &Settings, controller: &Controller) -> Result<(), ChildError> {
        // An array's last task has the array's number, which alone would mean all of its tasks.
        let name = self.report.part.map_or(self.number.to_string(), |part| part.to_string());
        let whole = match self.report.part {
            Some(JobPart::Component { leader, .. }) => leader.to_string(),
            _ => name.clone(),
        };
        let update = |change: &str| controller.scontrol(&["update", &format!("JobId={name}"), change]);
        let mut changes = Vec::new();
        if !self.report.may_requeue {
            update("Requeue=1")?;
            changes.push("Requeue=0".to_owned());
        }
        if !self.is_node_drained {
            changes.extend(self.exclusion(settings, controller).map(|nodes| format!("ExcNodeList={nodes}")));
            changes.extend(self.delay().map(|seconds| format!("StartTime=now+{seconds}")));
        }
        let refusals = self.refusals().saturating_add(self.is_unstarted.into());
        let comment = self.comment.and_then(|it| it.with_note(refusals, &settings.node, &self.reason));
        changes.extend(comment.map(|text| format!("Comment={text}")));

        // The requeue ends this very job, and only a pending job can be changed.
        let _until_done = signals::block(&[Signal::SIGTERM]);
        let requeued = controller.requeue(&whole);
        let wanted = if requeued.is_ok() { changes.len() } else { usize::from(!self.report.may_requeue) };
        // One at a time, because Slurm drops all that follow a change that it refuses.
        changes[..wanted].iter().for_each(|change| drop(update(change)));
        requeued
    }

    /// The job's excluded nodes with this one, if enough others could run it.
    fn exclusion(&self, settings: &Settings, controller: &Controller) -> Option<String> {
        let nodes = controller.scontrol(&["-o", "show", "node"]).ok()?;
        let others =
            report::count_other_nodes(&nodes, self.report, &controller.question(self.number)).ok()?;
        let list = format!("{},{}", self.report.excluded_nodes, settings.node);
        (others >= self.report.node_count && !self.report.requires(&settings.node))
            .then(|| list.trim_start_matches(',').to_owned())
    }

    /// Slurm makes a requeued job outwait its credential. Each further refusal doubles that.
    fn delay(&self) -> Option<u64> {
        let lifetime = conf_file::options("AuthInfo")
            .iter()
            .find_map(|it| it.strip_prefix("cred_expire=")?.parse().ok());
        let least = u64::from(lifetime.unwrap_or(120_u32)) + 1;
        (self.refusals() > 0).then(|| least << self.refusals().min(MOST_DOUBLINGS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_note_keeps_the_owners_text_and_the_count(owners in "(?s).{0,300}", reason in "(gpulock: sent back \\(9\\)|.){0,900}") {
            let Some(once) = JobComment::parse(&owners).with_note(1, "n1", &reason) else { return Ok(()) };
            let twice = JobComment::parse(&once).with_note(2, "n2", &reason).unwrap();
            let read = JobComment::parse(&twice);
            proptest::prop_assert!(twice.len() <= LONGEST_COMMENT);
            proptest::prop_assert_eq!((read.owners, read.refusals), (owners, 2));
        }
    }
}
