//! A grant's variables as a command or a shell gets them, with the setting `set_rocr` applied.

use crate::model::variables::{self, CUDA, HIP, ROCR, Variables};
use crate::settings::Settings;
use std::process::Command;

/// The same devices without `ROCR_VISIBLE_DEVICES`, if the settings ask for that and `granted` has it.
/// Whoever uses the answer must unset that variable too, because HIP counts within what it leaves.
pub fn without_rocr(granted: &Variables, settings: &Settings) -> Option<Variables> {
    let list = variables::get(granted, ROCR).filter(|_| !settings.set_rocr)?;
    let mut variables = granted.clone();
    variables.retain(|(name, _)| name != ROCR);
    for (_, value) in variables.iter_mut().filter(|(name, _)| name == HIP || name == CUDA) {
        // Programs want the two lists equal, and HIP takes an empty one for none at all.
        *value = if list.is_empty() { "-1" } else { list }.to_owned();
    }
    Some(variables)
}

pub fn give(command: &mut Command, granted: &Variables, settings: &Settings) {
    match without_rocr(granted, settings) {
        Some(variables) => command.env_remove(ROCR).envs(variables),
        None => command.envs(granted.iter().cloned()),
    };
}
