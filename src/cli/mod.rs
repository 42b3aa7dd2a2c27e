//! Parses the arguments, calls a hook or a command, and turns its error into an exit code.

mod arguments;
mod dispatch;
mod exit_codes;
mod help;
mod manual;

use crate::hook;
use crate::scheduler::{self, Hook, Stage};
use crate::settings::load::Overrides;
use crate::sys::{privilege::Privilege, start};
use arguments::{Cli, Command};

pub fn main() -> u8 {
    start::settle();
    let mut words: Vec<_> = std::env::args_os().collect();
    // execd gives its `shepherd_cmd` the title of a shepherd in place of its name.
    let title = words.first().and_then(|title| title.to_str()).unwrap_or_default();
    if title.starts_with("sge_shepherd") || title.ends_with("gpulock-shepherd") {
        return hook::shepherd::run();
    }
    let privilege = Privilege::of_this_process();
    // Grid Engine passes no arguments of its own to these two, so each has a link by its name.
    match words.first().and_then(|name| name.to_str()?.rsplit_once("gpulock-")).map(|(_, command)| command) {
        Some("starter") => drop(words.splice(1..1, ["starter".into(), "--".into()])),
        Some("load-sensor") => words.insert(1, "load-sensor".into()),
        _ => {}
    }
    let Cli { globals, command } = match Cli::read(&words) {
        Ok(cli) => cli,
        Err(error) => return dispatch::misuse(&error, &words, privilege),
    };
    let overrides = Overrides::from(globals);
    let hook = match &command {
        // Slurm passes its hooks no arguments.
        None if scheduler::slurm::health::is_called_by_slurmd() => {
            return hook::health_check::run(privilege, &overrides);
        }
        None => scheduler::current_hook(None, privilege),
        Some(Command::Prolog(options)) if options.request.gpus.is_none() => {
            scheduler::current_hook(Some(Stage::Prolog), privilege)
        }
        Some(Command::Epilog(_)) => scheduler::current_hook(Some(Stage::Epilog), privilege),
        Some(Command::LoadSensor) => return hook::load_sensor::run(privilege, &overrides),
        Some(Command::HealthCheck) => return hook::health_check::run(privilege, &overrides),
        Some(_) => None,
    };
    match hook {
        Some(Hook::Root(root, stage, scheduler)) => hook::run(root, stage, scheduler.as_ref(), &overrides),
        Some(Hook::Unprivileged(scheduler)) => hook::run_unprivileged(scheduler.as_ref(), &overrides),
        Some(Hook::Task(scheduler)) => dispatch::task_hook(scheduler.as_ref(), overrides, privilege),
        Some(Hook::Idle) => 0,
        None => dispatch::command(command, overrides, privilege),
    }
}
