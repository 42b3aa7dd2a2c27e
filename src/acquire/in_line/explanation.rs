//! Gathers why a request waits.

use super::{InLine, arrival::ScopeSearch};
use crate::acquire::wait_reason::{self, WaitReason};
use crate::acquire::{AcquireError, fairness, in_turn::Applicant, survey::Survey};
use crate::model::turn::{Turn, Waiter};
use crate::model::{node::Node, variables::Variables};
use crate::pool::{self, heir, hold::Hold};

impl InLine<'_> {
    /// Those before it at the front, and a reason that tells only of the queue.
    fn standing(&self, turn: &Turn) -> Result<(Vec<Waiter>, WaitReason), AcquireError> {
        let (ahead, count) = self.place.ahead(turn)?;
        let last = self.place.predecessor().or(ahead.iter().rfind(|it| turn.competes_with(&it.ticket)));
        let reason = WaitReason {
            ahead: last.map(|last| (count, wait_reason::describe(last))),
            ..WaitReason::default()
        };
        Ok((ahead, reason))
    }

    /// Who holds the devices, who is ahead, and what the user could do about it.
    pub fn explain(&mut self, node: &Node) -> WaitReason {
        let Applicant { settings, inherited, .. } = *self.applicant;
        // So far back in its user's own sweep, who holds the devices is no news.
        if let (ScopeSearch::PutOff(_), Some(turn)) = (&self.scope_search, &self.turn)
            && let Ok((_, reason @ WaitReason { ahead: Some(_), .. })) = self.standing(turn)
        {
            return reason;
        }
        let holds = self.seen.take().filter(|holds| !holds.iter().any(Hold::is_known_by_name));
        let holds = holds.unwrap_or_else(|| pool::all_holds(settings).unwrap_or_default());
        let describe = |line: &mut Self, survey: &Survey| {
            let turn = line.turn_of(node, survey);
            let (ahead, standing) = line.standing(&turn)?;
            let is_limited = fairness::is_limited(survey, &turn, &ahead);
            let hint = match settings.max_gpus_per_user.filter(|_| is_limited) {
                Some(most) => {
                    Some(format!("max_gpus_per_user is {most}, so one of your holds must end first"))
                }
                None => wait_reason::passing_hint(survey, &turn, &ahead, settings.pass_limit),
            };
            let reason = WaitReason {
                ahead: standing.ahead,
                hints: hint.into_iter().collect(),
                obstacles: [survey.obstacles(heir::describe), wait_reason::nesting_hint(survey)].concat(),
            };
            Ok((reason, survey.candidates.clone()))
        };
        let (mut reason, candidates) = match self.survey(node, &holds, inherited, describe) {
            Ok(described) => described,
            Err(error) => return WaitReason::trouble(error.to_string()),
        };
        if candidates.len() < node.devices.len() {
            let hint =
                |_: &mut Self, wider: &Survey| Ok(wait_reason::list_hint(wider, &candidates, inherited));
            reason.hints.splice(..0, self.survey(node, &holds, &Variables::new(), hint).ok().flatten());
        }
        reason
    }
}
