//! Gives a step and its tasks their part of the job's GPUs, where Slurm only counts them.
//!
//! A step's part is a hold inside the job's, like that of `gpulock run`, and it lasts as long as the step.

mod booking;
pub mod srun;

use crate::acquire::{NewHold, booked, device_source};
use crate::device::{apptainer, has_amd_driver};
use crate::model::node::{Node, visible};
use crate::model::placement::{self, Criteria, Offer};
use crate::model::record::{Enclosing, Holder, JobId, Record, SchedulerName, Until};
use crate::model::variables::{self, CUDA, HIP, HOLD, ROCR, Style, UUIDS, Variables};
use crate::model::{request::Request, share::Load};
use crate::pool::{self, Side, asking::Asking, hold::Hold};
use crate::scheduler::slurm::{job::number, picks::SLURM_ORDER, step::Step};
use crate::scheduler::{JobRun, Role, error::JobError, request::request_for};
use crate::settings::{Settings, value::Ids};
use crate::sys::process::{Process, ProcessId};
use crate::text::join;
use booking::StepBooking;
use std::env::var;
use std::time::Duration;

/// Slurm starts the next step a moment before the daemon of the last one has ended.
const HAND_OVER: Duration = Duration::from_secs(3);
/// Starts the name of a step's hold.
const STEP: &str = "Slurm step ";
/// In the record of a step that holds nothing: the UUIDs of the GPUs that it uses along with others.
const SHARED: &str = "GPULOCK_STEP_SHARES";

/// Some GPUs, by their positions, and the hold that they are in.
struct Portion {
    positions: Vec<usize>,
    /// Ends with that hold itself.
    lineage: Vec<Enclosing>,
}

impl Portion {
    fn of(record: &Record, node: &Node) -> Portion {
        let own = Enclosing { id: record.id.clone(), share: record.share };
        let positions = (0..node.devices.len()).filter(|&at| record.has(&node.devices[at].uuid)).collect();
        Portion { positions, lineage: [record.inside.clone(), vec![own]].concat() }
    }
}

/// One of the steps that srun starts, as one of its tasks sees it.
struct SrunStep<'a> {
    settings: &'a Settings,
    /// The step's number stands in the place of an array's task.
    id: JobId,
    /// The step's daemon, or where that is hidden, this task.
    process: ProcessId,
}

/// False for a job's script, which may have inherited the variables of a step that submitted it.
pub fn is_in_srun(run: &JobRun) -> bool {
    let Until::SupervisorEnds { process, .. } = run.until else { return var("SLURM_STEP_ID").is_ok() };
    let step = Process::of(process.pid).and_then(|daemon| Step::served_by(&daemon));
    step.map_or(var("SLURM_STEP_ID").is_ok(), |step| !step.is_batch)
}

/// From the variables of the job to those of this task. For most they are the same, and nothing is asked.
pub fn own_variables(settings: &Settings, run: &JobRun, jobs: Variables) -> Result<Variables, JobError> {
    let get = |name| variables::get(&jobs, name);
    let is_counted = get(UUIDS).is_some_and(|it| !it.is_empty()) && get(SLURM_ORDER).is_none();
    let (Until::SupervisorEnds { process, .. } | Until::CallerEnds { process }) = run.until else {
        return Ok(jobs);
    };
    if run.id.scheduler != SchedulerName::Slurm || !is_counted || !is_in_srun(run) {
        return Ok(jobs);
    }
    let (booking, each) =
        (StepBooking::as_seen_here(settings), booking::bound_to_each_task(&settings.resource));
    let differs = |name| var(name).ok().as_deref() != get(name);
    let may_be_narrowed =
        run.role == Role::TaskHook && var(HOLD).is_ok() && [HOLD, CUDA, ROCR, HIP].into_iter().any(differs);
    let count = get(UUIDS).unwrap_or_default().split(',').count();
    let is_all = matches!(booking, StepBooking::All) || least(&booking) >= count;
    if is_all && each.is_none() && !may_be_narrowed {
        return Ok(jobs);
    }

    let holds = pool::all_holds(settings)?;
    let Some(job) =
        holds.iter().find(|it| it.is_trusted() && Some(&*it.record.id) == get(HOLD)).map(|it| &it.record)
    else {
        return Ok(jobs);
    };
    let is_none = matches!(booking, StepBooking::Part(_)) && least(&booking) == 0;
    let node = if is_none { Node::default() } else { device_source(settings, Side::Users).load()? };
    let narrowed =
        narrowed(job, &holds, &node).filter(|it| may_be_narrowed && it.positions.len() >= least(&booking));
    let mut portion = narrowed.unwrap_or_else(|| Portion::of(job, &node));
    if !is_all {
        let step = SrunStep { settings, id: JobId { task: number("SLURM_STEP_ID"), ..run.id }, process };
        // Any user can block the users' pool. The step then still runs, on GPUs that are its job's.
        portion = step.part(booking, &portion, &node).unwrap_or(portion);
    }
    if let Some(each) = each.filter(|&each| each > 0 && each < portion.positions.len()) {
        let mut parts = portion.positions.chunks_exact(each).cycle();
        portion.positions = parts.nth(number("SLURM_LOCALID").unwrap_or(0)).unwrap_or_default().to_vec();
    }
    let style = Style { uuids: settings.ids == Ids::Uuid, ..Style::default() };
    let hold = portion.lineage.last().map_or(&job.id, |it| &it.id);
    let granted = variables::granting(&node, &portion.positions, hold, style, has_amd_driver);
    let fraction = portion.lineage.iter().map(|it| it.share.as_f64()).product();
    Ok([apptainer::with_env_file(granted), variables::sizing(&node, &portion.positions, fraction)].concat())
}

fn least(booking: &StepBooking) -> usize {
    match booking {
        StepBooking::Part(part) | StepBooking::Overlapping(part) => part.amount as usize,
        StepBooking::All | StepBooking::OnlyTheControllerKnows => 0,
    }
}

/// The list that srun passed on, if it was made inside this job's hold on this node, and keeps to it.
fn narrowed(job: &Record, holds: &[Hold], node: &Node) -> Option<Portion> {
    let id = var(HOLD).ok()?;
    let is_in_job =
        |record: &Record| record.id == job.id || record.inside.iter().any(|outer| outer.id == job.id);
    let mut records = holds.iter().filter(|hold| hold.is_trusted()).map(|hold| &hold.record);
    // What an outer step asked for does not bind the steps that it starts.
    let record = records.find(|it| it.id == id && is_in_job(it) && step_name(it).is_none())?;
    let (whole, listed) = (Portion::of(record, node), visible::positions(node, |name| var(name).ok()));
    // A list that names nothing by mistake is not the same as an empty one.
    let is_meant = !listed.is_empty() || var(CUDA).is_ok_and(|list| ["", "-1"].contains(&list.as_str()));
    let keeps_to_it = is_meant && listed.iter().all(|at| whole.positions.contains(at));
    Some(if keeps_to_it { Portion { positions: listed, ..whole } } else { whole })
}

fn step_name(record: &Record) -> Option<&str> {
    let Holder::Command { program, .. } = &record.holder else { return None };
    program.strip_prefix(STEP)
}

impl SrunStep<'_> {
    /// The first task takes the step's part of `outer`, and the others find its record.
    fn part(&self, booking: StepBooking, outer: &Portion, node: &Node) -> Result<Portion, JobError> {
        let _one_task_at_a_time = Asking::wait(self.settings, Side::Users, self.id)?;
        let name = self.id.to_string();
        let is_ours = |hold: &Hold| {
            hold.is_trusted()
                && hold.record.node == self.settings.node
                && step_name(&hold.record) == Some(&name)
        };
        let record = match pool::all_holds(self.settings)?.into_iter().find(is_ours).map(|hold| hold.record) {
            Some(record) if record.holder.process() == Some(self.process) => record,
            // Another task holds it, and may end before this one.
            Some(record) => {
                let uuids = record.devices.iter().map(|device| device.uuid.clone()).collect();
                let new = NewHold {
                    id: record.id.clone(),
                    renews: Some(record.clone()),
                    ..self.new_hold(record.inside.clone())
                };
                self.take(node, &Request::settled(uuids, record.share), &new, Duration::ZERO)?
            }
            None => self.choose(booking, outer, node)?,
        };
        Ok(match variables::get(&record.variables, SHARED) {
            Some(uuids) => Portion {
                positions: uuids.split(',').flat_map(|it| node.find(it)).collect(),
                lineage: outer.lineage.clone(),
            },
            None => Portion::of(&record, node),
        })
    }

    /// Slurm has let the step start, so it gets GPUs even if the job's own commands hold them.
    fn choose(&self, booking: StepBooking, outer: &Portion, node: &Node) -> Result<Record, JobError> {
        let booking = match booking {
            StepBooking::OnlyTheControllerKnows => StepBooking::ask(self.settings, &self.id.to_string()),
            known => known,
        };
        let uuids =
            |positions: &[usize]| Vec::from_iter(positions.iter().map(|&at| node.devices[at].uuid.clone()));
        let new = self.new_hold(outer.lineage.clone());
        let mut shared = outer.positions.clone();
        if let StepBooking::Part(part) | StepBooking::Overlapping(part) = &booking {
            let request =
                Request { only: uuids(&outer.positions), ignore_busy: true, ..request_for(part, node)? };
            if matches!(booking, StepBooking::Part(_))
                && let Ok(record) = self.take(node, &request, &new, HAND_OVER)
            {
                return Ok(record);
            }
            let offers = Vec::from_iter(shared.iter().map(|&device| Offer { device, load: Load::IDLE }));
            let criteria = Criteria {
                count: request.least(),
                models: request.typed,
                sharing: request.sharing,
                spares: request.spares,
                near: Vec::new(),
            };
            shared = placement::choose(node, &offers, &criteria, crate::sys::random()).unwrap_or(shared);
        }
        let notes = vec![(SHARED.to_owned(), join(uuids(&shared), ","))];
        self.take(node, &Request::whole(0), &NewHold { notes, ..new }, Duration::ZERO)
    }

    fn new_hold(&self, inside: Vec<Enclosing>) -> NewHold {
        let holder = Holder::Command {
            process: self.process,
            program: format!("{STEP}{}", self.id),
            ends_with_process: true,
        };
        NewHold { inside, ..NewHold::new(Side::Users, holder, Style::default()) }
    }

    fn take(
        &self,
        node: &Node,
        request: &Request,
        new: &NewHold,
        patience: Duration,
    ) -> Result<Record, JobError> {
        Ok(booked::take(self.settings, node.clone(), request, new, patience, &mut Vec::new())?.record)
    }
}
