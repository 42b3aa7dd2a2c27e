//! Tells one task its part of the job's GPUs, where Slurm's own list would name others or is missing.

use crate::acquire::device_source;
use crate::device::view::{may_open, may_open_any_gpu};
use crate::device::{apptainer, has_amd_driver};
use crate::model::node::{Node, visible};
use crate::model::variables::{self, CUDA, HOLD, ROCR, Style, UUIDS, Variables};
use crate::pool::Side;
use crate::scheduler::{Role, error::JobError, slurm::picks::SLURM_ORDER};
use crate::settings::{Settings, value::Ids};
use crate::text::join;
use std::env::var;
use std::path::Path;

/// From the variables in a job's record to those for this process. For most jobs they are the same.
pub fn own_variables(settings: &Settings, role: Role, recorded: Variables) -> Result<Variables, JobError> {
    let get = |name| variables::get(&recorded, name);
    let (Some(order), Some(held), Some(hold)) = (get(SLURM_ORDER), get(UUIDS), get(HOLD)) else {
        return Ok(recorded);
    };
    let style = Style { uuids: settings.ids == Ids::Uuid, ..Style::default() };
    let grant = |node: &Node, positions: &[usize], style| {
        apptainer::with_env_file(variables::granting(node, positions, hold, style, has_amd_driver))
    };
    let list = var(CUDA).or(var(ROCR)).ok().filter(|_| !order.is_empty());
    // Slurm names MIG instances by UUID, which is right in any order.
    if list.as_ref().is_some_and(|list| list.split(',').all(|entry| entry.parse::<usize>().is_err())) {
        return Ok(grant(&Node::default(), &[], Style { keeps_list: true, ..style }));
    }
    let node = match device_source(settings, Side::Users).load() {
        // The driver refuses a step that may open no GPU, and that step still has to run.
        Err(_) if !may_open_any_gpu(&settings.device_folder) => Node::default(),
        loaded => loaded?,
    };
    let as_cuda_reads_it = visible::positions(&node, |name| var(name).ok());
    let uuids = join(as_cuda_reads_it.iter().map(|&position| &node.devices[position].uuid), ",");
    let mut positions = match list {
        None => (0..node.devices.len()).collect(),
        // A script that asks after TaskProlog has a list from gpulock, not from Slurm.
        Some(_) if role == Role::Script && var(UUIDS) == Ok(uuids) => as_cuda_reads_it,
        Some(list) => named(&list, order, &node),
    };
    positions.retain(|&position| held.split(',').any(|uuid| uuid == node.devices[position].uuid));
    Ok(grant(&node, &positions, style))
}

/// The devices that Slurm means by `list`. It counts, in its own order, those that the task may open.
fn named(list: &str, order: &str, node: &Node) -> Vec<usize> {
    let is_open = |name: &&str| {
        if name.starts_with('/') { may_open(Path::new(name)) } else { !node.find(name).is_empty() }
    };
    let open: Vec<_> = order.split(',').filter(is_open).collect();
    let name = |entry| str::parse(entry).map_or(Some(entry), |number: usize| open.get(number).copied());
    let mut positions: Vec<_> = list.split(',').filter_map(name).flat_map(|name| node.find(name)).collect();
    positions.sort_unstable();
    positions
}
