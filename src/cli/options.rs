//! Options that several commands share.

use super::Error;
use crate::acquire::{Count, Patience, Request};
use crate::commands::shell::dialect::{Dialect, Script};
use crate::commands::shell::evaluator::Shell;
use crate::device::Simulation;
use crate::host::Host;
use crate::model::share::Share;
use crate::model::variables::{Inherited, SGE_GPU, Style};
use crate::settings::{self, Ids, Settings, SettingsError, Trust};
use crate::sys::{self, process::Pid};
use crate::text::say;
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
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

impl Globals {
    /// The file that `host(Trust::Environment)` reads, if it exists.
    pub fn settings_file(&self) -> PathBuf {
        let variable = std::env::var_os("GPULOCK_CONFIG").filter(|path| !path.is_empty());
        self.config.clone().or(variable.map(PathBuf::from)).unwrap_or(settings::DEFAULT_FILE.into())
    }

    pub fn host(&self, trust: Trust) -> Result<Host, SettingsError> {
        // Several slurmd can share a host.
        self.host_named(std::env::var("SLURMD_NODENAME").ok(), trust)
    }

    pub fn host_named(&self, node: Option<String>, trust: Trust) -> Result<Host, SettingsError> {
        let mut settings = Settings::load(self.config.as_deref(), trust)?;
        settings.pool = self.pool.clone().unwrap_or(settings.pool);
        settings.simulate = self.simulate.clone().or(settings.simulate);
        settings.node = self.node.clone().or(node.filter(|name| !name.is_empty())).unwrap_or(settings.node);
        Ok(Host::new(settings, trust))
    }

    /// For `prolog` and `epilog` outside a hook. As root they could still be a hook that was not recognised.
    pub fn host_for_shell(&self) -> Result<Host, SettingsError> {
        if !sys::is_root() {
            return self.host(Trust::Environment);
        }
        let is_setting = |(key, _): &(String, String)| ["config", "pool", "simulate"].contains(&key.as_str());
        if let Some((key, _)) = settings::variables().into_iter().find(is_setting) {
            say(format_args!(
                "as root, prolog and epilog ignore GPULOCK_{}; use --{key}",
                key.to_uppercase()
            ));
        }
        self.host(Trust::FileOnly)
    }
}

#[derive(Args, Default)]
pub struct RequestOptions {
    /// How many GPUs
    #[arg(long, value_name = "N|all", value_parser = count)]
    pub gpus: Option<Count>,
    /// Take only this part of each GPU, such as 1/4 or 0.25
    #[arg(long)]
    pub share: Option<Share>,
    /// Choose among these GPUs, such as 0,2-3; UUIDs work too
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
    /// Give up after this long, such as 30s, with status 75
    #[arg(long, value_name = "TIME", value_parser = settings::duration)]
    timeout: Option<Duration>,
    /// Give up at once, with status 75
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// How to name the GPUs in CUDA_VISIBLE_DEVICES
    #[arg(long)]
    pub ids: Option<Ids>,
}

impl RequestOptions {
    pub fn request(&self) -> Request {
        Request {
            count: self.gpus.unwrap_or(Count::Exactly(1)),
            share: self.share.unwrap_or(Share::WHOLE),
            only: self.only.iter().map(|id| id.trim().to_owned()).collect(),
            min_memory: self.min_memory,
            model: self.model.clone(),
            ignore_busy: self.ignore_busy,
            ..Request::whole(1)
        }
    }

    /// Whether any option says which devices to take, as opposed to how to wait for or name them.
    pub fn chooses_devices(&self) -> bool {
        self.share.is_some()
            || !self.only.is_empty()
            || self.min_memory.is_some()
            || self.model.is_some()
            || self.ignore_busy
    }

    pub fn wait_limit(&self) -> Option<Duration> {
        if self.no_wait { Some(Duration::ZERO) } else { self.timeout }
    }

    pub fn patience(&self) -> Patience {
        match self.wait_limit() {
            Some(Duration::ZERO) => Patience::Never,
            limit => Patience::InTurn(limit),
        }
    }

    pub fn style(&self, host: &Host, inherited: &Inherited) -> Style {
        Style {
            uuids: self.ids.unwrap_or(host.settings.ids) == Ids::Uuid || host.settings.confine,
            sge_gpu: inherited.get(SGE_GPU).is_some(),
            keeps_list: false,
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

/// G is 10⁹ and Gi is 2³⁰. Cards report a little less than they are sold as, so `80G` finds an 80 GB card.
fn size(text: &str) -> Result<u64, &'static str> {
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    parse_size::parse_size(text)
        .ok()
        .filter(|_| has_unit)
        .ok_or("give a size with its unit, such as 40G or 512MiB")
}

#[derive(Args, Default)]
pub struct ShellOptions {
    /// The language to print [default: the calling shell's]
    #[arg(long, value_name = "SHELL")]
    shell: Option<Dialect>,
    /// Act for this process instead of the shell that evaluates the output
    #[arg(long)]
    pid: Option<Pid>,
}

impl ShellOptions {
    pub fn shell(&self) -> Result<Shell, Error> {
        match self.pid {
            Some(pid) => Shell::with_pid(pid).ok_or(Error::NoSuchProcess(pid)),
            None => Shell::evaluating().ok_or(Error::NoShell),
        }
    }

    pub fn script(&self, shell: Option<&Shell>) -> Script {
        let reader = || self.pid.and_then(|_| Shell::evaluating()?.dialect);
        Script::new(
            self.shell.or_else(reader).or(shell.and_then(|shell| shell.dialect)).unwrap_or(Dialect::Sh),
        )
    }
}

/// If `shell` turns out only to pass `script` on, the shell that does evaluate it asks again itself.
pub fn ask_again_if_passed_on(shell: &Shell, script: &mut Script) {
    if shell.may_be_a_go_between && shell.dialect.is_some() {
        let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        script.repeat_if_gone(
            shell.id.pid,
            &[sys::own_program()].into_iter().chain(arguments).collect::<Vec<_>>(),
        );
    }
}
