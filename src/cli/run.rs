use super::options::RequestOptions;
use super::{Error, Globals};
use crate::acquire::{Claim, Grant, Request, acquire};
use crate::host::Host;
use crate::model::node::Node;
use crate::model::share::Share;
use crate::model::variables::{self, Inherited};
use crate::pool::{Holder, Record, Side};
use crate::settings::Trust;
use crate::sys::process::{Pid, ProcessId};
use crate::sys::start;
use crate::text::{join, say};
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    request: RequestOptions,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let host = globals.host(Trust::Environment)?;
    let request = arguments.request.request();
    let (grant, _) =
        take(&host, host.devices_for(&request)?, &request, &arguments.request, &arguments.command[0])?;
    variables::caveat(&grant.variables).inspect(|caveat| say(caveat));
    Err(exec(Command::new(&arguments.command[0]).args(&arguments.command[1..]).envs(grant.variables)))
}

/// Takes a hold for this process and for whatever it becomes or starts.
pub fn take(
    host: &Host,
    node: Node,
    request: &Request,
    options: &RequestOptions,
    program: &OsStr,
) -> Result<(Grant, Node), Error> {
    let pid = std::process::id() as Pid;
    let name = Path::new(program).file_name().unwrap_or(program).to_string_lossy().chars().take(64).collect();
    let holder =
        Holder::Command { process: ProcessId::of(pid).ok_or(Error::NoSuchProcess(pid))?, program: name };
    let inherited = Inherited::from_environment();
    let claim = Claim {
        side: Side::Users,
        record: Record::new(&host.settings.node, holder),
        request,
        patience: options.patience(),
        inherited: &inherited,
        style: options.style(host, &inherited),
    };
    let (grant, node) = acquire(host, node, &claim)?;
    let bequeathed = grant.lifeline.iter().try_for_each(|lifeline| lifeline.bequeath());
    bequeathed.map_err(|source| Error::Exec { program: program.to_string_lossy().into_owned(), source })?;
    if std::io::stderr().is_terminal() && !grant.positions.is_empty() {
        let part =
            if request.share == Share::WHOLE { String::new() } else { format!("{} of ", request.share) };
        let simulated = if node.simulated { " (simulated)" } else { "" };
        let indices = join(grant.hold.record.devices.iter().map(|device| device.index), ",");
        say(format_args!("granted {part}GPU {indices}{simulated}"));
    }
    Ok((grant, node))
}

/// Becomes `command`, or returns why not.
pub fn exec(command: &mut Command) -> Error {
    let source = start::hand_on(command).exec();
    Error::Exec { program: command.get_program().to_string_lossy().into_owned(), source }
}
