//! The process that the user started: it prepares the cluster, forks the keeper, and sees both out.

use super::directory::Directory;
use super::keeper::Keeper;
use super::member::{LauncherState, Member};
use super::ports::Port;
use super::relay::Relay;
use super::{ClusterEnd, GRACE, IDLE, LaunchError, Plan, STOP_LIMIT};
use crate::sys::family::{self, Family};
use crate::sys::{inbox::Inbox, process::Pid, wait};
use crate::text::say;
use nix::sys::signal::Signal;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// How long a launcher that was told to end waits for a stalled reader of its output.
const OUTPUT_LIMIT: Duration = Duration::from_secs(1);

/// Returns the status to exit with, once no process of the cluster is left.
pub(super) fn run(plan: &Plan) -> Result<u8, LaunchError> {
    let failed = || LaunchError::at("start the cluster");
    let original = LauncherState::save().map_err(failed())?;
    let all_ports = Port::reserve(1 + plan.layout.ranks)?;
    let (master, ports) = (all_ports[0].address, &all_ports[1..]);
    let directory = Directory { ranks: ports.iter().map(|port| port.address).collect(), master };

    let mut sources = Vec::new();
    let rank = |rank| Member::rank(plan, rank, directory.rank(rank, &plan.cluster.command), &mut sources);
    let ranks = (0..ports.len()).map(rank).collect::<io::Result<Vec<_>>>().map_err(failed())?;
    let client =
        plan.cluster.client.as_deref().map(|line| Member::client(directory.client(line), &mut sources));
    let client = client.transpose().map_err(failed())?;

    let family = Family::found().map_err(failed())?;
    let inbox = Inbox::open().map_err(failed())?;
    let (line, launcher) = UnixStream::pair().map_err(failed())?;
    let Some(keeper) = family::fork().map_err(failed())? else {
        drop((line, sources));
        Keeper { plan, original: &original, inbox: &inbox, launcher, ports }.run(ranks, client)
    };
    drop((launcher, ranks, client));
    let relay = Relay::start(sources).map_err(failed())?;
    Launcher { inbox, signal: None }.see_out(keeper, &line, relay, &family)
}

struct Launcher {
    inbox: Inbox,
    /// The first that asked this process to end.
    signal: Option<Signal>,
}

impl Launcher {
    fn see_out(
        mut self,
        keeper: Pid,
        line: &UnixStream,
        mut relay: Relay,
        family: &Family,
    ) -> Result<u8, LaunchError> {
        while self.signal.is_none() && !self.sleep(&[line.as_fd(), relay.ended()], Instant::now() + IDLE)? {}
        let _ = line.shutdown(Shutdown::Write);

        let deadline = Instant::now() + STOP_LIMIT;
        let status = loop {
            let status = std::iter::from_fn(family::reap).find(|&(pid, _)| pid == keeper).map(|it| it.1);
            if status.is_some() || Instant::now() >= deadline {
                break status;
            }
            self.sleep(&[], deadline)?;
        };
        let was_killed = status.is_some_and(|status| !status.success());
        if was_killed {
            family.stop(GRACE);
        }

        relay.wind_up();
        let is_written = self.wait_for_output(&relay)?;
        if status.is_none() && is_written {
            say("some processes will not die; the GPUs stay held until they do (see `gpulock status`)");
        }
        // Ctrl-C reaches the ranks too, so it comes before what they did about it.
        if let Some(signal) = self.signal {
            self.inbox.die_of(signal);
            return conclude(ClusterEnd::by_signal(signal as i32));
        }
        // Nothing is left to stop, and a last message can stall like any other output.
        self.inbox.close();
        match relay.join() {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                return conclude(ClusterEnd::by_signal(Signal::SIGPIPE as i32));
            }
            written => written.map_err(LaunchError::at("write the output"))?,
        }
        let _ = line.set_nonblocking(true);
        let report = serde_json::Deserializer::from_reader(line).into_iter().next().and_then(Result::ok);
        conclude(report.ok_or(LaunchError::KeeperKilled)?)
    }

    /// False if a signal cut the wait short.
    fn wait_for_output(&mut self, relay: &Relay) -> Result<bool, LaunchError> {
        while self.signal.is_none() {
            if self.sleep(&[relay.ended()], Instant::now() + IDLE)? {
                return Ok(true);
            }
        }
        let ready = wait::ready(&[relay.ended()], Instant::now() + OUTPUT_LIMIT);
        Ok(ready.is_ok_and(|ready| ready[0]))
    }

    /// Until `deadline`, a signal, a child's end or one of `events`. True for the last.
    fn sleep(&mut self, events: &[BorrowedFd], deadline: Instant) -> Result<bool, LaunchError> {
        let ready = wait::ready(&[&[self.inbox.as_fd()], events].concat(), deadline);
        self.signal = self.signal.or(self.inbox.take());
        Ok(ready.map_err(LaunchError::at("watch over processes"))?[1..].contains(&true))
    }
}

fn conclude(ending: ClusterEnd) -> Result<u8, LaunchError> {
    match ending {
        ClusterEnd::Exited { code, remark } => {
            remark.into_iter().for_each(say);
            Ok(code)
        }
        ClusterEnd::Broken(message) => Err(LaunchError::Reported(message)),
    }
}
