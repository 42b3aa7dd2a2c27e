//! A process of root's that sleeps until a job's shepherd ends, and then does what an epilog would.
//!
//! Grid Engine runs no epilog for a parallel job's tasks, and skips it for others when their folder is gone.
//! If the watcher is killed, the next hook finds the hold dead and cleans up.

use super::confine::{self, Confinement};
use super::{journal, release};
use crate::model::record::Until;
use crate::pool::{Pool, hold::Hold};
use crate::scheduler::Scheduler;
use crate::settings::Settings;
use crate::sys::privilege::Root;
use crate::sys::process::{self, Liveness, ProcessId};
use crate::sys::{start, wait};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Call this before the prolog, while there is no other thread.
pub fn start(root: Root, settings: &Settings, scheduler: &dyn Scheduler) {
    let Until::SupervisorEnds { process: shepherd, .. } = scheduler.job().until else { return };
    let prolog = ProcessId::current();
    let cgroups = Confinement::cgroups_of(settings, scheduler);
    start::in_daemon(|| {
        wait_for(prolog);
        watch(root, settings, scheduler, shepherd, &cgroups);
    });
}

fn watch(
    root: Root,
    settings: &Settings,
    scheduler: &dyn Scheduler,
    shepherd: ProcessId,
    cgroups: &[PathBuf],
) {
    let is_the_jobs = |hold: &Hold| hold.record.holder.process() == Some(shepherd);
    let hold = || Pool::Jobs.scan(settings).ok()?.holds.into_iter().find(is_the_jobs);
    // While this is open no other hook takes the hold for dead, so the GPUs wait for the clean-up.
    let lifeline = hold().filter(|it| !it.record.devices.is_empty()).and_then(|it| it.take_lifeline());
    if lifeline.is_none() && !cgroups.iter().any(|path| path.exists()) {
        return;
    }
    if ends_by_itself(shepherd, scheduler.exit_status_file()) {
        match confine::dissolve(root, cgroups, shepherd) {
            Ok(()) => return super::epilog(root, settings, scheduler),
            Err(error) => journal::warn(settings, error),
        }
    }
    // The job of a shepherd that was killed runs on, and keeps its GPUs.
    drop(lifeline);
    while hold().is_some() || confine::remove_if_empty(root, cgroups).is_err() {
        sleep(Duration::from_secs(1));
    }
    release::reconcile(root, settings).unwrap_or_else(|error| journal::warn(settings, error));
}

/// Waits for the shepherd's end. False if it was killed, in which case it wrote no exit status.
fn ends_by_itself(shepherd: ProcessId, exit_status: Option<PathBuf>) -> bool {
    // The shepherd makes the file soon after its start. It is opened then, since execd removes it at the end.
    let file = loop {
        let has_ended = shepherd.liveness() == Liveness::Dead;
        match exit_status.as_ref().and_then(|path| File::open(path).ok()) {
            None if !has_ended => sleep(Duration::from_millis(20)),
            file => break file,
        }
    };
    wait_for(shepherd);
    file.is_some_and(|file| file.metadata().is_ok_and(|it| it.len() > 0))
}

fn wait_for(process: ProcessId) {
    // Kernels before 5.3 cannot signal a process's end, so there it looks again and again.
    let signal = process::exit_signal(process.pid).ok();
    let interval = Duration::from_millis(if signal.is_some() { 60_000 } else { 100 });
    while process.liveness() != Liveness::Dead {
        let _ = wait::ready(signal.as_ref().map(AsFd::as_fd).as_slice(), Instant::now() + interval);
    }
}
