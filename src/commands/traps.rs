//! Commands that are known to lose or replace the list of GPUs that they are given.

use std::ffi::OsString;
use std::path::Path;

/// The command is run as it is, since a site's sudo rules or the user's own list may be right.
pub fn warning(command: &[OsString]) -> Option<&'static str> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let is_program = |name: &str| Path::new(&command[0]).ends_with(name);
    let keeps_variables = words.iter().any(|word| word == "-E" || word.starts_with("--preserve-env"));
    let mut gpu_ids = words.iter().flat_map(|word| word.splitn(2, '='));
    let gpu_ids = gpu_ids.find(|word| ["--gpu_ids", "--gpu-ids"].contains(word)).and_then(|_| gpu_ids.next());
    if is_program("sudo") && !keeps_variables {
        Some("sudo drops CUDA_VISIBLE_DEVICES, so the command may use others' GPUs; put sudo before gpulock")
    } else if is_program("accelerate") && gpu_ids.is_some_and(|list| list != "all") {
        Some("--gpu_ids replaces the GPUs that are granted, so it may name others'; use --gpu_ids all")
    } else {
        None
    }
}
