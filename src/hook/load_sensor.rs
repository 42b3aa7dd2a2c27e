//! Grid Engine's load sensor: tells qmaster what its own count of the GPUs does not.
//!
//! It only measures, and with a sample of its own, so nothing that a job asks for can close the node.

use super::{journal, release};
use crate::acquire::{conditions::Conditions, device_source};
use crate::device::{Source, drain::Drained};
use crate::model::{offer, record::Until};
use crate::pool::{self, Pool, Side, hold::Hold, store::Writable};
use crate::scheduler::{error::JobError, grid_engine::cell::Cell, grid_engine::models};
use crate::settings::{Settings, Trust, load::Overrides};
use crate::sys::{self, dir::Dir, privilege::Privilege, process::Liveness};
use crate::text::{join, print, say};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// In the pool. A prolog's sample is taken under the job's limits, which can make a good driver fail.
const OWN_SAMPLES: &str = ".sensor";
const ASK_FOR_COMPLEXES_EVERY: Duration = Duration::from_secs(600);

/// execd sends a line for each report that it wants, and `quit` at the end.
pub fn run(privilege: Privilege, overrides: &Overrides) -> u8 {
    let mut complexes: Option<(Instant, BTreeSet<String>)> = None;
    let mut logged = String::new();
    for _ in std::io::stdin().lines().map_while(Result::ok).take_while(|line| line.trim() != "quit") {
        // Its environment is execd's own.
        let loaded = overrides.load(Trust::Environment, None);
        let Ok(settings) =
            loaded.or_else(|_| overrides.load_for_hook(privilege, None)).inspect_err(|it| say(it))
        else {
            return 1;
        };
        let host =
            if settings.node == sys::host_name() { sys::full_host_name() } else { settings.node.clone() };
        let mut lines = String::new();
        if !settings.observe {
            if complexes.as_ref().is_none_or(|(asked, _)| asked.elapsed() > ASK_FOR_COMPLEXES_EVERY) {
                let names =
                    Cell::of_execds_child(&settings).and_then(|it| it.consumables(&settings, &host).ok());
                complexes = names.map(|names| (Instant::now(), names)).or(complexes);
            }
            let others = complexes.iter().flat_map(|(_, names)| names);
            let by_model = others.filter(|name| models::counted_by(&settings, name).is_some());
            let names: Vec<_> = [&settings.resource].into_iter().chain(by_model).collect();
            // A node that cannot tell has nothing to offer.
            let (amounts, lack) = measure(privilege, &settings, &names)
                .unwrap_or_else(|error| (vec![0.0; names.len()], error.to_string()));
            if lack != logged {
                let state = if lack.is_empty() { "all GPUs are in service again" } else { &lack };
                journal::warn(&settings, format_args!("load sensor on {}: {state}", settings.node));
                logged = lack;
            }
            lines = join(names.iter().zip(amounts).map(|(name, it)| format!("{host}:{name}:{it}\n")), "");
        }
        if print(&format!("begin\n{lines}end\n")).is_err() {
            break;
        }
    }
    0
}

/// The value for each of the complexes `names`, and which GPUs are out of service.
fn measure(
    privilege: Privilege,
    settings: &Settings,
    names: &[&String],
) -> Result<(Vec<f64>, String), Box<dyn std::error::Error>> {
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
    let (node, drained) = (source.load()?, Drained::read(settings)?);
    let conditions = Conditions { settings, node: &node, holds: &holds, drained: &drained }.of_all();

    let records = Vec::from_iter(holds.iter().filter(|it| is_known_to_qmaster(it)).map(|it| &it.record));
    let amount = |name: &&String| {
        let model = models::counted_by(settings, name);
        let cards = conditions.iter().filter(|it| {
            it.device.is_unidentified() || model.is_none_or(|model| models::is_of(settings, it.device, model))
        });
        offer::amount(name, &Vec::from_iter(cards), &records)
    };
    let outages =
        conditions.iter().filter_map(|it| Some(format!("GPU {}: {}", it.device.index, it.state.outage()?)));
    Ok((names.iter().map(amount).collect(), join(outages, "; ")))
}

/// A job's processes can outlive its shepherd, and qmaster has then freed what it booked.
fn is_known_to_qmaster(hold: &Hold) -> bool {
    let until = hold.record.job().map(|job| job.until);
    matches!(until, Some(Until::SupervisorEnds { process, .. }) if process.liveness() != Liveness::Dead)
}
