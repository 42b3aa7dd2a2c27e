//! Turns the pids that a driver reports into processes that can be recognised later.

use crate::model::node::GpuProcess;
use crate::sys::process::{Liveness, Pid, Process, ProcessId, pid_namespace};
use std::collections::BTreeSet;

/// Where the kernel cuts a process's name.
const NAME_LIMIT: usize = 15;

pub fn describe(pids: impl IntoIterator<Item = u32>) -> Vec<GpuProcess> {
    let pids: BTreeSet<_> = pids.into_iter().filter_map(|pid| Pid::try_from(pid).ok()).collect();
    pids.into_iter().filter_map(one).collect()
}

fn one(pid: Pid) -> Option<GpuProcess> {
    let Some(process) = Process::of(pid) else {
        // Under `hidepid` another user's process has no name, but it is there.
        let id = ProcessId { pid, started: 0, namespace: pid_namespace() };
        return (id.liveness() != Liveness::Dead).then(|| GpuProcess {
            id,
            name: "unknown".into(),
            uid: None,
            hold_variable: None,
        });
    };
    Some(GpuProcess {
        id: process.id(),
        name: full_name(&process),
        uid: process.real_uid(),
        hold_variable: None,
    })
}

/// Reads the command line only if it must, because that waits for a process that is stuck.
fn full_name(process: &Process) -> String {
    let title = if process.name.len() < NAME_LIMIT { String::new() } else { process.title() };
    let program = title.split(' ').next().and_then(|path| path.rsplit('/').next());
    program.filter(|name| name.starts_with(&process.name)).unwrap_or(&process.name).chars().take(64).collect()
}
