//! Arguments and wiring: one file for each command.

mod bazel;
mod doctor;
mod drain;
mod env;
mod epilog;
mod error;
mod hook;
mod launch;
mod load_sensor;
mod manual;
mod options;
mod prolog;
pub mod release;
mod run;
mod starter;
mod status;
mod usage;

use crate::commands::booked;
use clap::{CommandFactory, Parser, Subcommand};
use error::Codes;
pub use error::Error;
pub use options::Globals;
use std::ffi::OsString;
use std::io::Write;

/// Gives each job, shell or command on a Linux node its own GPUs
#[derive(Parser)]
#[command(name = "gpulock", version)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Wait for GPUs, take them, and become a command
    Run(run::Arguments),
    /// Take the job's booked GPUs, or with --gpus a hold for the calling shell
    Prolog(prolog::Arguments),
    /// Release what prolog took
    Epilog(options::ShellOptions),
    /// Print the variables of the job that the caller is in
    Env(options::ShellOptions),
    /// Run a test as Bazel's --run_under, like TensorFlow's and JAX's wrappers
    Bazel(bazel::Arguments),
    /// Run N local processes as one cluster, each with its GPUs and a port
    Launch(launch::Arguments),
    /// Show devices, holders and waiters
    Status(status::Arguments),
    /// End holds
    Release(release::Arguments),
    /// Take devices out of service
    Drain(drain::Drain),
    /// Put drained devices back
    Resume(drain::Devices),
    /// Print how many GPUs a job has booked on a node
    Booked(booked::Arguments),
    /// Be Grid Engine's starter_method
    Starter(starter::Arguments),
    /// Be Grid Engine's load sensor, reporting the free GPUs
    LoadSensor,
    /// Check this node's set-up, and print what fixes it
    Doctor(doctor::Arguments),
    /// Sum the GPU-hours and energy of ended jobs
    Usage(usage::Arguments),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Arguments),
}

pub fn main() -> u8 {
    crate::sys::start::settle();
    let mut words: Vec<_> = std::env::args_os().collect();
    // Grid Engine passes no arguments of its own to these two, so each has a link by its name.
    let link =
        words.first().and_then(|name| name.to_str()?.rsplit_once("gpulock-")).map(|(_, command)| command);
    match link {
        Some("starter") => drop(words.splice(1..1, ["starter".into(), "--".into()])),
        Some("load-sensor") => words.insert(1, "load-sensor".into()),
        _ => {}
    }
    match Cli::try_parse_from(&words) {
        Ok(cli) => dispatch(cli),
        Err(error) => misuse(&error, &words),
    }
}

fn dispatch(Cli { globals, command }: Cli) -> u8 {
    let Some(command) = command else {
        return hook::slurm_without_arguments(&globals).unwrap_or_else(|| {
            let _ = Cli::command().write_help(&mut std::io::stderr());
            Codes::PLAIN.usage
        });
    };
    let (codes, result) = match command {
        Command::Prolog(arguments) => return prolog::run(&globals, &arguments),
        Command::Epilog(arguments) => return epilog::run(&globals, &arguments),
        Command::Starter(arguments) => return starter::run(&globals, &arguments),
        Command::Run(arguments) => (Codes::WRAPPER, run::run(&globals, &arguments)),
        Command::Bazel(arguments) => (Codes::WRAPPER, bazel::run(&globals, &arguments)),
        Command::Launch(arguments) => (Codes::WRAPPER, launch::run(&globals, &arguments)),
        Command::Env(arguments) => (Codes::PLAIN, env::run(&globals, &arguments)),
        Command::Status(arguments) => (Codes::PLAIN, status::run(&globals, &arguments)),
        Command::Release(arguments) => (Codes::PLAIN, release::run(&globals, &arguments)),
        Command::Drain(arguments) => (Codes::PLAIN, drain::drain(&globals, &arguments)),
        Command::Resume(arguments) => (Codes::PLAIN, drain::resume(&globals, &arguments)),
        Command::Booked(arguments) => (Codes::PLAIN, booked::run(&globals, &arguments)),
        Command::LoadSensor => (Codes::PLAIN, load_sensor::run(&globals)),
        Command::Doctor(arguments) => (Codes::PLAIN, doctor::run(&globals, &arguments)),
        Command::Usage(arguments) => (Codes::PLAIN, usage::run(&globals, &arguments)),
        Command::Manual(arguments) => (Codes::PLAIN, manual::run(&arguments)),
    };
    codes.conclude(result)
}

/// Even wrong arguments must fail in the way that the command's caller understands.
fn misuse(error: &clap::Error, words: &[OsString]) -> u8 {
    let _ = error.print();
    if !error.use_stderr() {
        return 0;
    }
    let cli = Cli::command();
    match words.iter().skip(1).find_map(|word| cli.find_subcommand(word)).map(clap::Command::get_name) {
        Some("run" | "bazel" | "launch") => Codes::WRAPPER.usage,
        Some("prolog") => prolog::misuse(),
        Some("epilog") if hook::Hook::current(hook::Step::Epilog).is_some() => 0,
        _ => Codes::PLAIN.usage,
    }
}

/// Writes to standard output, which carries only what is to be evaluated or parsed.
pub fn print(text: &str) -> Result<(), Error> {
    let mut output = std::io::stdout().lock();
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_err(Error::Output)
}
