//! Which GPU is behind each `IDX` of a GRES, worked out as slurmd does.
//!
//! For each type in the node's `Gres=`, slurmd takes that many files from gres.conf, in the order in which they
//! stand there. With `AutoDetect` it makes up the count with GPUs that it finds, and then sorts them all.

use super::conf_file::{self, ConfLine};
use crate::device::view::may_open;
use crate::model::node::{Device, Node};
use crate::scheduler::slurm::report::counts_by_type;
use crate::scheduler::slurm::report::host_list::HostList;
use crate::sys::dir::FileError;
use std::path::{Path, PathBuf};

/// Lines such as `gpu0/gi2/ci0/access 22`, which give the file in `/dev/nvidia-caps` of each MIG instance.
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// What has one `IDX`.
#[derive(Clone)]
pub enum GresUnit<'a> {
    Seen(&'a Device),
    /// A file that belongs to no GPU that this process can see.
    Unseen(PathBuf),
}

pub struct GresNumbering<'a> {
    pub units: Vec<GresUnit<'a>>,
    pub source: NumberingSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberingSource {
    /// gres.conf names the files, or has Slurm find them.
    GresConf,
    /// Slurm found more GPUs than this process can. The units are in order, but some are missing.
    PartlyDetected,
    /// gres.conf names no GPU's file. Slurm's number then means what it does to CUDA.
    DriverOrder,
}

/// A type in slurm.conf or gres.conf, in lower case. It is empty if there is none.
type GresType = String;

impl<'a> GresNumbering<'a> {
    pub fn read(slurm_conf: &Path, name: &str, gres: &str, node: &'a Node) -> Result<Self, FileError> {
        let mut lines = conf_file::read(&slurm_conf.with_file_name("gres.conf"))?;
        lines.retain(|line| line.get("NodeName").is_none_or(|nodes| is_among(name, nodes)));
        let wanted = counts_by_type(&configured_gres(slurm_conf, name)?, gres);
        let listed = listed_units(&lines, gres, node);
        if let Some(detector) = detector(&lines).filter(|_| gres == "gpu") {
            return Ok(detected(node, listed, wanted, &detector));
        }
        // Some sites list stand-in files, such as terminals.
        if listed.iter().all(|(_, unit)| unit.device().is_none() && !unit.is_denied()) {
            let units = node.devices.iter().map(GresUnit::Seen).collect();
            return Ok(GresNumbering { units, source: NumberingSource::DriverOrder });
        }
        let units = take(listed, &wanted, |listed, wanted| listed == wanted);
        Ok(GresNumbering { units, source: NumberingSource::GresConf })
    }
}

fn is_among(name: &str, nodes: &str) -> bool {
    HostList::parse(nodes).is_ok_and(|nodes| nodes.contains(name))
}

/// The node's `Gres=`. It is empty for a dynamic node, which slurm.conf does not name.
fn configured_gres(slurm_conf: &Path, name: &str) -> Result<String, FileError> {
    let mut default = "";
    let lines = conf_file::read(slurm_conf)?;
    for line in &lines {
        let gres = line.get("Gres").unwrap_or(default);
        match line.get("NodeName") {
            Some(nodes) if nodes.eq_ignore_ascii_case("DEFAULT") => default = gres,
            Some(nodes) if is_among(name, nodes) => return Ok(gres.to_owned()),
            _ => {}
        }
    }
    Ok(String::new())
}

/// The value of `AutoDetect`. The node's own line overrides the general one.
fn detector(lines: &[ConfLine]) -> Option<String> {
    let naming = lines.iter().filter(|line| line.get("AutoDetect").is_some());
    let line = naming.max_by_key(|line| line.get("NodeName").is_some())?;
    line.get("AutoDetect").map(str::to_lowercase).filter(|value| value != "off")
}

fn listed_units<'a>(lines: &[ConfLine], gres: &str, node: &'a Node) -> Vec<(GresType, GresUnit<'a>)> {
    let expand = |list| HostList::parse(list).map(|list| list.names()).unwrap_or_default();
    let mut units = Vec::new();
    for line in
        lines.iter().filter(|line| line.get("Name").is_some_and(|name| name.eq_ignore_ascii_case(gres)))
    {
        let single = line.get("File").or(line.get("Files")).map(expand).unwrap_or_default();
        let groups = single.into_iter().map(|file| vec![file]).chain(line.get("MultipleFiles").map(expand));
        let kind = line.get("Type").unwrap_or_default().to_lowercase();
        units.extend(groups.map(|files| (kind.clone(), unit_of(&files, node))));
    }
    units
}

fn unit_of<'a>(files: &[String], node: &'a Node) -> GresUnit<'a> {
    let files: Vec<_> = files.iter().map(|file| std::fs::canonicalize(file).unwrap_or(file.into())).collect();
    let is_listed = |own: String| files.iter().any(|file| file.ends_with(&own));
    match node.devices.iter().find(|device| own_files(device).into_iter().any(is_listed)) {
        Some(device) => GresUnit::Seen(device),
        // A MIG instance's list starts with its card's file, and ends with its own.
        None => GresUnit::Unseen(files.last().cloned().unwrap_or_default()),
    }
}

/// The files under `/dev` that stand for this device alone.
fn own_files(device: &Device) -> Vec<String> {
    match (&device.file, mig_slot(device)) {
        (Some(card), Some(slot)) => {
            mig_files(&std::fs::read_to_string(MIG_MINORS).unwrap_or_default(), card, slot)
        }
        (file, _) => file.iter().cloned().collect(),
    }
}

pub(super) fn mig_files(minors: &str, card: &str, (instance, compute): (u32, u32)) -> Vec<String> {
    let folder = format!("{}/gi{instance}", card.replace("nvidia", "gpu"));
    let keys = [format!("{folder}/access "), format!("{folder}/ci{compute}/access ")];
    let minors = minors.lines().filter_map(|line| keys.iter().find_map(|key| line.strip_prefix(key)));
    minors.map(|minor| format!("nvidia-caps/nvidia-cap{minor}")).collect()
}

fn mig_slot(device: &Device) -> Option<(u32, u32)> {
    let (instance, compute) = device.mig_slot.as_ref()?.split_once('/')?;
    Some((instance.parse().ok()?, compute.parse().ok()?))
}

/// For each wanted type in turn, the first so many units that fit it.
fn take<'a>(
    mut units: Vec<(GresType, GresUnit<'a>)>,
    wanted: &[(GresType, usize)],
    fits: fn(&str, &str) -> bool,
) -> Vec<GresUnit<'a>> {
    if wanted.is_empty() {
        return units.into_iter().map(|(_, unit)| unit).collect();
    }
    let mut taken = Vec::new();
    for (kind, count) in wanted {
        let fitting = units.extract_if(.., |(offered, _)| kind.is_empty() || fits(offered, kind));
        taken.extend(fitting.take(*count).map(|(_, unit)| unit));
    }
    taken
}

fn detected<'a>(
    node: &'a Node,
    mut units: Vec<(GresType, GresUnit<'a>)>,
    mut wanted: Vec<(GresType, usize)>,
    detector: &str,
) -> GresNumbering<'a> {
    let by_file =
        |device: &Device| (device.file.as_ref().map(String::len), device.file.clone(), mig_slot(device));
    let is_listed = |device: &Device| units.iter().any(|(_, unit)| unit.is(device));
    let mut found: Vec<_> = node.devices.iter().filter(|device| !is_listed(device)).collect();
    found.sort_by_key(|device| by_file(device));
    let type_of = |device: &Device| device.model.to_lowercase().replace(" mig", "").replace(' ', "_");
    units.extend(found.into_iter().map(|device| (type_of(device), GresUnit::Seen(device))));

    let total: usize = wanted.iter().map(|(_, count)| count).sum();
    if total == units.len() {
        wanted.clear();
    }
    // A type is any part of a model's name. The longest go first, so that `a10` does not take an A100.
    wanted.sort_by_key(|(kind, _)| std::cmp::Reverse(kind.len()));
    let mut units = take(units, &wanted, |model, wanted| model.contains(wanted));
    let is_complete = units.len() >= total && units.iter().all(|unit| unit.device().is_some());
    units.retain(|unit| unit.device().is_some());
    match detector {
        "nvidia" => units.sort_by_key(|unit| unit.device().map(by_file)),
        "rsmi" => units.sort_by_key(|unit| unit.device().map(|device| device.pci.clone())),
        _ => units.sort_by_key(|unit| unit.device().map(|device| (device.index, mig_slot(device)))),
    }
    GresNumbering {
        units,
        source: if is_complete { NumberingSource::GresConf } else { NumberingSource::PartlyDetected },
    }
}

impl<'a> GresUnit<'a> {
    pub fn device(&self) -> Option<&'a Device> {
        match self {
            GresUnit::Seen(device) => Some(device),
            GresUnit::Unseen(_) => None,
        }
    }

    /// Whether the kernel keeps this process from it, as it does under `ConstrainDevices`.
    pub fn is_denied(&self) -> bool {
        matches!(self, GresUnit::Unseen(file) if !may_open(file))
    }

    fn is(&self, device: &Device) -> bool {
        self.device().is_some_and(|own| own.uuid == device.uuid)
    }
}
