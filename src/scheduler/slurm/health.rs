//! Drains a node that lacks what Slurm offers of it, and resumes it once it lacks nothing.
//!
//! Nothing here depends on a job, a hold or a process, so no user can bring a drain about. Lowering the node's
//! count instead would make sbatch reject jobs, and a restart of slurmd would then invalidate the node.

use super::controller::Controller;
use super::picks;
use super::report::{self, ScontrolError};
use crate::acquire::{AcquireError, conditions::Conditions, device_source};
use crate::device::{DeviceError, drain::Drained};
use crate::model::{choice::Choice, fault::Fault, node::Node};
use crate::pool::{Side, store::Writable};
use crate::scheduler::{error::JobError, request::request_for};
use crate::settings::Settings;
use crate::sys::privilege::Root;
use crate::text::printable;
use std::env::var_os;

/// Starts the reason of each drain that is gpulock's, and so is gpulock's to end.
const OURS: &str = "gpulock: ";
const LONGEST_REASON: usize = 400;

/// slurmd gives its HealthCheckProgram no arguments, and no variable but the node's name.
pub fn is_called_by_slurmd() -> bool {
    var_os("SLURMD_NODENAME").is_some() && var_os("SLURM_JOB_ID").or(var_os("SLURM_SCRIPT_CONTEXT")).is_none()
}

/// A line of `scontrol -o show node`.
pub struct NodeLine<'a>(pub &'a str);

impl<'a> NodeLine<'a> {
    /// `key` ends with `=`.
    pub fn field(&self, key: &str) -> &'a str {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)).unwrap_or_default()
    }

    fn is_any_of(&self, states: &[&str]) -> bool {
        states.iter().any(|state| self.field("State=").contains(state))
    }

    /// Why gpulock drained the node, unless somebody has since taken it out of service for a reason of their own.
    pub fn our_reason(&self) -> Option<&'a str> {
        let reason = self.0.split_once(" Reason=")?.1.strip_prefix(OURS)?;
        let is_only_drained =
            self.is_any_of(&["DRAIN"]) && !self.is_any_of(&["DOWN", "FAIL", "REBOOT", "INVALID"]);
        is_only_drained.then(|| reason.rsplit_once(" [").map_or(reason, |(reason, _who_and_when)| reason))
    }
}

/// Brings Slurm's state of the node in line with the truth. Returns what the node lacks, if anything.
pub fn report(root: Root, settings: &Settings) -> Result<Option<String>, JobError> {
    let devices = match device_source(settings, Side::Jobs(root)).load() {
        Ok(node) if node.devices.is_empty() => return Ok(None),
        Err(error) if error.may_come_from_overload() => return Err(error.into()),
        loaded => loaded,
    };
    // After the driver, which can be slow, so that an administrator's drain is unlikely to come in between.
    let controller = Controller::of_root_hook(settings).or_stock();
    let answer = controller.scontrol(&["-o", "show", "node", &settings.node])?;
    let answer = String::from_utf8_lossy(&answer);
    let line = answer.lines().find(|line| line.starts_with("NodeName=")).map(NodeLine);
    let line = line.ok_or(ScontrolError::CutOff)?;
    let lack = match check(root, settings, devices, line.field("Gres=")) {
        Ok(()) => None,
        Err(error) if matches!(error.fault(), Fault::Node(_)) => Some(reason_for(&error)),
        Err(error) => return Err(error),
    };
    let name = format!("NodeName={}", settings.node);
    let is_others_to_resume =
        line.our_reason().is_none() && line.is_any_of(&["DRAIN", "DOWN", "FAIL", "REBOOT"]);
    match lack.as_deref().filter(|_| !settings.observe) {
        wanted if is_others_to_resume || wanted == line.our_reason() => Vec::new(),
        Some(lack) => {
            controller.scontrol(&["update", &name, "State=DRAIN", &format!("Reason={OURS}{lack}")])?
        }
        None => controller.scontrol(&["update", &name, "State=UNDRAIN"])?,
    };
    Ok(lack)
}

/// Whether a job that booked all of `gres` would get it, if nothing were held.
fn check(
    root: Root,
    settings: &Settings,
    node: Result<Node, DeviceError>,
    gres: &str,
) -> Result<(), JobError> {
    // Jobs get the devices that Slurm picks for `gpu`, whatever the setting says.
    let own = report::offered(gres, &settings.resource)?;
    let (name, offered) = if own.amount > 0.0 {
        (settings.resource.as_str(), own)
    } else {
        ("gpu", report::offered(gres, "gpu")?)
    };
    JobError::check_settings(settings)?;
    Controller::of_root_hook(settings).check_program()?;
    Writable::open(Side::Jobs(root), settings)?;
    if offered.amount == 0.0 {
        return Ok(());
    }
    let node = node.map_err(AcquireError::Device)?;
    let request = match picks::all_offered(settings, &node, name, offered.amount as usize)? {
        Some(request) => request,
        None => request_for(&offered, &node)?,
    };
    let drained = Drained::read(settings).map_err(|error| match error.source.raw_os_error() {
        None => JobError::Settings(error.to_string()),
        Some(_) => error.into(),
    })?;
    let lacks = |why| JobError::Overstated(gres.to_owned(), why);
    let excluded = crate::acquire::conditions::excluded(&node, settings);
    let candidates = request.candidates(&node, Vec::new(), &excluded).map_err(lacks)?;
    let mut states = Conditions { settings, node: &node, holds: &[], drained: &drained }.of_all();
    states.retain(|it| candidates.contains(&it.position));
    let outages = crate::text::join(states.iter().filter_map(|it| it.outage()), "; ");
    let choice = Choice::new(&node, &request, request.share, states);
    let fits = choice.and_then(|choice| choice.best(|_| true, Vec::new, 0));
    fits.map(drop).map_err(|why| lacks(if outages.is_empty() { why } else { outages }))
}

/// scontrol drops quotes at the ends of a reason.
fn reason_for(error: &JobError) -> String {
    let text: String = printable(&error.to_string()).replace('"', "'").chars().take(LONGEST_REASON).collect();
    text.trim_end().to_owned()
}
