use super::{Error, Globals, print};
use crate::commands::doctor::{self, Finding, Level, Scheduler};
use crate::settings::Trust;
use std::io::ErrorKind;

#[derive(clap::Args)]
pub struct Arguments {
    /// Whose configuration to check [default: the one that runs or is installed here]
    #[arg(long)]
    scheduler: Option<Scheduler>,
    /// Print only the faults, for a node health check
    #[arg(long)]
    quiet: bool,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let findings = match globals.host(Trust::Environment) {
        Ok(host) => doctor::examine(&host, &globals.settings_file(), arguments.scheduler),
        Err(error) => {
            vec![Finding::fault(error).note("correct that first; every other check needs the settings")]
        }
    };
    let is_fault = |finding: &Finding| finding.level == Level::Fault;
    let shown = findings.iter().filter(|finding| is_fault(finding) || !arguments.quiet);
    match print(&crate::text::join(shown, "")) {
        // A reader that leaves early must not turn a fault into a success.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(findings.iter().any(is_fault).into())
}
