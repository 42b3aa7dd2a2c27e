//! Finds the shell that will evaluate this process's output. It is often not the parent.

use crate::commands::shell::dialect::Dialect;
use crate::sys::open_files::{Access, FileId};
use crate::sys::process::{self, Pid, Process, ProcessId};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// Programs that start a command and pass its output through.
const WRAPPERS: [&str; 9] =
    ["timeout", "time", "sudo", "doas", "setsid", "flock", "strace", "ltrace", "xargs"];

pub struct Shell {
    pub id: ProcessId,
    pub parent: Option<Pid>,
    pub program: String,
    /// `None` for a program that is no shell.
    pub dialect: Option<Dialect>,
    /// Its own output is captured, so it may only pass the lines on to another shell and end.
    pub may_be_a_go_between: bool,
}

impl Shell {
    pub fn with_pid(pid: Pid) -> Option<Shell> {
        let Some(process) = Process::of(pid) else {
            let id = ProcessId::of(pid)?;
            return Some(Shell {
                id,
                parent: None,
                program: "unknown".into(),
                dialect: None,
                may_be_a_go_between: false,
            });
        };
        (!process.ended).then(|| Shell::of(&process))
    }

    /// The ancestor that reads standard output, or failing that the nearest one that is no wrapper.
    pub fn evaluating() -> Option<Shell> {
        let pipe = std::fs::metadata("/proc/self/fd/1").ok().filter(|output| output.file_type().is_fifo());
        let pipe = pipe.as_ref().map(FileId::of);
        // csh lets the last program of a pipeline be the parent of the others.
        let is_filter = |it: &Process| {
            pipe.is_some() && FileId::of_descriptor(it.pid, 0) == pipe && dialect(it).is_none()
        };
        let candidates = || process::ancestors().filter(|it| !is_wrapper(it) && !is_filter(it));
        let reader = pipe.and_then(|pipe| {
            candidates().find(|it| pipe.is_open_in(it.pid, Access::Read, |name| name.is_relative()))
        });
        match reader.or_else(|| candidates().next()) {
            Some(process) => Some(Shell {
                may_be_a_go_between: is_captured(&process) || is_csh_under_csh(&process),
                ..Shell::of(&process)
            }),
            None => Shell::with_pid(nix::unistd::getppid().as_raw()),
        }
    }

    fn of(process: &Process) -> Shell {
        Shell {
            id: process.id(),
            parent: Some(process.parent),
            program: process.name.clone(),
            dialect: dialect(process),
            may_be_a_go_between: false,
        }
    }
}

fn is_wrapper(process: &Process) -> bool {
    WRAPPERS.contains(&process.name.as_str())
}

/// By the program, since a script's process takes the script's name.
fn dialect(process: &Process) -> Option<Dialect> {
    let program = process.program().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let name = program.as_deref().and_then(|name| name.split(['-', ' ']).next());
    name.and_then(Dialect::of_shell).or_else(|| Dialect::of_shell(&process.name))
}

/// Whether a shell above `process` has turned its output into a pipe, or as ksh does, a deleted file.
fn is_captured(process: &Process) -> bool {
    let Ok(output) = std::fs::metadata(format!("/proc/{}/fd/1", process.pid)) else { return false };
    let kind = output.file_type();
    let shells =
        process.clone().and_ancestors().skip(1).take_while(|it| is_wrapper(it) || dialect(it).is_some());
    (kind.is_fifo() || kind.is_socket() || (kind.is_file() && output.nlink() == 0))
        && shells.into_iter().any(|shell| {
            FileId::of_descriptor(shell.pid, 1).is_some_and(|own| own != FileId::of(&output))
                || is_ksh(&shell)
        })
}

/// It may be a fork that is about to become the last program of a pipeline, and has yet to move its streams.
fn is_csh_under_csh(process: &Process) -> bool {
    let is_csh = |it: &Process| Dialect::of_shell(&it.name).or_else(|| dialect(it)) == Some(Dialect::Csh);
    is_csh(process) && Process::of(process.parent).is_some_and(|parent| is_csh(&parent))
}

/// ksh captures without a subshell, by pointing its own output at the file.
fn is_ksh(process: &Process) -> bool {
    process
        .program()
        .is_some_and(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ksh")))
}
