//! Runs a command under `--max-time`.
//!
//! The process that the user started stands in for the command: it passes signals on, and ends as the
//! command did. Its child, the timer, is the command's parent and adopts all that the command leaves behind.
//! Other users' turns rely on the limit, so if either of the two is killed, the other stops the command.

use super::error::CommandError;
use super::run;
use crate::sys::family::{self, Family};
use crate::sys::{background, inbox::Inbox, process::Pid, wait};
use crate::text::say;
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, getpid, getppid, getsid, setpgid};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// The exit status, as of `timeout`.
pub const TIME_IS_UP: u8 = 124;
/// Between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(3);
/// A process can be stuck in a driver, or be another user's. Beyond this the user is not kept waiting for it.
pub const STOP_LIMIT: Duration = Duration::from_secs(30);
const PASSED_ON: [Signal; 7] = {
    use Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]
};

#[derive(Serialize, Deserialize)]
enum TimerReport {
    CommandEnded {
        /// As `waitpid` gives it.
        status: i32,
        /// The timer stays for processes that the command left behind.
        stays: bool,
    },
    TimeIsUp,
}

pub fn remark(limit: Duration) -> String {
    format!("the command reached its --max-time of {}", humantime::format_duration(limit))
}

/// With `spares_daemons`, what outlives the command is not limited. Also returns in a child that cannot
/// become the command.
pub fn run(command: &mut Command, limit: Duration, spares_daemons: bool) -> Result<u8, CommandError> {
    let deadline = Instant::now() + limit;
    let failed = CommandError::TimeLimit;
    let family = Family::found().map_err(failed)?;
    let inbox = Inbox::open_for(PASSED_ON).map_err(failed)?;
    let (to_timer, to_stand_in) = UnixStream::pair().map_err(failed)?;
    if let Some(timer) = family::fork().map_err(failed)? {
        drop(to_stand_in);
        return StandIn { inbox, family, timer, line: to_timer }.see_out(limit, deadline);
    }
    drop(to_timer);
    let (family, timer) = (Family::found().map_err(failed)?, getpid());
    let Some(child) = family::fork().map_err(failed)? else {
        // This is all that is left of the limit if both other processes are killed at once.
        let _ = prctl::set_pdeathsig(Signal::SIGKILL);
        inbox.close();
        return Err(if getppid() == timer { run::exec(command) } else { CommandError::TimerKilled });
    };
    // Out of reach of what kills the command's process group, and of `killall -9 gpulock`.
    let _ = (setpgid(timer, timer), prctl::set_name(c"gpu-max-time"));
    Timer { inbox, family, line: to_stand_in, deadline }.run(child, spares_daemons)
}

struct StandIn {
    inbox: Inbox,
    family: Family,
    timer: Pid,
    line: UnixStream,
}

impl StandIn {
    fn see_out(self, limit: Duration, deadline: Instant) -> Result<u8, CommandError> {
        match self.wait_for_report(deadline + GRACE) {
            Some(TimerReport::CommandEnded { status, stays }) => {
                if !stays {
                    self.reap_timer();
                }
                return Ok(self.end_like(ExitStatus::from_raw(status)));
            }
            Some(TimerReport::TimeIsUp) => self.reap_timer(),
            None => {
                let is_early = Instant::now() < deadline;
                self.family.stop(GRACE);
                if is_early {
                    return Err(CommandError::TimerKilled);
                }
            }
        }
        say(remark(limit));
        Ok(TIME_IS_UP)
    }

    /// Passes signals on meanwhile. `None` if the timer has died, or is still silent at `latest`.
    fn wait_for_report(&self, latest: Instant) -> Option<TimerReport> {
        // A terminal signals the command as well, except that it tells only a session's leader of a hang-up.
        let is_ours_alone = |signal| signal == Signal::SIGHUP && getsid(None) == Ok(getpid());
        loop {
            if wait::ready(&[self.line.as_fd(), self.inbox.as_fd()], latest).ok()?[0] {
                return serde_json::Deserializer::from_reader(&self.line).into_iter().next()?.ok();
            }
            if Instant::now() >= latest {
                return None;
            }
            for arrival in self.inbox.arrivals().filter(|it| !it.is_from_kernel || is_ours_alone(it.signal)) {
                let _ = (&self.line).write_all(&[arrival.signal as u8]);
            }
        }
    }

    fn reap_timer(&self) {
        match wait::ready(&[self.line.as_fd()], Instant::now() + STOP_LIMIT) {
            Ok(ready) if ready[0] => drop(nix::sys::wait::waitpid(unistd::Pid::from_raw(self.timer), None)),
            _ => say("some processes will not die; the GPUs stay held until they do (see `gpulock status`)"),
        }
    }

    fn end_like(&self, status: ExitStatus) -> u8 {
        if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
            // A core file of this process would replace the command's.
            let _ = (setrlimit(Resource::RLIMIT_CORE, 0, 0), prctl::set_dumpable(false));
            self.inbox.die_of(signal);
        }
        family::exit_code(status)
    }
}

struct Timer {
    inbox: Inbox,
    family: Family,
    /// Brings the signals for the command, ends when the stand-in does, and takes the report.
    line: UnixStream,
    deadline: Instant,
}

impl Timer {
    fn run(self, command: Pid, spares_daemons: bool) -> ! {
        match self.wait_for(command) {
            Ok(Some(status)) => {
                let stays = !spares_daemons && !family::is_childless();
                // From here the hold lasts as it does without a limit: while a process has its lifeline.
                background::let_go(&[self.line.as_fd(), self.inbox.as_fd()]);
                self.report(&TimerReport::CommandEnded { status: status.into_raw(), stays });
                if !stays {
                    std::process::exit(0);
                }
                self.wait_for_the_rest();
            }
            Ok(None) => self.report(&TimerReport::TimeIsUp),
            Err(_stand_in_has_died) => {}
        }
        self.family.stop(GRACE);
        std::process::exit(0)
    }

    /// `None` if the time is up first.
    fn wait_for(&self, command: Pid) -> io::Result<Option<ExitStatus>> {
        loop {
            let ended: Vec<_> = std::iter::from_fn(family::reap).collect();
            let status = ended.iter().find(|(pid, _)| *pid == command).map(|&(_, status)| status);
            if status.is_some() || Instant::now() >= self.deadline {
                return Ok(status);
            }
            if wait::ready(&[self.line.as_fd(), self.inbox.as_fd()], self.deadline)?[0] {
                let mut signal = [0];
                (&self.line).read_exact(&mut signal)?;
                let _ = kill(unistd::Pid::from_raw(command), Signal::try_from(i32::from(signal[0]))?);
            }
            self.inbox.take();
        }
    }

    fn wait_for_the_rest(&self) {
        while !family::is_childless() && Instant::now() < self.deadline {
            let _ = wait::ready(&[self.inbox.as_fd()], self.deadline);
            self.inbox.take();
            while family::reap().is_some() {}
        }
    }

    fn report(&self, report: &TimerReport) {
        let _ = (&self.line).write_all(&serde_json::to_vec(report).unwrap_or_default());
    }
}
