use super::options::RequestOptions;
use super::{Codes, Error, Globals, run};
use crate::commands::launch::{self, Layout, Plan};
use crate::model::variables::Inherited;
use crate::settings::{self, Trust};
use std::ffi::OsString;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many processes, up to 256; --gpus and --share are for each
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    processes: u32,
    #[command(flatten)]
    request: RequestOptions,
    /// Run this shell command once every {port} accepts; its end stops the cluster
    #[arg(long, value_name = "CMD")]
    client: Option<OsString>,
    /// How long the client waits for the ports
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = settings::duration, requires = "client")]
    ready_timeout: Duration,
    /// The command and its arguments, in which {rank}, {port} and {addresses} are replaced
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let host = globals.host(Trust::Environment)?;
    let options = &arguments.request;
    let layout = Layout::new(arguments.processes, options.request())?;
    let node = host.devices_for(&layout.request)?;
    let (grant, node) = run::take(&host, node, &layout.request, options, &arguments.command[0])?;
    Ok(launch::run(&Plan {
        host: &host,
        node: &node,
        grant: &grant,
        layout: &layout,
        style: options.style(&host, &Inherited::from_environment()),
        command: &arguments.command,
        client: arguments.client.as_deref(),
        ready_limit: arguments.ready_timeout,
        exec: |command| Codes::WRAPPER.conclude(Err(run::exec(command))),
    })?)
}
