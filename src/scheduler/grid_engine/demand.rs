//! Remembers, until the next boot, which cards jobs have asked for by model or memory, so that other jobs
//! can leave them. Only a second query could tell which complexes the host has.

use crate::model::{node::Node, request::Request};
use crate::pool::{Side, error::PoolError, store::Writable};
use crate::settings::Settings;
use crate::sys::dir::Dir;

/// In the jobs' pool, with an empty file for each such card.
const ASKED_FOR: &str = ".asked-for";

/// Notes the cards that `request` asks for, and returns the positions of all that have been asked for.
pub fn update(settings: &Settings, node: &Node, request: &Request, side: Side) -> Vec<usize> {
    let (folder, only) =
        (settings.job_pool.join(ASKED_FOR), node.find_all(&request.only).unwrap_or_default());
    let note = |uuid: &str| {
        Writable::open(side, settings)?;
        Ok::<_, PoolError>(Dir::ensure(&folder, 0o755)?.create(uuid, 0o644)?)
    };
    let is_asked_for = |at: &usize| {
        let device = &node.devices[*at];
        let is_now = only.contains(at) || request.typed.iter().any(|(model, _)| device.matches_model(model));
        folder.join(&device.uuid).exists() || (is_now && side != Side::Users && note(&device.uuid).is_ok())
    };
    (0..node.devices.len()).filter(is_asked_for).collect()
}
