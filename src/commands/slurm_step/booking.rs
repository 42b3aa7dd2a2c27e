//! What a step and its tasks asked for, of a GRES that Slurm only counts.

use super::srun::SrunOptions;
use crate::model::booking::Booking;
use crate::scheduler::slurm::controller::Controller;
use crate::scheduler::slurm::job::number;
use crate::scheduler::slurm::report::{host_list::HostList, offered};
use crate::settings::Settings;
use std::env::var;

/// How much of the job's GPUs a step wants on this node.
pub enum StepBooking {
    All,
    Part(Booking),
    /// With `--overlap`, Slurm lets other steps have the same GPUs.
    Overlapping(Booking),
    /// srun is out of sight, and the step has only some of the job's CPUs, so it may run beside others.
    OnlyTheControllerKnows,
}

impl StepBooking {
    /// Makes no query.
    pub fn as_seen_here(settings: &Settings) -> StepBooking {
        let srun = SrunOptions::of_this_step();
        let inherited = || var("SLURM_STEP_GRES").or(var("SLURM_GRES")).ok();
        let gres = srun.as_ref().and_then(|it| it.gres.clone()).or_else(inherited);
        let on_node = gres.and_then(|list| read(&list, &settings.resource));
        let overlaps = srun.as_ref().is_some_and(|it| it.overlap) || var("SLURM_OVERLAP").is_ok();
        let is_none = on_node.as_ref().is_some_and(|it| it.amount == 0.0);
        match of_all_tasks(&settings.resource).filter(|_| !is_none).or(on_node) {
            Some(booking) if overlaps && !is_none => StepBooking::Overlapping(booking),
            Some(booking) => StepBooking::Part(booking),
            None if srun.is_none() && has_fewer_cpus(&settings.node) == Some(true) => {
                StepBooking::OnlyTheControllerKnows
            }
            None => StepBooking::All,
        }
    }

    /// If the controller is silent, the step still runs, on its job's GPUs.
    pub fn ask(settings: &Settings, step: &str) -> StepBooking {
        let answer = Controller::of_caller(settings).scontrol(&["show", "step", step]).unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        // The step's name comes before this field, and can imitate it.
        let fields = answer.rsplit_once("SrunHost:Pid=").unwrap_or_default().1;
        // srun always sends its CPUs here. The controller replaces them unless the step named a GRES, or `none`.
        if fields.contains("TresPerStep=cpu") && !fields.contains("gres") {
            return StepBooking::Part(Booking::default());
        }
        let mut lists = fields.split_whitespace().filter_map(|field| field.strip_prefix("TresPerNode="));
        lists.find_map(|list| read(list, &settings.resource)).map_or(StepBooking::All, StepBooking::Part)
    }
}

/// How many GPUs each task is to see, as `--tres-per-task` or `--tres-bind` has it.
pub fn bound_to_each_task(resource: &str) -> Option<usize> {
    let (bindings, prefix) = (var("SLURM_TRES_BIND").ok()?, format!("gres/{resource}:"));
    bindings.split('+').find_map(|it| it.strip_prefix(&prefix)?.split_once("per_task:")?.1.parse().ok())
}

fn of_all_tasks(resource: &str) -> Option<Booking> {
    let each = read(&var("SLURM_TRES_PER_TASK").ok()?, resource)?;
    let tasks = var("SLURM_GTIDS").ok()?.split(',').count();
    let typed = each.typed.into_iter().map(|(kind, count)| (kind, count.saturating_mul(tasks))).collect();
    Some(Booking { amount: each.amount * tasks as f64, typed, ..Booking::default() })
}

/// Reads `none`, `cards:a100:2`, `gres:cards:2` or `cpu=4,gres/cards=2`. `None` if it does not name `resource`.
fn read(list: &str, resource: &str) -> Option<Booking> {
    if list.eq_ignore_ascii_case("none") {
        return Some(Booking::default());
    }
    let items = list
        .split(',')
        .map(|it| it.trim_start_matches("gres:").trim_start_matches("gres/").replace('=', ":"));
    let own: Vec<_> = items.filter(|item| item.split(':').next() == Some(resource)).collect();
    offered(&own.join(","), resource).ok().filter(|_| !own.is_empty())
}

/// Whether this step has fewer CPUs on `node` than its job, whose counts read like `16(x2),8`.
fn has_fewer_cpus(node: &str) -> Option<bool> {
    let position = HostList::parse(&var("SLURM_JOB_NODELIST").ok()?).ok()?.position(node)?;
    let counts = var("SLURM_JOB_CPUS_PER_NODE").ok()?;
    let mut each_node = counts.split(',').flat_map(|group| {
        let (count, nodes) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
        std::iter::repeat_n(count, nodes.parse().unwrap_or(1))
    });
    Some(number::<u32>("SLURM_CPUS_ON_NODE")? < each_node.nth(position as usize)?.parse().ok()?)
}
