use super::{Error, Globals, print};
use crate::commands::status::Status;
use crate::hook::journal;
use crate::pool::Side;
use crate::settings::Trust;
use crate::sys;

/// execd sends a line for each report that it wants, and `quit` at the end.
pub fn run(globals: &Globals) -> Result<u8, Error> {
    for _ in std::io::stdin().lines().map_while(Result::ok).take_while(|line| line.trim() != "quit") {
        let mut host = globals.host(Trust::Environment)?;
        let side = if sys::is_root() { Side::Jobs } else { Side::Users };
        if side == Side::Jobs {
            crate::hook::reconcile(&host).unwrap_or_else(|error| journal::warn(&host.settings, error));
        }
        // A node that cannot tell has nothing to offer.
        let free = Status::for_scheduler(&host, side).map_or(0.0, |status| status.free_for_jobs());
        let name = std::mem::take(&mut host.settings.node);
        let name = if name == sys::host_name() { sys::full_host_name() } else { name };
        print(&format!("begin\n{name}:{}:{free}\nend\n", host.settings.resource))?;
    }
    Ok(0)
}
