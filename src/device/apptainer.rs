//! Lets a container of Apptainer see a list of devices that its caller has narrowed.
//!
//! Under `--cleanenv` only the `APPTAINERENV_` variables reach a container, so a grant sets them. But they
//! also win over the caller's own list. `packaging/apptainer.env` puts that right, if it is installed.

use crate::model::variables::{self, APPTAINER, APPTAINER_FILE, ROCR, Variables};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Below the folder that has gpulock's `bin`.
const INSTALLED_AT: &str = "share/gpulock/apptainer.env";

/// Names the file where it makes a difference: for several of NVIDIA's GPUs, and for AMD's.
pub fn with_env_file(mut variables: Variables) -> Variables {
    let is_needed = variables::get(&variables, APPTAINER).is_some_and(|list| list.contains(','))
        || variables::get(&variables, ROCR).is_some();
    if is_needed && !caller_has_own_env_file() {
        variables.extend(installed_file().map(|file| (APPTAINER_FILE.into(), file)));
    }
    variables
}

pub fn caller_has_own_env_file() -> bool {
    std::env::var_os(APPTAINER_FILE).is_some_and(|file| !Path::new(&file).ends_with(INSTALLED_AT))
}

fn installed_file() -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let file = program.parent()?.parent()?.join(INSTALLED_AT);
    // Apptainer reads the variable as a list in CSV.
    file.to_str()
        .filter(|name| !name.contains([',', '"']) && is_installed_with(&program, &file))
        .map(String::from)
}

/// Apptainer evaluates the file, so it and its two folders must belong to root or to whoever installed gpulock.
fn is_installed_with(program: &Path, file: &Path) -> bool {
    let owner = |path: &Path| path.symlink_metadata().ok().map(|metadata| metadata.uid());
    let installer = owner(program);
    file.ancestors().take(3).all(|part| owner(part).is_some_and(|uid| uid == 0 || Some(uid) == installer))
}
