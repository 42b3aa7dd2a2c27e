//! One process of the cluster, and its part of the hold.

use super::relay::{RelayedPipe, Stream};
use super::{LaunchError, Plan};
use crate::acquire::{NewHold, booked};
use crate::commands::exports;
use crate::device::has_amd_driver;
use crate::model::{record::Holder, request::Request, scope::Scope, variables};
use crate::pool::{Side, format::new_id};
use crate::sys::process::{Pid, ProcessId};
use crate::sys::{family, inbox::Inbox, mark};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::{prctl, signal::Signal};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// What the launcher was started with and changes, for the members to start with too.
pub struct LauncherState {
    group: Pid,
    open_files: (rlim_t, rlim_t),
}

impl LauncherState {
    /// Also makes room for the pipes of a large cluster.
    pub fn save() -> io::Result<LauncherState> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(LauncherState { group: nix::unistd::getpgrp().as_raw(), open_files: (soft, hard) })
    }
}

pub struct Member<'a> {
    command: Command,
    /// For `status`.
    name: String,
    devices: &'a [usize],
}

impl<'a> Member<'a> {
    /// Adds its streams to `sources`.
    pub(super) fn rank(
        plan: &'a Plan,
        rank: usize,
        mut command: Command,
        sources: &mut Vec<RelayedPipe>,
    ) -> io::Result<Self> {
        let label = format!("[{rank}] ");
        command.stdin(Stdio::null());
        command.stdout(relayed(Stream::Output, &label, sources)?);
        command.stderr(relayed(Stream::Errors, &label, sources)?);
        let devices = plan.layout.devices_of(rank, &plan.positions);
        Ok(Member { command, name: format!("rank {rank}"), devices })
    }

    /// It keeps the terminal, for prompts. Elsewhere it is relayed, so that no rank cuts into its lines.
    pub fn client(mut command: Command, sources: &mut Vec<RelayedPipe>) -> io::Result<Self> {
        if !io::stdout().is_terminal() {
            command.stdout(relayed(Stream::Output, "", sources)?);
        }
        if !io::stderr().is_terminal() {
            command.stderr(relayed(Stream::Errors, "", sources)?);
        }
        Ok(Member { command, name: "client".into(), devices: &[] })
    }

    /// Starts the process inside a hold of its own, which divides the cluster's. In the cluster's
    /// hold itself, a `gpulock run` in one rank would wait for that of a rank on the same device.
    pub(super) fn start(
        mut self,
        plan: &Plan,
        original: &LauncherState,
        inbox: &Inbox,
    ) -> Result<Pid, LaunchError> {
        let failed = || LaunchError::at("start a process");
        let id = new_id();
        let variables = variables::granting(&plan.node, self.devices, &id, plan.style, has_amd_driver);
        let part = plan.hold.record.fraction() * plan.layout.part.as_f64();
        self.command.envs(variables::sizing(&plan.node, self.devices, part));
        exports::give(&mut self.command, &crate::device::apptainer::with_env_file(variables), plan.settings);
        // The hold names the process, so the process exists first, and waits at this gate.
        let (mut gate, mut opener) = io::pipe().map_err(failed())?;
        let Some(pid) = family::fork().map_err(failed())? else {
            drop(opener);
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = setrlimit(Resource::RLIMIT_NOFILE, original.open_files.0, original.open_files.1);
            inbox.close();
            mark::set(0, Some(&id));
            let is_admitted = gate.read_exact(&mut [0]).is_ok();
            // In the launcher's group, Ctrl-Z and the terminal work as for any command.
            let command = self.command.process_group(original.group);
            std::process::exit(if is_admitted { (plan.cluster.exec)(command).into() } else { 1 });
        };
        let process = ProcessId::of(pid).ok_or_else(|| failed()(io::ErrorKind::NotFound.into()))?;
        let holder = Holder::Command { process, program: self.name, ends_with_process: false };
        let inside = Scope::inside(&plan.hold.record).lineage;
        let new = NewHold { id, inside, ..NewHold::new(Side::Users, holder, plan.style) };
        let uuids = self.devices.iter().map(|&at| plan.node.devices[at].uuid.clone()).collect();
        let request = Request::settled(uuids, plan.layout.part);
        booked::take(plan.settings, plan.node.clone(), &request, &new, Duration::ZERO, &mut Vec::new())?;
        opener.write_all(&[0]).map_err(failed())?;
        Ok(pid)
    }
}

fn relayed(stream: Stream, label: &str, sources: &mut Vec<RelayedPipe>) -> io::Result<Stdio> {
    let (source, writer) = RelayedPipe::new(stream, label)?;
    sources.push(source);
    Ok(writer.into())
}
