//! What a survey means for a request that takes turns. Jobs do not, so none of this runs in a root hook.

use super::AcquireError;
use super::conditions::Conditions;
use super::survey::Survey;
use crate::model::turn::{Turn, Waiter};
use crate::model::{ledger::Ledger, passing::Passing, record::Record};
use crate::pool::{hold::Hold, queue::Outlook};
use crate::sys;

/// Applies `max_gpus_per_user`. A hold inside another adds nothing to what its user has.
pub fn within_user_limit(mut survey: Survey) -> Result<Survey, AcquireError> {
    let most = survey.conditions.settings.max_gpus_per_user.filter(|_| survey.new.level().is_none());
    let Some(most) = most.map(|it| f64::from(it.get())) else { return Ok(survey) };
    if !survey.choice.fits_in(most) {
        let reason = format!("{} can never be granted: max_gpus_per_user is {most}", survey.request);
        return Err(AcquireError::Impossible(reason));
    }
    let held = Ledger::new(own_holds(&survey).map(|hold| &hold.record), None).total();
    survey.choice.allowance = (most - held).max(0.0);
    Ok(survey)
}

pub fn own_holds<'a>(survey: &Survey<'a>) -> impl Iterator<Item = &'a Hold> + use<'a> {
    survey.conditions.holds.iter().filter(|hold| hold.owner() == sys::uid())
}

/// Whether `max_gpus_per_user` holds it back, or an earlier request of its user.
pub fn is_limited(survey: &Survey, turn: &Turn, ahead: &[Waiter]) -> bool {
    !survey.choice.fits_in(survey.choice.allowance) || ahead.iter().any(|it| turn.is_limited_with(it))
}

/// What would be open to `turn` if it were short.
pub fn passing(survey: &Survey, turn: &Turn, ahead: &[Waiter]) -> Turn {
    let Conditions { node, holds, .. } = *survey.conditions;
    let passing = Passing {
        node,
        records: holds.iter().map(|hold| &hold.record).collect(),
        conditions: survey.conditions.of(0..node.devices.len(), &[], &survey.ledger, None),
        enclosing_part: survey.request.enclosing_part,
    };
    passing.turn(turn.clone(), ahead)
}

/// The record of what the request may take in its turn, or else by passing those ahead.
pub fn take_or_pass(survey: &Survey, turn: &Turn, outlook: &Outlook) -> Result<Option<Record>, AcquireError> {
    if !outlook.is_behind_own
        && let Some(record) = survey.choose(|at| outlook.turn.is_open(at))?
    {
        return Ok(Some(record));
    }
    if !outlook.could_pass {
        return Ok(None);
    }
    let turn = passing(survey, turn, &outlook.ahead);
    Ok(survey.choose(|at| turn.is_open(at))?.map(|record| Record { passed: Some(sys::uptime()), ..record }))
}
