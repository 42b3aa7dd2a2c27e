//! The command line. The comments here are the help texts.

use super::help;
use crate::commands::JobName;
use crate::commands::doctor::CheckedScheduler;
use crate::commands::shell::{ShellChoice, dialect::Dialect};
use crate::commands::take::TakeOptions;
use crate::commands::usage::{self, By};
use crate::model::name::RequestName;
use crate::model::record::SchedulerName;
use crate::model::request::{Count, Request};
use crate::model::share::Share;
use crate::settings::load::Overrides;
use crate::settings::value::{Ids, Simulation, duration};
use crate::sys::process::Pid;
use clap::{Args, FromArgMatches, Parser, Subcommand};
use jiff::Timestamp;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Gives each job, shell or command on a Linux node its own GPUs
#[derive(Parser)]
#[command(name = "gpulock", version)]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub command: Option<Command>,
}

impl Cli {
    /// clap takes longer to set up all the commands than to parse, so those that start jobs are tried alone first.
    pub fn read(words: &[OsString]) -> Result<Cli, clap::Error> {
        let has = |name: &str| words.iter().any(|word| word == name);
        let alone = match words {
            _ if has("run") => Self::read_as(words, "run", Command::Run),
            _ if has("prolog") => Self::read_as(words, "prolog", Command::Prolog),
            _ if has("epilog") => Self::read_as(words, "epilog", Command::Epilog),
            [_] => Some(Cli { globals: Globals::default(), command: None }),
            _ => None,
        };
        alone.map_or_else(|| Cli::try_parse_from(words), Ok)
    }

    fn read_as<T: Args>(words: &[OsString], name: &'static str, command: fn(T) -> Command) -> Option<Cli> {
        let parser = Globals::augment_args(clap::Command::new("gpulock").disable_help_subcommand(true));
        let mut parser = parser.subcommand(T::augment_args(clap::Command::new(name)));
        let mut matches = parser.try_get_matches_from_mut(words).ok()?;
        let options = T::from_arg_matches_mut(&mut matches.remove_subcommand()?.1).ok()?;
        Some(Cli {
            globals: Globals::from_arg_matches_mut(&mut matches).ok()?,
            command: Some(command(options)),
        })
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Wait for GPUs, take them, and become a command
    #[command(before_help = help::RUN_EXAMPLES, after_help = help::RUN_STATUS)]
    Run(RunOptions),
    /// Take GPUs for this shell or program; without --gpus, those that its job booked
    #[command(before_help = help::PROLOG_EXAMPLES)]
    Prolog(PrologOptions),
    /// Release what prolog took
    Epilog(ShellOptions),
    /// Print the variables of the job that the caller is in
    Env(ShellOptions),
    /// Run a test as Bazel's --run_under, like TensorFlow's and JAX's wrappers
    Bazel {
        #[command(flatten)]
        request: RequestOptions,
        /// The test and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        test: Vec<OsString>,
    },
    /// Run N local processes as one cluster, each with its GPUs and a port
    Launch {
        /// How many processes, up to 256; --gpus and --share are for each
        #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
        processes: u32,
        #[command(flatten)]
        request: RequestOptions,
        /// Run this shell command once every {port} accepts; its end stops the cluster
        #[arg(long, value_name = "CMD")]
        client: Option<OsString>,
        /// How long the client waits for the ports
        #[arg(long, value_name = "TIME", default_value = "2min", value_parser = duration, requires = "client")]
        ready_timeout: Duration,
        /// The command and its arguments, in which {rank}, {port} and {addresses} are replaced
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Show devices, holders and waiters
    Status {
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
        /// Print metrics for node_exporter's textfile collector
        #[arg(long, conflicts_with = "json")]
        prometheus: bool,
        /// Show it anew every second, until q is pressed
        #[arg(long)]
        watch: bool,
    },
    /// End your waiting requests, and with --running your commands
    #[command(aliases = ["kill", "stop"], before_help = help::CANCEL_EXAMPLES)]
    #[group(skip)]
    #[command(group = clap::ArgGroup::new("which").required(true).args(["pids", "name", "all"]))]
    Cancel {
        /// The requests' pids, from `gpulock status`
        #[arg(value_name = "PID")]
        pids: Vec<Pid>,
        /// Those that were given this --name
        #[arg(long, value_name = "TEXT")]
        name: Option<RequestName>,
        /// All of yours
        #[arg(long)]
        all: bool,
        /// Also stop the commands that have started, with SIGTERM and 3 seconds later SIGKILL
        #[arg(long)]
        running: bool,
    },
    /// Remove a hold whose holder is gone. To stop work, use cancel
    #[group(skip)]
    #[command(group = clap::ArgGroup::new("which").required(true).args(["ids", "job", "all"]))]
    Release {
        /// The holds' ids, from `gpulock status`
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// The holds of this job, such as 12, 12.3, 7_5 or 12+1
        #[arg(long, value_name = "ID")]
        job: Option<JobName>,
        /// All of your holds, or as root everybody's
        #[arg(long)]
        all: bool,
        /// Even if the holder is alive. That stops nothing: it runs on, on GPUs that then go to others
        #[arg(long)]
        force: bool,
    },
    /// Take devices out of service
    Drain {
        #[command(flatten)]
        devices: DeviceOptions,
        /// Why, for `status` and for refused requests
        #[arg(long, default_value = "no reason given")]
        reason: String,
    },
    /// Put drained devices back
    Resume(DeviceOptions),
    /// Print how many GPUs a job has booked on a node
    Booked {
        #[arg(long)]
        scheduler: SchedulerName,
        /// The job, such as 12, 12.3, 7_5 or 12+1
        #[arg(long, value_name = "ID")]
        job: JobName,
        /// Grid Engine: the job's slots on the node
        #[arg(long, value_name = "N", default_value_t = 1)]
        slots: u32,
        /// The complex or GRES that counts GPUs [default: the setting]
        #[arg(long, value_name = "NAME")]
        resource: Option<String>,
        /// Read saved `qstat -j` or `scontrol -d show job` output; - is standard input
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// Grid Engine: read saved `qconf -sc` output
        #[arg(long, value_name = "FILE")]
        complexes: Option<PathBuf>,
    },
    /// Be Grid Engine's starter_method
    Starter {
        /// The job's script or command, and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Be Grid Engine's load sensor, reporting the free GPUs
    LoadSensor,
    /// Be Slurm's health check: drain this node while it lacks GPUs, and resume it afterwards
    HealthCheck,
    /// Check this node's set-up, and print what fixes it
    Doctor {
        /// Whose configuration to check [default: the one that runs or is installed here]
        #[arg(long)]
        scheduler: Option<CheckedScheduler>,
        /// Print only the faults, for a node health check
        #[arg(long)]
        quiet: bool,
    },
    /// Show who used how many GPU-hours
    Usage {
        /// Usage logs, plain or gzipped, or folders of users' logs; - is standard input [default: this node's]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// What to sum by
        #[arg(long, default_value = "user")]
        by: By,
        /// Count from this local date or time, or this long ago: 2027-03-01, '2027-03-01 14:30', 7d
        #[arg(long, value_name = "TIME", value_parser = usage::moment)]
        since: Option<Timestamp>,
        /// Count up to this moment; a date means the start of that day
        #[arg(long, value_name = "TIME", value_parser = usage::moment)]
        until: Option<Timestamp>,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
        /// Print CSV with a heading
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual {
        /// Where to make the folders man/ and completions/
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args, Default)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Read the settings from FILE [default: /etc/gpulock.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep users' locks in DIR [default: /run/lock/gpulock]
    #[arg(long, global = true, value_name = "DIR")]
    pool: Option<PathBuf>,
    /// Use N made-up GPUs, or a node saved from gpulock-probe
    #[arg(long, global = true, value_name = "N|FILE")]
    simulate: Option<Simulation>,
    /// This node's name [default: Slurm's name for it, or the host's]
    #[arg(long, global = true, value_name = "NAME")]
    node: Option<String>,
}

impl From<Globals> for Overrides {
    fn from(Globals { config, pool, simulate, node }: Globals) -> Overrides {
        Overrides { config, pool, simulate, node }
    }
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub request: RequestOptions,
    /// End the hold with the command itself, even if it leaves a daemon behind, as `flock -o` does
    #[arg(long)]
    pub no_inherit: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct PrologOptions {
    #[command(flatten)]
    pub request: RequestOptions,
    #[command(flatten)]
    pub shell: ShellOptions,
    /// Print the variables as one JSON object, for a program
    #[arg(long, conflicts_with = "shell")]
    pub json: bool,
    /// Print NAME=value lines, as $GITHUB_ENV takes them
    #[arg(long, conflicts_with_all = ["shell", "json"])]
    pub env: bool,
}

#[derive(Args)]
pub struct RequestOptions {
    /// How many GPUs [default: 1]
    #[arg(long, value_name = "N|all", value_parser = count)]
    pub gpus: Option<Count>,
    /// Take only this part of each GPU, such as 1/4 or 0.25 [default: all of it]
    #[arg(long)]
    pub share: Option<Share>,
    /// Take only this much memory of each GPU, such as 10G, on the smallest cards that have room
    #[arg(long, value_name = "SIZE", value_parser = some_memory, conflicts_with = "share")]
    memory: Option<u64>,
    /// Choose among these GPUs, such as 0,2-3; UUIDs work too [default: all, or $CUDA_VISIBLE_DEVICES]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<String>,
    /// Choose among GPUs with this much memory, such as 40G
    #[arg(long, value_name = "SIZE", value_parser = size)]
    min_memory: Option<u64>,
    /// Choose among GPUs of this model, such as A100
    #[arg(long)]
    model: Option<String>,
    /// Also take GPUs that are in use outside gpulock
    #[arg(long)]
    ignore_busy: bool,
    /// Stop the command after this long; a short one may pass a large request [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    max_time: Option<Duration>,
    /// What to call it in `status`, `usage` and `cancel`
    #[arg(long, value_name = "TEXT")]
    name: Option<RequestName>,
    /// Give up waiting after this long, such as 30s, with status 75 [default: wait for ever]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Give up at once, with status 75
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// How to name the GPUs in CUDA_VISIBLE_DEVICES [default: index, unless the numbering is in doubt]
    #[arg(long, value_name = "index|uuid", hide_possible_values = true)]
    ids: Option<Ids>,
}

impl RequestOptions {
    pub fn resolve(&self) -> TakeOptions {
        let request = Request {
            count: self.gpus.unwrap_or(Count::Exactly(1)),
            share: self.share.unwrap_or(Share::WHOLE),
            only: self.only.iter().map(|id| id.trim().to_owned()).collect(),
            memory: self.memory,
            name: self.name.clone(),
            max_time: self.max_time,
            min_memory: self.min_memory,
            model: self.model.clone(),
            ignore_busy: self.ignore_busy,
            ..Request::whole(1)
        };
        TakeOptions {
            request,
            patience: if self.no_wait { Some(Duration::ZERO) } else { self.timeout },
            ids: self.ids,
            ends_with_process: false,
        }
    }
}

fn count(text: &str) -> Result<Count, &'static str> {
    match text {
        "all" => Ok(Count::All),
        _ => text
            .parse()
            .map(Count::Exactly)
            .map_err(|_| "give a whole number or `all`; for a part of a GPU, use --share"),
    }
}

fn time_limit(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|it| !it.is_zero()).ok_or("give a time above zero, such as 10m".into())
}

fn some_memory(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes > 0).ok_or("give a size above zero; for no GPU, use --gpus 0")
}

/// G is 10⁹ and Gi is 2³⁰. Cards report a little less than they are sold as, so `80G` finds an 80 GB card.
fn size(text: &str) -> Result<u64, &'static str> {
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    parse_size::parse_size(text)
        .ok()
        .filter(|_| has_unit)
        .ok_or("give a size with its unit, such as 40G or 512MiB")
}

#[derive(Args)]
pub struct ShellOptions {
    /// The language to print [default: the calling shell's]
    #[arg(long, value_name = "SHELL")]
    shell: Option<Dialect>,
    /// Act for this process instead of the shell that evaluates the output
    #[arg(long)]
    pid: Option<Pid>,
}

impl From<ShellOptions> for ShellChoice {
    fn from(ShellOptions { shell, pid }: ShellOptions) -> ShellChoice {
        ShellChoice { dialect: shell, pid }
    }
}

#[derive(Args)]
pub struct DeviceOptions {
    /// Indices such as 0,2-3, UUIDs or PCI addresses
    #[arg(required = true, value_name = "GPU", value_delimiter = ',')]
    pub devices: Vec<String>,
}
