//! Why a request waits, in words.

use super::{fairness, survey::Survey};
use crate::model::record::Holder;
use crate::model::turn::{Turn, Waiter};
use crate::model::variables::{CUDA, HIP, ROCR, Variables};
use crate::model::{request::Request, share::Share};
use crate::pool::hold::Hold;
use crate::sys::{self, users};
use crate::text::{gpus, join};
use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub struct WaitReason {
    /// How many will be served first, and the last of them.
    pub(super) ahead: Option<(usize, String)>,
    /// What the user could change.
    pub(super) hints: Vec<String>,
    pub(super) obstacles: Vec<String>,
}

impl WaitReason {
    pub(super) fn trouble(message: String) -> WaitReason {
        WaitReason { obstacles: vec![message], ..WaitReason::default() }
    }

    /// A terminal cuts this at its edge, so one's place comes first, and then what one can change.
    pub fn while_waiting(&self, request: &Request) -> String {
        let (place, last) = match &self.ahead {
            Some((count, last)) => (format!("{count} ahead; "), Some(format!("behind {last}"))),
            None => (String::new(), None),
        };
        let phrases = self.hints.iter().chain(&self.obstacles).chain(&last);
        format!("{place}waiting for {request}: {}", join(phrases, "; "))
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ahead = self.ahead.as_ref().map(|(count, last)| match count {
            1 => format!("1 ahead: {last}"),
            _ => format!("{count} ahead: the last is {last}"),
        });
        write!(out, "{}", join(self.obstacles.iter().chain(&ahead).chain(&self.hints), "; "))
    }
}

pub(super) fn describe(waiter: &Waiter) -> String {
    // That also spares each run of a sweep a call to the directory service.
    let whose = if waiter.uid == sys::uid() { "your".into() } else { users::name(waiter.uid) + "'s" };
    format!("{whose} {} (pid {})", waiter.ticket.program, waiter.ticket.pid)
}

/// For a command that could start now if it were short.
pub(super) fn passing_hint(
    survey: &Survey,
    turn: &Turn,
    ahead: &[Waiter],
    limit: Duration,
) -> Option<String> {
    let can_be_short = matches!(survey.new.holder, Holder::Command { .. }) && !limit.is_zero();
    if !can_be_short || turn.is_short(&turn.ticket) || !turn.could_pass(ahead) {
        return None;
    }
    let passing = fairness::passing(survey, turn, ahead);
    survey.choose(|at| passing.is_open(at)).ok()??;
    let keeper = ahead.iter().find(|it| turn.clone().yield_to(it))?;
    let limit = humantime::format_duration(limit).to_string().replace(' ', "");
    Some(format!("--max-time {limit} would start it now, on GPUs kept for {}", describe(keeper)))
}

/// `wider` is the survey of a request without its `inherited` lists, which leave it only `candidates`.
pub(super) fn list_hint(wider: &Survey, candidates: &[usize], inherited: &Variables) -> Option<String> {
    let choice = &wider.choice;
    let hidden = choice.working.iter().filter(|it| !candidates.contains(&it.position));
    let free = hidden.filter(|it| !choice.is_full(it) && !choice.is_busy(it)).count();
    let lists = inherited.iter().filter(|(name, _)| [CUDA, ROCR, HIP].contains(&name.as_str()));
    let lists = join(lists.map(|(name, value)| format!("{name}={value}")), " ");
    (free > 0).then(|| format!("{lists} keeps it off {}", gpus(free).replace(' ', " free ")))
}

/// From a sandbox that a server started, a request cannot tell that it was meant to divide its user's hold.
pub(super) fn nesting_hint(survey: &Survey) -> Vec<String> {
    let may_be_around = |hold: &&Hold| {
        let is_out_of_sight = hold.record.holder.process().is_none_or(|it| !it.is_in_our_namespace());
        hold.owner() == sys::uid()
            && hold.record.share == Share::WHOLE
            && hold.record.inside.is_empty()
            && is_out_of_sight
    };
    let hint = |hold: &Hold| format!("to divide your own hold, pass GPULOCK_HOLD={} in", hold.record.id);
    survey.holds_in_the_way().into_iter().find(may_be_around).map(hint).into_iter().collect()
}
