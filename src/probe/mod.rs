//! The program `gpulock-probe`: asks the drivers and prints the node as JSON.
//! Nothing in `gpulock` calls this module, so its NVML loader is not linked in there.

mod amd;
mod error;
mod health;
mod kernel;
mod lost;
mod mps;
mod nvidia;
mod nvlink;
mod occupancy;
mod parallel;
mod processes;
mod reader;
mod samples;
mod utilisation;

use crate::device::cache::{Cache, Sample};
use crate::model::node::{Node, Vendor};
use crate::sys::{self, process::Pid};
use clap::Parser;
use error::ProbeError;
use kernel::KernelFiles;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{alarm, dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints this node's GPUs as JSON, which `gpulock --simulate FILE` can replay.
#[derive(Parser)]
#[command(name = "gpulock-probe", version)]
struct Arguments {
    /// The NVML library to load [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
    /// Where sysfs is; device files and the driver's list of cards are in dev and proc beside it
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    /// Give up after this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Also say how hard each GPU works
    #[arg(long)]
    utilisation: bool,
    /// From gpulock, which then passes the cache's lock as standard input.
    #[arg(long, hide = true, requires = "view")]
    cache: Option<PathBuf>,
    #[arg(long, hide = true)]
    view: Option<u64>,
    /// From the probe itself, which starts a copy to read these processes.
    #[arg(long, hide = true, num_args = 1..)]
    read: Vec<Pid>,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if !arguments.read.is_empty() {
        reader::print_details(&arguments.read);
        return ExitCode::SUCCESS;
    }
    match run(&arguments) {
        Err(ProbeError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "gpulock-probe: {error}");
            ExitCode::FAILURE
        }
        Ok(()) => ExitCode::SUCCESS,
    }
}

fn run(arguments: &Arguments) -> Result<(), ProbeError> {
    if let Some(seconds) = arguments.timeout {
        SigSet::from(Signal::SIGALRM).thread_unblock().map_err(io::Error::from)?;
        alarm::set(seconds);
    }
    let cache = arguments.cache.as_ref().zip(arguments.view).and_then(|(dir, view)| Cache::open(dir, view));
    let earlier = cache.as_ref().and_then(Cache::read).map(|sample| sample.node).unwrap_or_default();
    let began = sys::uptime();
    let kernel = KernelFiles::new(&arguments.sysfs);
    let (mut output, mut found) = without_chatter(|| survey(arguments, &kernel, &earlier))?;
    if let Ok(node) = &mut found {
        add_process_details(node, cache.as_ref());
    }
    if let Some(cache) = cache {
        let is_empty = found.as_ref().is_ok_and(|node| node.devices.is_empty() && node.driver.is_none());
        let is_lasting = is_empty && kernel.has_no_gpu_hardware();
        let fresh_for = if is_lasting { samples::NO_HARDWARE_FRESH_FOR } else { samples::FRESH_FOR };
        let node = found.as_ref().map_or(earlier, Node::clone);
        let failure = found.as_ref().err().map(ProbeError::to_string);
        let has_utilisation = arguments.utilisation;
        samples::write(
            &cache,
            &Sample {
                view: cache.view,
                began,
                ended: sys::uptime(),
                fresh_for,
                has_utilisation,
                node,
                failure,
            },
        );
    }
    let json = serde_json::to_string_pretty(&found?).map_err(io::Error::from)?;
    Ok(output.write_all((json + "\n").as_bytes())?)
}

/// Runs `work` with both output streams muted, and returns the real standard output.
/// Descriptor 1 stays muted, because C's buffer for it is written at exit.
fn without_chatter<T>(work: impl FnOnce() -> T) -> io::Result<(File, T)> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let null = File::options().write(true).open("/dev/null")?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    let result = work();
    dup2_stderr(errors)?;
    Ok((output.into(), result))
}

fn survey(arguments: &Arguments, kernel: &KernelFiles, earlier: &Node) -> Result<Node, ProbeError> {
    let nvidia = nvidia::survey(arguments.library.as_deref(), kernel, earlier, arguments.utilisation)?;
    let amd = amd::survey(kernel, !nvidia.devices.is_empty(), arguments.utilisation)?;
    let mut node = joined(nvidia, amd);
    if are_all_alike(&node.links) {
        node.links.clear();
    }
    node.check()?;
    Ok(node)
}

/// Adds what has to be read from other processes: their full names, their holds, and which cards MPS serves.
fn add_process_details(node: &mut Node, cache: Option<&Cache>) {
    let daemons = mps::possible_daemons(node);
    let on_gpus = node.devices.iter().flat_map(|device| &device.processes).map(|process| process.id.pid);
    let pids = on_gpus.chain(daemons.iter().copied()).collect();
    let details = reader::details(&pids, || samples::reader_lock_file(cache?));
    for process in node.devices.iter_mut().flat_map(|device| &mut device.processes) {
        if let Some(details) = details.get(&process.id.pid) {
            details.add_to(process);
        }
    }
    mps::open_served_cards(node, daemons.iter().filter_map(|pid| details.get(pid)));
}

fn joined(nvidia: Node, amd: Node) -> Node {
    let split = nvidia.devices.len();
    let devices = [nvidia.devices, amd.devices].concat();
    let links = table(devices.len(), |a, b| match (devices[a].vendor, devices[b].vendor) {
        (Vendor::Nvidia, Vendor::Nvidia) => nvidia.links[a][b],
        (Vendor::Amd, Vendor::Amd) => amd.links[a - split][b - split],
        _ => 0,
    });
    Node { devices, links, driver: nvidia.driver.or(amd.driver), simulated: false }
}

/// A symmetric table, asking for each pair once.
fn table(size: usize, score: impl Fn(usize, usize) -> u16) -> Vec<Vec<u16>> {
    let mut links = vec![vec![0; size]; size];
    for (a, b) in pairs(size) {
        links[a][b] = score(a, b);
        links[b][a] = links[a][b];
    }
    links
}

fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|b| (0..b).map(move |a| (a, b)))
}

fn are_all_alike(links: &[Vec<u16>]) -> bool {
    links.iter().enumerate().all(|(a, row)| row[..a].iter().all(|&link| link == links[1][0]))
}

/// The scale of `Node::links`. One direct link outweighs all the PCIe paths among eight cards.
mod score {
    pub const OTHER_NUMA_NODE: u16 = 1;
    pub const SAME_NUMA_NODE: u16 = 2;
    pub const SAME_HOST_BRIDGE: u16 = 3;
    pub const SEVERAL_SWITCHES: u16 = 6;
    pub const ONE_SWITCH: u16 = 8;
    pub const SAME_BOARD: u16 = 10;
    /// For each NVLink, and once for an XGMI hive.
    pub const DIRECT_LINK: u16 = 256;
}
