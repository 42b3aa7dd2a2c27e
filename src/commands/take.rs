//! Takes GPUs for a command or a shell.

use super::enclosing;
use super::error::CommandError;
use super::notice::WaitLine;
use super::usage::recorder;
use crate::acquire::in_turn::{self, Applicant};
use crate::acquire::{AcquireError, Grant, NewHold, device_source};
use crate::device::DeviceError;
use crate::model::record::Holder;
use crate::model::variables::{self, MANAGED, SGE_GPU, Style, Variables};
use crate::model::{node::Node, request::Request, share::Share};
use crate::pool::Side;
use crate::settings::{Settings, value::Ids};
use crate::sys::{mark, privilege::Privilege, process::ProcessId};
use crate::text::{join, say};
use std::ffi::OsStr;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

/// What the options of `run`, `prolog`, `bazel` and `launch` come to.
#[derive(Clone)]
pub struct TakeOptions {
    pub request: Request,
    /// How long to wait: `None` is for ever.
    pub patience: Option<Duration>,
    pub ids: Option<Ids>,
    /// What the command leaves behind does not keep the hold.
    pub ends_with_process: bool,
}

/// This process's values of the variables that a grant sets.
pub fn inherited_variables() -> Variables {
    let value = |name: &str| Some((name.to_owned(), std::env::var_os(name)?.to_string_lossy().into_owned()));
    MANAGED.into_iter().filter_map(value).collect()
}

impl TakeOptions {
    /// The node, unless the request has no use for it.
    pub fn devices(&self, settings: &Settings) -> Result<Node, DeviceError> {
        if self.request.is_for_nothing() {
            Ok(Node::default())
        } else {
            device_source(settings, Side::Users).load()
        }
    }

    pub fn style(&self, settings: &Settings, inherited: &Variables) -> Style {
        Style {
            uuids: self.ids.unwrap_or(settings.ids) == Ids::Uuid || settings.confine,
            sge_gpu: variables::get(inherited, SGE_GPU).is_some(),
            ..Style::default()
        }
    }

    /// Also returns the node as last seen.
    pub fn take(
        &self,
        settings: &Settings,
        privilege: Privilege,
        node: Node,
        holder: Holder,
        inherited: &Variables,
    ) -> Result<(Grant, Node), AcquireError> {
        let applicant = Applicant {
            settings,
            request: &self.request,
            new: NewHold::new(Side::Users, holder, self.style(settings, inherited)),
            inherited,
            find_enclosing: &|holds| enclosing::hold(holds, inherited, privilege),
            patience: self.patience,
        };
        let (grant, node) = in_turn::take(&applicant, node, &mut WaitLine::default())?;
        if grant.lifeline.is_some() {
            recorder::record(settings, &grant.hold);
        }
        Ok((grant, node))
    }

    /// Takes a hold for this process and for whatever it becomes or starts.
    pub fn take_for_command(
        &self,
        settings: &Settings,
        privilege: Privilege,
        node: Node,
        program: &OsStr,
    ) -> Result<(Grant, Node), CommandError> {
        let name =
            Path::new(program).file_name().unwrap_or(program).to_string_lossy().chars().take(64).collect();
        let holder = Holder::Command {
            process: ProcessId::current(),
            program: name,
            ends_with_process: self.ends_with_process,
        };
        let (grant, node) = self.take(settings, privilege, node, holder, &inherited_variables())?;
        let kept = grant.lifeline.iter().try_for_each(|lifeline| lifeline.keep_across_exec());
        kept.map_err(|source| CommandError::Exec {
            program: program.to_string_lossy().into_owned(),
            source,
        })?;
        let record = &grant.hold.record;
        mark::set(0, Some(&record.id));
        if std::io::stderr().is_terminal() && !record.devices.is_empty() {
            let part =
                if record.share == Share::WHOLE { String::new() } else { format!("{} of ", record.share) };
            let simulated = if node.simulated { " (simulated)" } else { "" };
            say(format_args!(
                "granted {part}GPU {}{simulated}",
                join(record.devices.iter().map(|it| it.index), ",")
            ));
        }
        Ok((grant, node))
    }
}
