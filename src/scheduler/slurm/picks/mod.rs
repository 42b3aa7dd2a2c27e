//! The GPUs that Slurm picked for a job. Slurm gives their places in its own list of device files, which can be
//! in any order and can leave GPUs out. It tells the job the same numbers, and CUDA reads those in PCI order.

pub mod conf_file;
pub mod numbering;

use crate::acquire::{NewHold, conditions::excluded};
use crate::model::node::{Device, Node};
use crate::model::record::{Enclosing, Holder, Job, Until};
use crate::model::{booking::Picked, request::Request, share::Share};
use crate::scheduler::{BookedJob, error::JobError};
use crate::settings::Settings;
use crate::sys::process::ProcessId;
use crate::text::join;
use numbering::{GresNumbering, GresUnit, NumberingSource};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Kept among the variables in a job's record, for `commands::slurm_task`: what each `IDX` is, as a UUID or a file.
pub const SLURM_ORDER: &str = "GPULOCK_SLURM_ORDER";

/// Slurm's shards of a GPU are booked to this one hold, which keeps everybody else off the GPU.
const SLURM_PARTS: &str = "slurm-parts";

/// What to lock for `booked`, and what that changes in `new`. `caller` is given inside the job, where
/// `ConstrainDevices` may hide some of its GPUs.
pub fn plan(
    settings: &Settings,
    booked: &BookedJob,
    node: &Node,
    mut new: NewHold,
    caller: Option<ProcessId>,
) -> Result<(Request, NewHold), JobError> {
    let booked_to = |id: &str| vec![Enclosing { id: id.into(), share: Share::WHOLE }];
    let (gres, positions, share) = match &booked.booking.picked {
        Some(Picked::Positions(positions)) => ("gpu", positions, Share::WHOLE),
        Some(Picked::OwnPositions(positions)) => (settings.resource.as_str(), positions, Share::WHOLE),
        Some(Picked::Parts(positions, share)) => {
            new.inside = booked_to(SLURM_PARTS);
            ("gpu", positions, share.unwrap_or(Share::LEAST))
        }
        _ => return Ok((booked.request(node)?, new)),
    };
    let numbering = GresNumbering::read(&conf_file::slurm_conf(), &settings.node, gres, node)?;
    let devices = picked_devices(settings, node, &numbering, positions, caller.is_some())?;
    // Only Prolog can still send the job elsewhere.
    if let Some((device, fault)) =
        devices.iter().find_map(|it| Some((it, it.fault.clone()?))).filter(|_| caller.is_none())
    {
        return Err(JobError::FailedPick(device.index, fault));
    }
    if gres != "gpu" || !is_in_cuda_order(&numbering.units, node) {
        // Slurm gives the tasks of any other GRES no numbers to correct.
        let order = if gres == "gpu" { order(&numbering.units) } else { String::new() };
        new.notes.push((SLURM_ORDER.into(), order));
        new.style.keeps_list = false;
    }
    // Without Prolog, a task locks what it can see of the job's GPUs. All such holds are booked to one.
    if let Some(process) = caller {
        let is_partial = devices.len() < positions.len();
        if is_partial {
            let until = Until::SupervisorEnds { process, group: None };
            new.holder = Holder::Job(Box::new(Job { until, ..booked.job.clone() }));
        }
        match (new.inside.is_empty(), is_partial) {
            (true, true) => new.inside = booked_to(&hold_id(settings, &booked.job)),
            (true, false) => new.id = hold_id(settings, &booked.job),
            (false, _) => {}
        }
    }
    Ok((Request::settled(devices.iter().map(|device| device.uuid.clone()).collect(), share), new))
}

/// A request for the `count` GPUs that Slurm picks from for `gres`. `None` if Slurm only counts them.
pub fn all_offered(
    settings: &Settings,
    node: &Node,
    gres: &str,
    count: usize,
) -> Result<Option<Request>, JobError> {
    let numbering = GresNumbering::read(&conf_file::slurm_conf(), &settings.node, gres, node)?;
    if gres != "gpu" && numbering.source == NumberingSource::DriverOrder {
        return Ok(None);
    }
    let devices = picked_devices(settings, node, &numbering, &Vec::from_iter(0..count), false)?;
    Ok(Some(Request { only: devices.iter().map(|it| it.uuid.clone()).collect(), ..Request::whole(count) }))
}

/// The same in every task of this run on this node.
fn hold_id(settings: &Settings, job: &Job) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&settings.node, job.id.number, job.run));
    format!("{:012x}", hash >> 16)
}

/// The devices at `positions`. Inside the job, only those that this process may open.
fn picked_devices<'a>(
    settings: &Settings,
    node: &Node,
    GresNumbering { units, source }: &GresNumbering<'a>,
    positions: &[usize],
    is_inside_job: bool,
) -> Result<Vec<&'a Device>, JobError> {
    let unknown = || JobError::NoSuchPick(join(positions, ","));
    let numbered: Option<Vec<_>> = positions.iter().map(|&position| units.get(position)).collect();
    let numbered = numbered.filter(|_| *source != NumberingSource::PartlyDetected);
    let sees_all = numbered.is_some() && !units.iter().any(GresUnit::is_denied);
    let picked = match numbered {
        Some(picked) => picked,
        // The kernel has hidden the rest, so what is left is the job's.
        None if is_inside_job && units.len() <= positions.len() => units.iter().collect(),
        None => return Err(unknown()),
    };
    let visible = picked.into_iter().filter(|unit| !(is_inside_job && unit.is_denied()));
    let devices: Vec<_> = visible.map(GresUnit::device).collect::<Option<_>>().ok_or_else(unknown)?;
    // `exclude` may have indices, which mean other GPUs where some are hidden.
    match first_excluded(settings, node, &devices).filter(|_| sees_all) {
        Some(device) => Err(JobError::ExcludedPick(device.index)),
        None => Ok(devices),
    }
}

pub fn first_excluded<'a>(settings: &Settings, node: &'a Node, devices: &[&Device]) -> Option<&'a Device> {
    let mut excluded = excluded(node, settings).into_iter().map(|position| &node.devices[position]);
    excluded.find(|excluded| devices.iter().any(|device| device.uuid == excluded.uuid))
}

fn order(units: &[GresUnit]) -> String {
    let name = |unit: &GresUnit| match unit {
        GresUnit::Seen(device) => device.uuid.clone(),
        GresUnit::Unseen(file) => file.display().to_string(),
    };
    join(units.iter().map(name), ",")
}

/// Whether Slurm's numbers are CUDA's, both on the whole node and among the GPUs that a cgroup leaves.
fn is_in_cuda_order(units: &[GresUnit], node: &Node) -> bool {
    let has_its_index =
        |(unit, index): (&GresUnit, u32)| unit.device().is_some_and(|it| it.index == index && !it.offline);
    units.len() == node.devices.len() && units.iter().zip(0..).all(has_its_index)
}

#[cfg(test)]
mod tests;
