//! Reads other processes' command lines and environments, under a deadline.
//!
//! Both lie in the process's own memory, so a read waits while that process is stuck, as on a dead NFS
//! mount, and may not even be killable. A stuck thread would keep the probe's pipes and lock open.
//! The probe therefore starts a second copy of itself, the reader, which has neither and can be left behind.

use crate::model::node::GpuProcess;
use crate::model::variables::{CUDA, HOLD};
use crate::sys::process::{self, Pid};
use crate::sys::wait;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// For all the processes together.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// Where the kernel cuts a process's name.
const KERNEL_NAME_LIMIT: usize = 15;
/// Bounds what a process can make the probe print.
const MOST_CHARACTERS: usize = 64;

/// What was read from one process. `None` is what could not be read.
#[derive(Serialize, Deserialize)]
pub struct ProcessDetails {
    pid: Pid,
    /// The program's name on the command line, without its folder.
    pub program: Option<String>,
    hold_variable: Option<String>,
    /// Its `CUDA_VISIBLE_DEVICES`; also `None` if it has none.
    pub device_list: Option<String>,
}

impl ProcessDetails {
    pub fn add_to(&self, process: &mut GpuProcess) {
        process.hold_variable.clone_from(&self.hold_variable);
        if let Some(program) = &self.program
            && process.name.len() == KERNEL_NAME_LIMIT
            && program.starts_with(&process.name)
        {
            process.name.clone_from(program);
        }
    }
}

/// The details of those of `pids` that could be read in time. The reader holds `lock` for as long as it
/// lives, so that one which cannot be killed is not joined by another at every sample.
pub fn details(pids: &BTreeSet<Pid>, lock: impl FnOnce() -> Option<File>) -> BTreeMap<Pid, ProcessDetails> {
    if pids.is_empty() {
        return BTreeMap::new();
    }
    ask_reader(pids, lock()).unwrap_or_default()
}

fn ask_reader(pids: &BTreeSet<Pid>, lock: Option<File>) -> io::Result<BTreeMap<Pid, ProcessDetails>> {
    let deadline = Instant::now() + TIME_LIMIT;
    let input = lock.map(|file| wait::lock(file, TIME_LIMIT)).transpose()?.map_or(Stdio::null(), Stdio::from);
    let (output, readers_end) = io::pipe()?;
    let (sender, receiver) = mpsc::channel();
    let mut lines = BufReader::new(output).lines().map_while(Result::ok);
    thread::Builder::new().spawn(move || lines.try_for_each(|line| sender.send(line)))?;
    let mut reader = Command::new(std::env::current_exe()?)
        .arg("--read")
        .args(pids.iter().map(Pid::to_string))
        .stdin(input)
        .stdout(readers_end)
        .stderr(Stdio::null())
        .spawn()?;
    let next_line = || receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    let answers = std::iter::from_fn(next_line).filter_map(|line| serde_json::from_str(&line).ok());
    let found: BTreeMap<_, _> = answers.map(|details: ProcessDetails| (details.pid, details)).collect();
    let _ = reader.kill();
    // Only a reader that has read everything is sure to end.
    if found.len() == pids.len() {
        let _ = reader.wait();
    }
    Ok(found)
}

/// The reader itself: prints a line for each process. Each has a thread, so a stuck one holds up no other.
pub fn print_details(pids: &[Pid]) {
    // For a reader whose probe was killed.
    nix::unistd::alarm::set(TIME_LIMIT.as_secs() as u32 + 2);
    thread::scope(|scope| {
        for &pid in pids {
            let print = move || {
                let line = serde_json::to_string(&read(pid))?;
                writeln!(io::stdout(), "{line}")
            };
            let _ = thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, print);
        }
    });
}

fn read(pid: Pid) -> ProcessDetails {
    let file = |name| process::read(format!("/proc/{pid}/{name}")).ok();
    let cut = |text: &str| text.chars().take(MOST_CHARACTERS).collect::<String>();
    let environment = file("environ");
    let variable = |name: &str| {
        environment.as_ref()?.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    };
    ProcessDetails {
        pid,
        program: file("cmdline").and_then(|line| line.split(['\0', ' ']).next()?.rsplit('/').next().map(cut)),
        hold_variable: environment.as_ref().map(|_| cut(variable(HOLD).unwrap_or_default())),
        device_list: variable(CUDA).map(String::from),
    }
}
