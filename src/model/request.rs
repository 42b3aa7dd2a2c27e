//! What is asked of a node, and which of its devices could ever give it.

use super::memory;
use super::name::RequestName;
use super::node::{Device, Node};
use super::placement::Sharing;
use super::share::Share;
use crate::text::{gpus, join};
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Exactly(usize),
    All,
}

/// The CPUs that the work will run on.
#[derive(Clone)]
pub enum Cpus {
    /// Those of this process.
    Inherited,
    /// A list such as `0-3,8` that counts CPUs in the machine's physical order, as Slurm does.
    Ranks(String),
}

#[derive(Clone)]
pub struct Request {
    pub count: Count,
    pub share: Share,
    /// Bytes of each device. It stands in for `share`, which then depends on the card.
    pub memory: Option<u64>,
    /// The part of each device that the holds around it leave.
    pub enclosing_part: f64,
    pub sharing: Sharing,
    pub cpus: Cpus,
    /// Indices, ranges of them, UUIDs; empty for any device.
    pub only: Vec<String>,
    /// Only so many of the visible devices, counted from the first.
    pub first: Option<usize>,
    pub min_memory: Option<u64>,
    pub model: Option<String>,
    /// The part of `count` that a scheduler booked by type.
    pub typed: Vec<(String, usize)>,
    /// If set, it takes the devices at these positions last, and otherwise the smallest first. Later jobs
    /// may ask for the others by model or memory.
    pub spares: Option<Vec<usize>>,
    pub ignore_busy: bool,
    /// The holder will start several processes on each device, which an exclusive card does not allow.
    pub is_for_several_processes: bool,
    /// The devices in `only` are settled, by the scheduler or by an earlier grant: no health or busy check.
    pub is_settled: bool,
    pub name: Option<RequestName>,
    /// The command is stopped after this long.
    pub max_time: Option<Duration>,
}

/// Something that keeps a request to some of the node's devices.
pub struct Limit {
    /// For the message, if too few are left.
    pub name: String,
    pub allows: Vec<usize>,
}

impl Limit {
    pub fn new(name: impl Into<String>, node: &Node, allows: impl Fn(usize) -> bool) -> Limit {
        Limit { name: name.into(), allows: (0..node.devices.len()).filter(|&at| allows(at)).collect() }
    }
}

impl Request {
    pub fn whole(count: usize) -> Request {
        Request {
            count: Count::Exactly(count),
            share: Share::WHOLE,
            memory: None,
            enclosing_part: 1.0,
            sharing: Sharing::Spread,
            cpus: Cpus::Inherited,
            only: Vec::new(),
            first: None,
            min_memory: None,
            model: None,
            typed: Vec::new(),
            spares: None,
            ignore_busy: false,
            is_for_several_processes: false,
            is_settled: false,
            name: None,
            max_time: None,
        }
    }

    /// For exactly the devices `uuids`, which were chosen before.
    pub fn settled(uuids: Vec<String>, share: Share) -> Request {
        Request { share, is_settled: true, only: uuids.clone(), ..Request::whole(uuids.len()) }
    }

    pub fn is_for_nothing(&self) -> bool {
        self.count == Count::Exactly(0)
    }

    /// Whether it says which devices to take, apart from how many.
    pub fn chooses_devices(&self) -> bool {
        self.share != Share::WHOLE
            || self.memory.is_some()
            || !self.only.is_empty()
            || self.min_memory.is_some()
            || self.model.is_some()
            || self.ignore_busy
    }

    /// The fewest devices that will do.
    pub fn least(&self) -> usize {
        if let Count::Exactly(count) = self.count { count } else { 1 }
    }

    /// What it takes of `device`.
    pub fn share_on(&self, device: &Device) -> Share {
        let for_memory = |bytes| memory::share(bytes, device, self.enclosing_part).unwrap_or(Share::WHOLE);
        self.memory.map_or(self.share, for_memory)
    }

    /// The positions of the devices that it may get, or why there will never be enough.
    pub fn candidates(
        &self,
        node: &Node,
        mut limits: Vec<Limit>,
        excluded: &[usize],
    ) -> Result<Vec<usize>, String> {
        if self.is_for_nothing() {
            return Ok(Vec::new());
        }
        if node.devices.is_empty() {
            return Err("this node has no GPU (to try gpulock without one, add --simulate 4)".into());
        }
        limits.extend(self.own_limits(node)?);
        if !self.is_settled {
            limits.push(Limit::new("the exclude setting", node, |at| !excluded.contains(&at)));
        }
        let mut left: Vec<_> = (0..node.devices.len()).collect();
        let mut steps = vec![format!("this node has {}", gpus(left.len()))];
        for Limit { name, allows } in limits {
            let before = left.len();
            left.retain(|at| allows.binary_search(at).is_ok());
            steps.extend((left.len() < before).then(|| format!("{name} leaves {}", left.len())));
        }
        if left.len() < self.least() { Err(steps.join(", and ")) } else { Ok(left) }
    }

    fn own_limits(&self, node: &Node) -> Result<Vec<Limit>, String> {
        let mut limits = Vec::new();
        if !self.only.is_empty() {
            let only = node.find_all(&self.only).map_err(|id| format!("this node has no GPU `{id}`"))?;
            limits.push(Limit::new("--only", node, |at| only.contains(&at)));
        }
        if let Some(model) = &self.model {
            limits.push(Limit::new("--model", node, |at| node.devices[at].matches_model(model)));
        }
        let sizes = [("--min-memory", self.min_memory, 1.0), ("--memory", self.memory, self.enclosing_part)];
        for (option, bytes, part) in sizes {
            let Some(bytes) = bytes else { continue };
            let unknown = format!("{option}, where the driver gives no memory size and so it is unknown,");
            limits.push(Limit::new(unknown, node, |at| node.devices[at].memory_mib.is_some()));
            let name = if part < 1.0 { format!("{option} inside that hold's share") } else { option.into() };
            limits.push(Limit::new(name, node, |at| memory::share(bytes, &node.devices[at], part).is_some()));
        }
        if self.is_for_several_processes {
            let name = "compute mode Exclusive_Process, in which ranks cannot share a GPU,";
            limits.push(Limit::new(name, node, |at| !node.devices[at].is_exclusive));
        }
        Ok(limits)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(bytes) = self.memory {
            write!(out, "{} MiB of ", memory::in_mib(bytes))?;
        } else if self.share != Share::WHOLE {
            write!(out, "{} of ", self.share)?;
        }
        match self.count {
            Count::Exactly(count) => write!(out, "{}", gpus(count))?,
            Count::All => write!(out, "all GPUs")?,
        }
        let mut limits = Vec::new();
        limits.extend((!self.only.is_empty()).then(|| format!("only {}", self.only.join(","))));
        limits.extend(self.model.iter().map(|model| format!("model {model}")));
        limits.extend(self.typed.iter().map(|(kind, count)| format!("{count} of type {kind}")));
        limits.extend(self.min_memory.map(|bytes| format!("at least {} MiB", bytes >> 20)));
        if limits.is_empty() { Ok(()) } else { write!(out, " ({})", join(limits, ", ")) }
    }
}
