//! Gets the node's devices: simulated, from the cache, or from a run of the probe.

use super::cache::{Cache, Sample};
use super::{DeviceError, view};
use crate::model::node::Node;
use crate::model::node::parse::InvalidNode;
use crate::settings::{Settings, value::Simulation};
use crate::sys::child::{self, ChildError};
use crate::sys::{self, wait};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

const PROBE: &str = "gpulock-probe";

#[derive(Clone, Debug)]
pub struct Source {
    /// The node's name, from which made-up devices get their UUIDs.
    pub node: String,
    pub simulate: Option<Simulation>,
    pub nvml_library: Option<PathBuf>,
    pub cache_dir: PathBuf,
    /// For the whole of a load, waiting for another caller's probe included.
    pub timeout: Duration,
    /// Takes the driver longer, and no grant depends on it.
    pub with_utilisation: bool,
}

/// What is known of a node without asking its driver.
pub enum Known {
    /// What `load` would give.
    Now(Result<Node, DeviceError>),
    HadDevices,
    Nothing,
}

impl Source {
    pub fn new(settings: &Settings, cache_dir: &Path) -> Source {
        let Settings { node, simulate, nvml_library, probe_timeout, .. } = settings.clone();
        Source {
            node,
            simulate,
            nvml_library,
            cache_dir: cache_dir.to_owned(),
            timeout: probe_timeout,
            with_utilisation: false,
        }
    }

    /// The node, sampled at most two seconds ago. No devices means a node without GPUs.
    pub fn load(&self) -> Result<Node, DeviceError> {
        self.load_sample(Sample::is_fresh_at)
    }

    /// The node, sampled after this call began.
    pub fn load_fresh(&self) -> Result<Node, DeviceError> {
        self.load_sample(|sample, asked| sample.began >= asked)
    }

    /// Never probes.
    pub fn peek(&self) -> Known {
        if let Some(simulation) = &self.simulate {
            return Known::Now(simulation.node(&self.node, self.timeout));
        }
        match self.cache().and_then(|cache| cache.read()) {
            Some(sample) if sample.is_fresh_at(sys::uptime()) => Known::Now(answer(sample)),
            Some(sample) if !sample.node.devices.is_empty() => Known::HadDevices,
            _ => Known::Nothing,
        }
    }

    /// The node, without reading or writing any file of gpulock's.
    pub fn load_uncached(&self) -> Result<Node, DeviceError> {
        match &self.simulate {
            Some(simulation) => simulation.node(&self.node, self.timeout),
            None => self.run(self.command(), self.timeout),
        }
    }

    fn cache(&self) -> Option<Cache> {
        Cache::open(&self.cache_dir, view::fingerprint(self.nvml_library.as_deref()))
    }

    fn load_sample(&self, will_do: fn(&Sample, Duration) -> bool) -> Result<Node, DeviceError> {
        if let Some(simulation) = &self.simulate {
            return simulation.node(&self.node, self.timeout);
        }
        let asked = sys::uptime();
        let left = || self.timeout.saturating_sub(sys::uptime() - asked);
        let Some(cache) = self.cache() else { return self.run(self.command(), left()) };
        let is_complete = |sample: &Sample| sample.has_utilisation || !self.with_utilisation;
        let cached =
            || cache.read().filter(|sample| will_do(sample, asked) && is_complete(sample)).map(answer);
        if let Some(answer) = cached() {
            return answer;
        }
        let lock = cache.lock_file().map(|file| wait::lock(file, left()));
        if let Some(answer) = cached() {
            return answer;
        }
        let mut command = self.command();
        match lock {
            // The file is empty, so as input it is as good as none, and it passes the lock on.
            Some(Ok(lock)) => {
                command.stdin(lock).arg("--cache").arg(absolute(&self.cache_dir));
                command.arg("--view").arg(cache.view.to_string());
            }
            Some(Err(error)) if error.kind() == ErrorKind::TimedOut => {
                return Err(DeviceError::TimedOut(self.timeout));
            }
            _ => {}
        }
        self.run(command, left())
    }

    fn command(&self) -> Command {
        let beside = std::env::current_exe().map(|program| program.with_file_name(PROBE));
        let mut command = Command::new(beside.unwrap_or_else(|_| Path::new("/usr/bin").join(PROBE)));
        command.env_clear().stdin(Stdio::null());
        // Later than the caller's own deadline: this one is for a probe whose caller was killed.
        let seconds = self.timeout.as_secs().saturating_add(2).min(u32::MAX.into());
        command.arg("--timeout").arg(seconds.to_string());
        command.args(self.with_utilisation.then_some("--utilisation"));
        if let Some(library) = &self.nvml_library {
            // A bare name is for the loader to look up.
            let is_bare = library.parent() == Some(Path::new(""));
            command.arg("--library").arg(if is_bare { library.clone() } else { absolute(library) });
        }
        command
    }

    fn run(&self, command: Command, limit: Duration) -> Result<Node, DeviceError> {
        // With `command` goes this process's copy of the lock, once the probe has started.
        match child::output(command, limit) {
            Ok(json) => Ok(Node::parse(&json)?),
            Err(ChildError::Unrunnable { program, source }) => {
                Err(DeviceError::ProbeUnrunnable { program, source })
            }
            Err(ChildError::TimedOut { .. }) => Err(DeviceError::TimedOut(self.timeout)),
            Err(ChildError::TooLong { .. }) => Err(InvalidNode::TooLong.into()),
            Err(ChildError::Failed { status, complaint, .. })
                if status.code().is_some() && !complaint.is_empty() =>
            {
                Err(DeviceError::Driver(complaint.trim_start_matches("gpulock-probe: ").to_owned()))
            }
            Err(ChildError::Failed { status, .. }) => Err(DeviceError::ProbeCrashed(status)),
        }
    }
}

fn answer(sample: Sample) -> Result<Node, DeviceError> {
    sample.failure.map_or(Ok(sample.node), |failure| Err(DeviceError::Driver(failure)))
}

/// The probe starts in `/`.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
