//! The parts of the help that are not about one option: the overview of the commands, and examples.

use super::arguments::Cli;
use clap::CommandFactory;
use std::fmt::Write;

const EVERYDAY: [&str; 8] = ["run", "status", "cancel", "usage", "prolog", "epilog", "launch", "bazel"];
const FOR_SCHEDULERS: [&str; 5] = ["env", "booked", "starter", "load-sensor", "health-check"];

pub const RUN_EXAMPLES: &str = "\
Examples:
  gpulock run -- python train.py                       one GPU, as soon as one is free
  gpulock run --gpus 2 -- torchrun --standalone --nproc-per-node 2 train.py
  gpulock run --memory 10G -- python eval.py           a part of a GPU
  gpulock run --max-time 10m -- pytest                 may use GPUs that are kept for a large request
  gpulock run --name sweep -- python train.py          stop with: gpulock cancel --name sweep --running";

pub const RUN_STATUS: &str = "\
The exit status is the command's, or 75 for no GPU in time, 124 when --max-time is up, 125 if gpulock
fails, and 126 or 127 if the command cannot be run.";

pub const PROLOG_EXAMPLES: &str = r#"Examples:
  eval "$(gpulock prolog --gpus 2)"                    until this shell ends, or evaluates epilog
  eval "$(gpulock prolog)"                             in a job script: what the job booked
  gpulock prolog --gpus 1 --json                       for the program that reads this
  gpulock prolog --gpus 1 --env --pid $PPID >> "$GITHUB_ENV"
Here --gpus has no default, and --max-time is refused: a shell cannot be stopped."#;

pub const CANCEL_EXAMPLES: &str = "\
Examples:
  gpulock cancel --name sweep                          start no more of it, and let the rest finish
  gpulock cancel --all --running                       stop everything of yours
If a loop or a tool such as parallel starts the requests, stop that first.";

/// The command line, with its commands listed by who needs them. clap has one heading for all.
pub fn command() -> clap::Command {
    let cli = Cli::command();
    let shown = cli.get_subcommands().filter(|it| !it.is_hide_set()).map(clap::Command::get_name);
    let others: Vec<_> = shown.filter(|it| !EVERYDAY.contains(it) && !FOR_SCHEDULERS.contains(it)).collect();
    let mut overview = String::new();
    for (heading, names) in [
        ("Everyday commands:", &EVERYDAY[..]),
        ("Looking after a node:", &others),
        ("For Grid Engine and Slurm, which also run prolog and epilog as hooks:", &FOR_SCHEDULERS),
    ] {
        let _ = writeln!(overview, "\n{heading}");
        for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = writeln!(overview, "  {:13}{about}", command.get_name());
        }
    }
    cli.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{overview}\nOptions:\n{{options}}\n\n\
         `gpulock run --help` has examples."
    ))
}
