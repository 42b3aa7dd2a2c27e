//! Runs another program for its output, under a deadline.

use super::process::{self, Process};
use super::{dir::retry, wait};
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The most that gpulock keeps in memory of a program's output or a saved answer.
pub const OUTPUT_LIMIT: usize = 16 << 20;
/// How much of a failed program's words go into the message.
const LONGEST_COMPLAINT: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error("cannot run {program}: {source}")]
    Unrunnable { program: String, source: io::Error },
    #[error("{program} gave no answer within {}", humantime::format_duration(*limit))]
    TimedOut { program: String, limit: Duration },
    #[error("{program} printed more than {} MiB", most >> 20)]
    TooLong { program: String, most: usize },
    #[error("{program} failed ({status}): {complaint}")]
    Failed { program: String, status: ExitStatus, complaint: String },
}

/// A started program. Dropping it kills the program and whatever that started.
struct Running {
    child: Child,
    reaped: bool,
}

/// A started program's standard output. Once past the deadline or the size limit, every read fails.
struct OutputStream {
    running: Running,
    deadline: Instant,
    bytes_left: usize,
    /// The start of the output and of standard error, to show if the program fails.
    first_output: Vec<u8>,
    first_errors: Vec<u8>,
}

/// The standard output of `command`, if it starts within `limit` and succeeds within `limit` of that. It runs
/// in `/`, with none of this process's descriptors. The caller decides its environment and standard input.
pub fn output(command: Command, limit: Duration) -> Result<Vec<u8>, ChildError> {
    let mut bytes = Vec::new();
    let mut answer = Reply::start(command, limit, OUTPUT_LIMIT)?;
    // `finish` meets any error again.
    let _ = answer.output.read_to_end(&mut bytes);
    answer.finish().map(|()| bytes)
}

/// What a program prints, to be read as it comes. Dropping this waits for the program's end, up to its deadline.
pub struct Reply {
    program: String,
    limit: Duration,
    most: usize,
    output: BufReader<OutputStream>,
}

impl Reply {
    /// Starts `command` as `output` does. It may print `most` bytes.
    pub fn start(command: Command, limit: Duration, most: usize) -> Result<Reply, ChildError> {
        let program = command.get_program().to_string_lossy().into_owned();
        let running = start(command, limit).map_err(|error| failure(error, program.clone(), limit, most))?;
        let output = BufReader::new(OutputStream {
            running,
            deadline: Instant::now() + limit,
            bytes_left: most + 1,
            first_output: Vec::new(),
            first_errors: Vec::new(),
        });
        Ok(Reply { program, limit, most, output })
    }

    pub fn reader(&mut self) -> &mut dyn BufRead {
        &mut self.output
    }

    /// Skips the rest of the output, and tells whether the program succeeded.
    pub fn finish(mut self) -> Result<(), ChildError> {
        let program = std::mem::take(&mut self.program);
        let status = self.wait().map_err(|error| failure(error, program.clone(), self.limit, self.most))?;
        let OutputStream { first_output, first_errors, .. } = self.output.get_ref();
        let words = if first_errors.is_empty() { first_output } else { first_errors };
        let complaint = String::from_utf8_lossy(words).trim().to_owned();
        if status.success() { Ok(()) } else { Err(ChildError::Failed { program, status, complaint }) }
    }

    fn wait(&mut self) -> io::Result<ExitStatus> {
        io::copy(&mut self.output, &mut io::sink())?;
        let OutputStream { running, deadline, .. } = self.output.get_mut();
        running.wait(*deadline)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // Past the deadline it reads nothing, but a program that ended in time still has to be reaped.
        if !self.output.get_ref().running.reaped && self.wait().is_err() {
            let _ = self.output.get_mut().running.child.try_wait();
        }
    }
}

fn failure(error: io::Error, program: String, limit: Duration, most: usize) -> ChildError {
    match error.kind() {
        io::ErrorKind::TimedOut => ChildError::TimedOut { program, limit },
        io::ErrorKind::FileTooLarge => ChildError::TooLong { program, most },
        _ => ChildError::Unrunnable { program, source: error },
    }
}

fn start(mut command: Command, limit: Duration) -> io::Result<Running> {
    // Asking for a folder makes a static build fork, which is slow; hooks are in `/` already.
    if !std::env::current_dir().is_ok_and(|folder| folder == std::path::Path::new("/")) {
        command.current_dir("/");
    }
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Hiding them here and not after a fork leaves `spawn` its faster `posix_spawn`.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    let inherited = inheritable_descriptors();
    set_descriptor_flags(&inherited, libc::FD_CLOEXEC);
    let running = spawn(command, limit);
    set_descriptor_flags(&inherited, 0);
    running
}

/// `Command::spawn` waits for the exec. That never comes on a dead network mount, or if the child is
/// stopped with this process's group just as it leaves the group, and so is not continued with it.
fn spawn(mut command: Command, limit: Duration) -> io::Result<Running> {
    const LOOK_EVERY: Duration = Duration::from_millis(100);
    let spawned = wait::in_background(move || command.spawn().map(|child| Running { child, reaped: false }))?;
    for _ in 0..=limit.as_millis() / LOOK_EVERY.as_millis() {
        match spawned.recv_timeout(LOOK_EVERY) {
            Ok(running) => return running,
            Err(_) => signal_children_before_exec(Signal::SIGCONT),
        }
    }
    signal_children_before_exec(Signal::SIGKILL);
    Err(io::ErrorKind::TimedOut.into())
}

fn signal_children_before_exec(signal: Signal) {
    let Some(own) = Process::current() else { return };
    for child in process::all().filter(|it| it.parent == own.pid && it.name == own.name) {
        let _ = kill(Pid::from_raw(child.pid), signal);
    }
}

fn inheritable_descriptors() -> Vec<RawFd> {
    let open = process::numbered_entries("/proc/self/fd");
    // SAFETY: F_GETFD only reads a flag, and fails on a number that is closed.
    open.filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0).collect()
}

fn set_descriptor_flags(descriptors: &[RawFd], flags: libc::c_int) {
    for &fd in descriptors {
        // SAFETY: the flag decides only what a later exec keeps open.
        unsafe { libc::fcntl(fd, libc::F_SETFD, flags) };
    }
}

impl Read for OutputStream {
    /// Empties standard error meanwhile, so that the program never blocks on it. Ends when both are closed.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Child { stdout, stderr, .. } = &mut self.running.child;
        while self.bytes_left > 0 {
            let pipes = [stdout.as_ref().map(AsFd::as_fd), stderr.as_ref().map(AsFd::as_fd)];
            let open: Vec<_> = pipes.into_iter().flatten().collect();
            if open.is_empty() {
                return Ok(0);
            }
            let ready = wait::ready(&open, self.deadline)?;
            if !ready.contains(&true) || Instant::now() >= self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            if stdout.is_none() || !ready[0] {
                read_pipe(stderr, buffer, &mut self.first_errors)?;
            } else if let length @ 1.. = read_pipe(stdout, buffer, &mut self.first_output)? {
                self.bytes_left = self.bytes_left.saturating_sub(length);
                return Ok(length);
            }
        }
        Err(io::ErrorKind::FileTooLarge.into())
    }
}

/// Reads once from an open pipe, and closes it at its end. Its first bytes are copied to `first`.
fn read_pipe(pipe: &mut Option<impl Read>, buffer: &mut [u8], first: &mut Vec<u8>) -> io::Result<usize> {
    let length = pipe.as_mut().map_or(Ok(0), |pipe| retry(|| pipe.read(buffer)))?;
    pipe.take_if(|_| length == 0);
    first.extend_from_slice(&buffer[..length.min(LONGEST_COMPLAINT - first.len())]);
    Ok(length)
}

impl Running {
    fn wait(&mut self, deadline: Instant) -> io::Result<ExitStatus> {
        // Closed pipes nearly always mean that the exit is microseconds away. Old kernels have no event for it.
        let exit = process::exit_signal(self.child.id() as i32).ok();
        let exit: Vec<_> = exit.iter().map(AsFd::as_fd).collect();
        loop {
            if let Some(status) = self.child.try_wait()? {
                self.reaped = true;
                return Ok(status);
            }
            if Instant::now() >= deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            wait::ready(
                &exit,
                if exit.is_empty() { Instant::now() + Duration::from_millis(1) } else { deadline },
            )?;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // No wait: a process stuck in a driver does not die.
        if !self.reaped {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        }
    }
}
