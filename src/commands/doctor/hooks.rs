//! What the program that a scheduler names as a hook turns out to be.

use super::Finding;
use crate::sys::{self, dir::is_roots_alone};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SCRIPT_LIMIT: u64 = 1 << 20;
const SAFE_FOLDER: &str = "/usr/local/bin";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Gpulock,
    /// A site's script that calls gpulock.
    Caller,
    /// A script that hands out GPUs by itself.
    Older,
    Other,
    /// The scheduler cannot start it.
    Missing,
}

impl Program {
    pub fn at(path: &Path) -> Program {
        let is_runnable =
            |real: &Path| real.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
        let Some(real) = path.canonicalize().ok().filter(|real| is_runnable(real)) else {
            return Program::Missing;
        };
        if real.ends_with("gpulock") {
            return Program::Gpulock;
        }
        let mut bytes = Vec::new();
        let _ = std::fs::File::open(real).and_then(|file| file.take(SCRIPT_LIMIT).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let has = |word| text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains(word));
        match () {
            _ if has("gpulock") => Program::Caller,
            _ if ["lock-gpu", "SGE_GPU"].into_iter().any(has) => Program::Older,
            _ => Program::Other,
        }
    }

    pub fn runs_gpulock(self) -> bool {
        matches!(self, Program::Gpulock | Program::Caller)
    }
}

/// Adds the step that makes a site's own hook run `command` too.
pub fn call_from(finding: Finding, hook: &Path, command: &str) -> Finding {
    let mut start = [0; 4];
    let _ = std::fs::File::open(hook).and_then(|mut file| file.read_exact(&mut start));
    match &start {
        b"\x7fELF" => {
            finding.note(format_args!("name a script that runs {}, and then: {command}", hook.display()))
        }
        _ => finding.add(hook, format_args!("{command} || exit")).note("put that before any exit or exec"),
    }
}

/// The gpulock that hooks should name: this one, unless it has to be installed first.
pub fn program() -> String {
    let own = sys::own_program();
    if is_fit(Path::new(&own)) { own } else { format!("{SAFE_FOLDER}/gpulock") }
}

/// Root runs the hooks, and so do the jobs' owners.
fn is_fit(program: &Path) -> bool {
    let is_open = |part: &Path| part.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
    is_roots_alone(program) && program.ancestors().all(is_open)
}

/// Comes before the fixes that name `program()`.
pub fn installation() -> Option<Finding> {
    let own = sys::own_program();
    (program() != own).then(|| {
        Finding::advice(format_args!(
            "{own} is no place for a hook: only root may change it, and all must reach it"
        ))
        .run(&["install", "-m", "755", &own, &format!("{own}-probe"), SAFE_FOLDER])
    })
}

/// Only advice, because sites often keep their hooks in a folder of the scheduler's admin user.
pub fn unguarded(hook: &str, path: &Path) -> Option<Finding> {
    let is_open = |part: &&Path| part.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o1002 == 0o002);
    let real = path.canonicalize().ok()?;
    let part = path.ancestors().chain(real.ancestors()).find(is_open)?.to_string_lossy();
    Some(
        Finding::advice(format_args!("root runs {hook}, and others than root can change {part}"))
            .note("move the program to a folder of root's, or:")
            .run(&["chown", "root", &part])
            .run(&["chmod", "o-w", &part]),
    )
}
