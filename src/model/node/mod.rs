//! What a node has. This is also the JSON that `gpulock-probe` prints.

pub mod ids;
mod model_name;
pub mod parse;
pub mod visible;

use crate::sys::process::ProcessId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// In the driver's order. A GPU in MIG mode is replaced by its instances.
    pub devices: Vec<Device>,
    /// `links[a][b]` scores the connection between two devices; higher is better.
    /// Empty when all pairs are alike.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Vec<u16>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// Made up or replayed, through `--simulate`.
    #[serde(skip)]
    pub simulated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// The driver's number for the card, as this process sees it. MIG instances share their card's.
    pub index: u32,
    /// The physical identity that locks are named for: a UUID, or else the PCI address.
    pub uuid: String,
    pub vendor: Vendor,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci: Option<String>,
    /// The file under `/dev` that gives access to the card: `nvidia3`, `dri/renderD128`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa: Option<u32>,
    /// For a MIG instance, the UUID of its card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig_parent: Option<String>,
    /// For a MIG instance, its GPU instance and compute instance, as in `7/0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig_slot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistence_mode: Option<bool>,
    /// Whether the card takes one process at a time: compute mode Exclusive_Process, without MPS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_used_mib: Option<u64>,
    /// Sampled only for `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilisation_percent: Option<u32>,
    /// Memory in use that no process in sight accounts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_memory_mib: Option<u64>,
    /// Why the device must not be handed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// CUDA may not count this card, which shifts the indices of the others. Comes with a `fault`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub offline: bool,
    /// Millijoules since the driver was loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_mj: Option<u64>,
    /// The compute processes on the device when it was sampled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<GpuProcess>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuProcess {
    #[serde(flatten)]
    pub id: ProcessId,
    /// The program's name, without folder or arguments.
    pub name: String,
    pub uid: Option<u32>,
    /// Its `GPULOCK_HOLD`: empty if it has none, and `None` if its environment cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_variable: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utilisation_percent: Option<u32>,
}
