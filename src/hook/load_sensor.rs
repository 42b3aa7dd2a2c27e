//! Grid Engine's load sensor: tells qmaster what its own count of the GPUs does not.
//!
//! It only measures, and with a sample of its own, so nothing that a job asks for can close the node.

use super::{journal, release};
use crate::acquire::{conditions::Conditions, device_source};
use crate::device::{Source, drain::Drained};
use crate::model::node::{Device, Node};
use crate::model::{offer, record::Until, state::Condition};
use crate::pool::{self, Pool, Side, hold::Hold, store::Writable};
use crate::scheduler::{error::JobError, grid_engine::cell::Cell, grid_engine::models};
use crate::settings::{Settings, Trust, load::Overrides};
use crate::sys::{self, dir::Dir, privilege::Privilege, process::Liveness};
use crate::text::{join, print, say};
use std::collections::BTreeSet;
use std::error::Error;
use std::time::{Duration, Instant};

/// In the pool. A prolog's sample is taken under the job's limits, which can make a good driver fail.
const OWN_SAMPLES: &str = ".sensor";
const ASK_FOR_COMPLEXES_EVERY: Duration = Duration::from_secs(600);

/// What the sensor keeps from one report to the next.
#[derive(Default)]
struct Sensor {
    /// The complexes that count a model here, and when qmaster last listed them.
    complexes: BTreeSet<String>,
    asked: Option<Instant>,
    /// What syslog was last told that the node lacks.
    lack: String,
}

/// execd sends a line for each report that it wants, and `quit` at the end.
pub fn run(privilege: Privilege, overrides: &Overrides) -> u8 {
    let mut sensor = Sensor::default();
    for _ in std::io::stdin().lines().map_while(Result::ok).take_while(|line| line.trim() != "quit") {
        // Its environment is execd's own.
        let loaded =
            overrides.load(Trust::Environment, None).or_else(|_| overrides.load_for_hook(privilege, None));
        let Ok(settings) = loaded.inspect_err(|error| say(error)) else { return 1 };
        let lines = if settings.observe { String::new() } else { sensor.report(privilege, &settings) };
        if print(&format!("begin\n{lines}end\n")).is_err() {
            break;
        }
    }
    0
}

impl Sensor {
    fn report(&mut self, privilege: Privilege, settings: &Settings) -> String {
        let host =
            if settings.node == sys::host_name() { sys::full_host_name() } else { settings.node.clone() };
        // A node that cannot tell has no GPUs to offer.
        let (seen, failure) = match look(privilege, settings) {
            Ok(seen) => (seen, None),
            Err(error) => (Default::default(), Some(error.to_string())),
        };
        let (node, holds, drained) = &seen;
        let conditions = Conditions { settings, node, holds, drained }.of_all();
        self.learn_complexes(settings, &host, node);

        let outage = |it: &Condition| Some(format!("GPU {}: {}", it.device.index, it.state.outage()?));
        let lack = failure.unwrap_or_else(|| join(conditions.iter().filter_map(outage), "; "));
        if lack != self.lack {
            let state = if lack.is_empty() { "all GPUs are in service again" } else { &lack };
            journal::warn(settings, format_args!("load sensor on {}: {state}", settings.node));
            self.lack = lack;
        }

        let jobs = Vec::from_iter(holds.iter().filter(|it| is_known_to_qmaster(it)).map(|it| &it.record));
        let line = |name: &String| {
            let model = models::counted_by(settings, name);
            let is_counted =
                |it: &Device| it.is_unidentified() || model.is_none_or(|model| it.matches_model(model));
            let cards = Vec::from_iter(conditions.iter().filter(|it| is_counted(it.device)));
            format!("{host}:{name}:{}\n", offer::amount(name, &cards, &jobs))
        };
        [&settings.resource].into_iter().chain(&self.complexes).map(line).collect()
    }

    fn learn_complexes(&mut self, settings: &Settings, host: &str, node: &Node) {
        if self.asked.is_none_or(|asked| asked.elapsed() > ASK_FOR_COMPLEXES_EVERY)
            && let Some(Ok(listed)) = Cell::of_execds_child(settings).map(|it| it.complexes(settings, host))
        {
            // A consumable that a sensor reports is listed as a load value, and so is another's `gpu_temp0`.
            let is_here = |model| node.devices.iter().any(|it| it.matches_model(model));
            let is_ours = |name| models::counted_by(settings, name).is_some_and(is_here);
            self.complexes.extend(listed.load_values.iter().filter(|it| is_ours(it)).cloned());
            self.complexes.extend(listed.consumables);
            self.asked = Some(Instant::now());
        }
        self.complexes.retain(|name| models::counted_by(settings, name).is_some());
    }
}

fn look(privilege: Privilege, settings: &Settings) -> Result<(Node, Vec<Hold>, Drained), Box<dyn Error>> {
    JobError::check_settings(settings)?;
    let source = match privilege.root() {
        Some(root) => {
            release::reconcile(root, settings).unwrap_or_else(|error| journal::warn(settings, error));
            let samples = Writable::open(Side::Jobs(root), settings)?.0.dir.path().join(OWN_SAMPLES);
            Source::new(settings, Dir::ensure(&samples, 0o700)?.path())
        }
        None => device_source(settings, Side::Users),
    };
    // Any user can spoil the users' pool. The prolog then holds each job back by itself.
    let users_holds = pool::users_holds_that_delay_jobs(settings).unwrap_or_default();
    let holds = [Pool::Jobs.scan(settings)?.holds, users_holds].concat();
    Ok((source.load()?, holds, Drained::read(settings)?))
}

/// A job's processes can outlive its shepherd, and qmaster has then freed what it booked.
fn is_known_to_qmaster(hold: &Hold) -> bool {
    let until = hold.record.job().map(|job| job.until);
    matches!(until, Some(Until::SupervisorEnds { process, .. }) if process.liveness() != Liveness::Dead)
}
