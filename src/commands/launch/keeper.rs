//! The process that starts the cluster, watches it, and stops it.
//!
//! It is the launcher's child but not in its process group, so it outlives whatever kills the
//! launcher. It shares the launcher's lifeline, so the hold lasts until it has seen the last process go.

use super::member::{LauncherState, Member};
use super::ports::Port;
use super::{ClusterEnd, GRACE, IDLE, LaunchError, Plan};
use crate::sys::family::{self, Family};
use crate::sys::{inbox::Inbox, wait};
use nix::unistd::{Pid, setpgid};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Keeper<'a> {
    pub plan: &'a Plan<'a>,
    pub original: &'a LauncherState,
    pub inbox: &'a Inbox,
    /// Readable when the launcher has died or wants the cluster stopped. Takes the report.
    pub launcher: UnixStream,
    /// By rank.
    pub ports: &'a [Port],
}

impl Keeper<'_> {
    pub fn run(mut self, ranks: Vec<Member>, client: Option<Member>) -> ! {
        // Under another name, `killall -9 gpulock` leaves this process to stop the cluster.
        let _ = nix::sys::prctl::set_name(c"gpu-cluster");
        let own = Pid::from_raw(0);
        let family = setpgid(own, own).map_err(Into::into).and_then(|()| Family::found());
        let (family, ending) = match family {
            Ok(family) => (Some(family), self.watch(ranks, client)),
            Err(error) => (None, Err(LaunchError::at("watch over processes")(error))),
        };
        let ending = ending.unwrap_or_else(|error| ClusterEnd::Broken(error.to_string()));
        let _ = self.launcher.write_all(&serde_json::to_vec(&ending).unwrap_or_default());
        family.inspect(|family| family.stop(GRACE));
        std::process::exit(0)
    }

    fn watch(
        &self,
        ranks: Vec<Member>,
        mut waiting_client: Option<Member>,
    ) -> Result<ClusterEnd, LaunchError> {
        let start = |member: Member| member.start(self.plan, self.original, self.inbox);
        let mut running = Vec::new();
        for (rank, member) in ranks.into_iter().enumerate() {
            if let Some(ending) = self.sleep(Duration::ZERO)? {
                return Ok(ending);
            }
            running.push((start(member)?, rank));
        }
        let deadline = Instant::now() + self.plan.cluster.ready_limit;
        let mut listening = 0;
        let mut client = None;
        loop {
            while let Some((pid, status)) = family::reap() {
                if client == Some(pid) {
                    return Ok(ClusterEnd::of_client(status));
                }
                let Some(at) = running.iter().position(|&(known, _)| known == pid) else { continue };
                let (_, rank) = running.swap_remove(at);
                if !status.success() {
                    return Ok(ClusterEnd::of_rank(rank, status));
                }
                if waiting_client.is_some() {
                    return Err(LaunchError::EndedEarly(rank));
                }
            }
            if running.is_empty() && client.is_none() {
                return Ok(ClusterEnd::Exited { code: 0, remark: None });
            }
            if waiting_client.is_some() {
                listening += self.ports[listening..].iter().take_while(|port| port.accepts()).count();
                match self.ports.get(listening) {
                    None => client = waiting_client.take().map(start).transpose()?,
                    Some(&Port { address, .. }) if Instant::now() >= deadline => {
                        return Err(LaunchError::Deaf {
                            rank: listening,
                            address,
                            limit: self.plan.cluster.ready_limit,
                        });
                    }
                    Some(_) => {}
                }
            }
            if let Some(ending) = self.sleep(if waiting_client.is_some() { PROBE_INTERVAL } else { IDLE })? {
                return Ok(ending);
            }
        }
    }

    /// Until a child ends, or for `limit`. Returns an ending if the cluster is to be stopped.
    fn sleep(&self, limit: Duration) -> Result<Option<ClusterEnd>, LaunchError> {
        let max_time = self.plan.layout.request.max_time;
        let time_left = max_time.map_or(limit, |it| it.saturating_sub(self.plan.granted.elapsed()));
        if let Some(max_time) = max_time.filter(|_| time_left.is_zero()) {
            return Ok(Some(ClusterEnd::at_max_time(max_time)));
        }
        let wake = Instant::now() + limit.min(time_left);
        let ready = wait::ready(&[self.launcher.as_fd(), self.inbox.as_fd()], wake);
        let is_dismissed = ready.map_err(LaunchError::at("watch over processes"))?[0];
        let signalled = self.inbox.take().map(|signal| ClusterEnd::by_signal(signal as i32));
        Ok(signalled.or(is_dismissed.then_some(ClusterEnd::Exited { code: 0, remark: None })))
    }
}
