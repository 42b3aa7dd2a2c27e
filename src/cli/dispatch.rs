//! Calls the command that the arguments name.

use super::arguments::{Cli, Command, PrologOptions, RunOptions};
use super::exit_codes::Codes;
use super::{help, manual};
use crate::commands::cancel::Requests;
use crate::commands::launch::Cluster;
use crate::commands::release::Selection;
use crate::commands::shell::{data::DataFormat, prolog::PrologOutput};
use crate::commands::status::StatusFormat;
use crate::commands::take::TakeOptions;
use crate::commands::usage::{Period, UsageFormat};
use crate::commands::{
    Invocation, bazel, booked, cancel, doctor, drain, in_job, launch, release, run, shell, status, usage,
};
use crate::model::fault::{Fault, Lack};
use crate::scheduler::{self, Hook, Scheduler, Stage};
use crate::settings::load::Overrides;
use crate::sys::privilege::Privilege;
use clap::CommandFactory;
use std::ffi::OsString;

pub fn task_hook(scheduler: &dyn Scheduler, overrides: Overrides, privilege: Privilege) -> u8 {
    in_job::task_hook(&Invocation { overrides, privilege }, scheduler)
}

pub fn command(command: Option<Command>, overrides: Overrides, privilege: Privilege) -> u8 {
    let invocation = &Invocation { overrides, privilege };
    let wrapper = |result| Codes::WRAPPER.conclude(result);
    Codes::PLAIN.conclude(match command {
        None | Some(Command::LoadSensor | Command::HealthCheck) => {
            let _ = help::command().write_help(&mut std::io::stderr());
            return Codes::PLAIN.usage;
        }
        Some(Command::Run(RunOptions { request, no_inherit, command })) => {
            let options = TakeOptions { ends_with_process: no_inherit, ..request.resolve() };
            return wrapper(run::run(invocation, &options, &command));
        }
        Some(Command::Bazel { request, test }) => {
            return wrapper(bazel::run(invocation, request.resolve(), request.share.is_some(), &test));
        }
        Some(Command::Starter { command }) => return wrapper(in_job::starter(invocation, &command)),
        Some(Command::Launch { processes, request, client, ready_timeout, command }) => {
            let exec = |command: &mut _| Codes::WRAPPER.conclude(Err(run::exec(command)));
            let cluster = Cluster { processes, command, client, ready_limit: ready_timeout, exec };
            return wrapper(launch::run(invocation, request.resolve(), &cluster));
        }
        Some(Command::Prolog(PrologOptions { request, shell, json, env })) => {
            let output = PrologOutput { choice: shell.into(), data: data_format(json, env) };
            shell::prolog::run(invocation, &request.resolve(), request.gpus.is_some(), output)
        }
        Some(Command::Cancel { pids, name, all, running }) => {
            let requests =
                if all { Requests::All } else { name.map_or(Requests::Pids(pids), Requests::Named) };
            cancel::run(invocation, &requests, running)
        }
        Some(Command::Epilog(shell)) => shell::epilog::run(invocation, shell.into()),
        Some(Command::Env(shell)) => shell::env::run(invocation, shell.into()),
        Some(Command::Status { json, prometheus, watch }) => {
            let format = match (json, prometheus) {
                (true, _) => StatusFormat::Json,
                (_, true) => StatusFormat::Prometheus,
                _ => StatusFormat::Table,
            };
            if watch { status::watch(invocation, format) } else { status::once(invocation, format) }
        }
        Some(Command::Release { ids, job, all, force }) => {
            let selection =
                if all { Selection::All } else { job.map_or(Selection::Ids(ids), Selection::Job) };
            release::run(invocation, &selection, force)
        }
        Some(Command::Drain { devices, reason }) => drain::run(invocation, &devices.devices, Some(&reason)),
        Some(Command::Resume(devices)) => drain::run(invocation, &devices.devices, None),
        Some(Command::Booked { scheduler, job, slots, resource, from, complexes }) => {
            booked::run(invocation, &booked::Inquiry { scheduler, job, slots, resource, from, complexes })
        }
        Some(Command::Doctor { scheduler, quiet }) => doctor::run(invocation, scheduler, quiet),
        Some(Command::Usage { files, by, since, until, json, csv }) => {
            let format = match (json, csv) {
                (true, _) => UsageFormat::Json,
                (_, true) => UsageFormat::Csv,
                _ => UsageFormat::Table,
            };
            usage::run(invocation, files, by, Period { since, until }, format)
        }
        Some(Command::Manual { folder }) => manual::run(&folder),
    })
}

fn data_format(json: bool, env: bool) -> Option<DataFormat> {
    json.then_some(DataFormat::Json).or(env.then_some(DataFormat::Lines))
}

/// Even wrong arguments must fail in the way that the command's caller understands.
pub fn misuse(error: &clap::Error, words: &[OsString], privilege: Privilege) -> u8 {
    // Only now is the overview put together, so that no other command pays for it.
    let with_overview = || help::command().try_get_matches_from(words).err();
    let help = (error.kind() == clap::error::ErrorKind::DisplayHelp).then(with_overview).flatten();
    let _ = help.as_ref().unwrap_or(error).print();
    if !error.use_stderr() {
        return 0;
    }
    let cli = Cli::command();
    match words.iter().skip(1).find_map(|word| cli.find_subcommand(word)).map(clap::Command::get_name) {
        Some("run" | "bazel" | "launch") => Codes::WRAPPER.usage,
        Some("prolog") => match scheduler::current_hook(Some(Stage::Prolog), privilege) {
            Some(Hook::Root(_, _, it) | Hook::Task(it) | Hook::Unprivileged(it)) => {
                it.exit_code(Fault::Node(Lack::SetUp))
            }
            Some(Hook::Idle) => 0,
            None => {
                let has = |option: &str| words.iter().any(|word| word == option);
                let data = data_format(has("--json"), has("--env"));
                shell::prolog::misuse(PrologOutput { data, ..PrologOutput::default() });
                Codes::PLAIN.usage
            }
        },
        Some("epilog") if scheduler::current_hook(Some(Stage::Epilog), privilege).is_some() => 0,
        _ => Codes::PLAIN.usage,
    }
}
