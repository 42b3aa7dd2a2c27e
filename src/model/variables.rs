//! The variables that tell the work which devices it has.

use crate::model::memory;
use crate::model::node::{Node, Vendor};
use crate::text::join;

pub type Variables = Vec<(String, String)>;

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const HOLD: &str = "GPULOCK_HOLD";
pub const SGE_GPU: &str = "SGE_GPU";
const ORDER: &str = "CUDA_DEVICE_ORDER";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
pub const UUIDS: &str = "GPULOCK_UUIDS";
pub const APPTAINER: &str = "APPTAINERENV_CUDA_VISIBLE_DEVICES";
const APPTAINER_ORDER: &str = "APPTAINERENV_CUDA_DEVICE_ORDER";
pub const APPTAINER_FILE: &str = "APPTAINER_ENV_FILE";
const SHARE: &str = "GPULOCK_SHARE";
const MEMORY: &str = "GPULOCK_MEMORY_MIB";
const BY_BUS: &str = "PCI_BUS_ID";

/// Every variable that a grant may set.
pub const MANAGED: [&str; 12] =
    [CUDA, ORDER, ROCR, HIP, SGE_GPU, UUIDS, HOLD, APPTAINER, APPTAINER_ORDER, APPTAINER_FILE, SHARE, MEMORY];

pub fn get<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
}

/// How a grant names its devices.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub uuids: bool,
    /// Also set the list that users of the older Grid Engine scripts read.
    pub sge_gpu: bool,
    /// Slurm picked the devices and sets the list itself, step by step.
    pub keeps_list: bool,
    /// The work will be able to open no other devices, so it numbers its own from 0.
    pub is_confined: bool,
}

fn owned(pairs: Vec<(&str, String)>) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// What shows the work exactly the devices at `positions`.
pub fn granting(
    node: &Node,
    positions: &[usize],
    hold: &str,
    style: Style,
    has_amd_driver: impl FnOnce() -> bool,
) -> Variables {
    let devices = || positions.iter().map(|&position| &node.devices[position]);
    let is_amd = devices().chain(&node.devices).next().is_some_and(|device| device.vendor == Vendor::Amd);
    let mut variables = if style.keeps_list {
        owned(vec![(ORDER, BY_BUS.into())])
    } else if positions.is_empty() {
        hiding(node.devices.iter().any(|device| device.vendor == Vendor::Amd) || has_amd_driver())
    } else {
        let list = node.ids(positions, style.uuids || style.is_confined).join(",");
        let uuids = (UUIDS, join(devices().map(|device| &device.uuid), ","));
        owned(if is_amd {
            // HIP and CUDA count within what ROCR leaves.
            let all = join(0..positions.len(), ",");
            let has_index = list.split(',').any(|id| id.parse::<u32>().is_ok());
            let list = if style.is_confined && has_index { all.clone() } else { list };
            vec![(ROCR, list), (HIP, all.clone()), (CUDA, all), uuids]
        } else {
            let order = || BY_BUS.to_owned();
            vec![(CUDA, list.clone()), (ORDER, order()), (APPTAINER, list), (APPTAINER_ORDER, order()), uuids]
        })
    };
    if style.sge_gpu {
        variables.push((SGE_GPU.into(), join(devices().map(|device| device.index), ",")));
    }
    variables.push((HOLD.into(), hold.into()));
    variables
}

/// What tells the work that it has `part` of each device at `positions`, so that it can limit itself.
pub fn sizing(node: &Node, positions: &[usize], part: f64) -> Variables {
    let Some(mib) = positions.iter().map(|&at| memory::mib_of(&node.devices[at], part)).min() else {
        return Vec::new();
    };
    owned([(SHARE, part.to_string())].into_iter().chain(mib.map(|mib| (MEMORY, mib.to_string()))).collect())
}

/// What whoever gets `variables` should be told.
pub fn caveat(variables: &Variables) -> Option<&'static str> {
    let list = get(variables, CUDA)?;
    (list.contains(',') && list.contains("MIG-")).then_some(
        "most drivers let a CUDA process use only the first MIG instance in its list; \
         start one process for each with `gpulock run`",
    )
}

/// What shows the work no GPU at all.
pub fn hiding(amd: bool) -> Variables {
    let mut variables = vec![(CUDA, String::new()), (APPTAINER, String::new()), (UUIDS, String::new())];
    // Only there: ROCR confuses some programs on an NVIDIA node.
    if amd {
        variables.extend([(ROCR, String::new()), (HIP, "-1".into())]);
    }
    owned(variables)
}
