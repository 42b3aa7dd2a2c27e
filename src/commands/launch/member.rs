//! One process of the cluster, and its part of the hold.

use super::relay::{Source, Stream};
use super::{LaunchError, Plan};
use crate::acquire::{Claim, Patience, Request, acquire};
use crate::model::variables::{self, Inherited};
use crate::pool::{Holder, Record, Side};
use crate::sys::process::{Pid, ProcessId};
use crate::sys::{family, inbox::Inbox};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::{prctl, signal::Signal};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// What the launcher was started with and changes, for the members to start with too.
pub struct Heritage {
    group: Pid,
    open_files: (rlim_t, rlim_t),
}

impl Heritage {
    /// Also makes room for the pipes of a large cluster.
    pub fn set_aside() -> io::Result<Heritage> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(Heritage { group: nix::unistd::getpgrp().as_raw(), open_files: (soft, hard) })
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
    pub fn rank(
        plan: &'a Plan,
        rank: usize,
        mut command: Command,
        sources: &mut Vec<Source>,
    ) -> io::Result<Self> {
        let label = format!("[{rank}] ");
        command.stdin(Stdio::null());
        command.stdout(relayed(Stream::Output, &label, sources)?);
        command.stderr(relayed(Stream::Errors, &label, sources)?);
        let devices = plan.layout.devices_of(rank, &plan.grant.positions);
        Ok(Member { command, name: format!("rank {rank}"), devices })
    }

    /// It keeps the terminal, for prompts. Elsewhere it is relayed, so that no rank cuts into its lines.
    pub fn client(mut command: Command, sources: &mut Vec<Source>) -> io::Result<Self> {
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
    pub fn start(mut self, plan: &Plan, heritage: &Heritage, inbox: &Inbox) -> Result<Pid, LaunchError> {
        let failed = || LaunchError::at("start a process");
        let mut record = Record::new(&plan.host.settings.node, plan.grant.hold.record.holder.clone());
        self.command.envs(variables::granting(plan.node, self.devices, &record.id, plan.style));
        // The hold names the process, so the process exists first, and waits at this gate.
        let (mut gate, mut opener) = io::pipe().map_err(failed())?;
        let Some(pid) = family::fork().map_err(failed())? else {
            drop(opener);
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = setrlimit(Resource::RLIMIT_NOFILE, heritage.open_files.0, heritage.open_files.1);
            inbox.close();
            let is_admitted = gate.read_exact(&mut [0]).is_ok();
            // In the launcher's group, Ctrl-Z and the terminal work as for any command.
            let command = self.command.process_group(heritage.group);
            std::process::exit(if is_admitted { (plan.exec)(command).into() } else { 1 });
        };
        let process = ProcessId::of(pid).ok_or_else(|| failed()(io::ErrorKind::NotFound.into()))?;
        record.holder = Holder::Command { process, program: self.name };
        let request = Request {
            share: plan.layout.part,
            only: self.devices.iter().map(|&at| plan.node.devices[at].uuid.clone()).collect(),
            is_settled: true,
            ..Request::whole(self.devices.len())
        };
        let claim = Claim {
            side: Side::Users,
            record,
            request: &request,
            patience: Patience::Never,
            inherited: &Inherited::inside(&plan.grant.hold.record.id),
            style: plan.style,
        };
        acquire(plan.host, plan.node.clone(), &claim)?;
        opener.write_all(&[0]).map_err(failed())?;
        Ok(pid)
    }
}

fn relayed(stream: Stream, label: &str, sources: &mut Vec<Source>) -> io::Result<Stdio> {
    let (source, writer) = Source::new(stream, label)?;
    sources.push(source);
    Ok(writer.into())
}
