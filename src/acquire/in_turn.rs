//! Takes devices for a command or a shell, which waits in the queue for them.

use super::in_line::{Answer, InLine};
use super::wait_reason::WaitReason;
use super::{AcquireError, Grant, NewHold, device_source, shortage};
use crate::device::{Known, Source};
use crate::model::{node::Node, record::Holder, request::Request, variables::Variables};
use crate::pool::{Side, error::PoolError, hold::Hold, queue::TICK, watch::Watch};
use crate::settings::Settings;
use crate::sys::{process::Liveness, wait};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// A command or shell that asks for devices.
pub struct Applicant<'a> {
    pub settings: &'a Settings,
    pub request: &'a Request,
    pub new: NewHold,
    /// The device lists that it inherited.
    pub inherited: &'a Variables,
    /// Picks the hold that it is inside.
    pub find_enclosing: &'a dyn Fn(&[Hold]) -> Option<&Hold>,
    /// How long to wait: `None` is for ever, and zero takes only what no waiter is ahead for.
    pub patience: Option<Duration>,
}

/// Shows a user why a request waits. It calls `reason` only if it is going to show it.
pub trait Notice {
    fn show(&mut self, request: &Request, is_news: bool, reason: &mut dyn FnMut() -> WaitReason);
}

/// Takes devices of `node`, all or none. Also returns the node as last seen.
pub fn take(
    applicant: &Applicant,
    node: Node,
    notice: &mut dyn Notice,
) -> Result<(Grant, Node), AcquireError> {
    let Applicant { settings, request, new, patience, .. } = applicant;
    let began = Instant::now();
    let deadline = patience.map(|limit| began + limit);
    let mut line = InLine::arrive(applicant, &node)?;
    let mut sample = DeviceSample { settings, node, taken: began };
    let (mut was_woken, mut trouble) = (true, None);
    loop {
        let earlier_trouble = trouble.take();
        let watch = match line.tickets_in_the_way()? {
            Some(watch) => watch,
            None => match try_now(&mut line, &mut sample, was_woken && earlier_trouble.is_none()) {
                Ok(Answer::Granted(grant)) => return Ok((*grant, sample.node)),
                Ok(Answer::Blocked { watch, .. }) => watch,
                // A night's queue must not be lost to a driver that fails for two seconds.
                Err(error) if line.has_joined() && may_pass(&error) => {
                    trouble = Some(error.to_string());
                    line.set_stalled(matches!(error, AcquireError::OutOfService(_)));
                    Watch::default()
                }
                Err(error) => return Err(error),
            },
        };
        let (has_joined, is_news) = (line.has_joined(), trouble.is_some() && trouble != earlier_trouble);
        let mut explain = || trouble.clone().map_or_else(|| line.explain(&sample.node), WaitReason::trouble);
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(shortage(request, began.elapsed(), &explain().to_string()));
        }
        if has_joined {
            notice.show(request, is_news, &mut explain);
        }
        was_woken = line.sleep(watch, deadline);
        // A command is this very process, and thousands may wait, so they do not check.
        if !was_woken
            && matches!(&new.holder, Holder::Shell { process, .. } if process.liveness() == Liveness::Dead)
        {
            return Err(AcquireError::Impossible(format!("{} ended while it waited", new.holder)));
        }
    }
}

fn may_pass(error: &AcquireError) -> bool {
    matches!(
        error,
        AcquireError::OutOfService(_) | AcquireError::Device(_) | AcquireError::Pool(PoolError::Stuck(_))
    )
}

fn try_now(line: &mut InLine, sample: &mut DeviceSample, is_hand_off: bool) -> Result<Answer, AcquireError> {
    // A hand-off does not wait for the driver if the last tick has just asked it.
    if !is_hand_off || sample.taken.elapsed() > TICK + TICK / 4 {
        sample.renew(line, false)?;
    }
    match line.attempt(&sample.node)? {
        // The memory may be that of the holder that has just ended.
        Answer::Blocked { sees_memory: true, .. } if is_hand_off => {
            sample.renew(line, true)?;
            line.attempt(&sample.node)
        }
        answer => Ok(answer),
    }
}

struct DeviceSample<'a> {
    settings: &'a Settings,
    node: Node,
    taken: Instant,
}

impl DeviceSample<'_> {
    /// In a thread, because a slow driver must not make this waiter look stopped.
    fn renew(&mut self, line: &InLine, must_be_fresh: bool) -> Result<(), AcquireError> {
        if self.node.simulated {
            return Ok(());
        }
        let source = device_source(self.settings, Side::Users);
        self.node = match source.peek() {
            Known::Now(loaded) if !must_be_fresh => loaded?,
            _ => {
                let load = if must_be_fresh { Source::load_fresh } else { Source::load };
                let loading = wait::in_background(move || load(&source))?;
                loop {
                    let loaded = loading.recv_timeout(TICK);
                    line.stamp();
                    if !matches!(loaded, Err(RecvTimeoutError::Timeout)) {
                        break loaded.map_err(std::io::Error::other)??;
                    }
                }
            }
        };
        self.taken = Instant::now();
        Ok(())
    }
}
