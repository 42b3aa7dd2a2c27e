//! Runs the scripts in `tests/scenarios` inside throwaway clusters of the real schedulers.

use super::{cached, folder_with_programs, lacks};
use std::process::Command;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const SCENARIO_SECONDS: &str = "600";

#[derive(Clone, Copy)]
pub enum Slurm {
    /// Debian 12's, as installed.
    V22,
    /// Debian 13's, unpacked by `scripts/test`.
    V24,
}

/// A scenario's `# rig:` line has the rig's options, and variables for it.
pub fn in_grid_engine(scenario: &str) {
    let debians = ["root", "/usr/lib/gridengine/sge_qmaster", "/usr/lib/gridengine/sge_execd"];
    if !lacks(if std::env::var_os("SGE_CLUSTER_ROOT").is_some() { &["root"] } else { &debians }) {
        run(&[], "sge", scenario);
    }
}

pub fn in_slurm(release: Slurm, scenario: &str) {
    match release {
        Slurm::V22 if !lacks(&["root", "slurmd", "slurmctld", "munged"]) => run(&[], "slurm", scenario),
        Slurm::V24 if !lacks(&["root", &cached("trixie/.unpacked")]) => {
            run(&[&format!("{PROJECT}/scripts/rigs/with-slurm"), "trixie", &cached("")], "slurm", scenario);
        }
        _ => {}
    }
}

fn run(wrapper: &[&str], scheduler: &str, scenario: &str) {
    let folder = folder_with_programs();
    let script = format!("{PROJECT}/tests/scenarios/{scheduler}/{scenario}.sh");
    let text = std::fs::read_to_string(&script).unwrap();
    let gpulock = folder.path().join("gpulock").display().to_string();
    let rig_line = text.lines().find_map(|line| line.strip_prefix("# rig:")).unwrap_or_default();
    let words = shell_words::split(&rig_line.replace("@GPULOCK@", &gpulock)).unwrap();
    let (variables, options): (Vec<_>, Vec<_>) =
        words.into_iter().partition(|word| word.starts_with("SGE_CLUSTER_"));
    let output = Command::new("timeout")
        .arg(SCENARIO_SECONDS)
        .args(wrapper)
        .arg("env")
        .args(variables)
        .arg(format!("GPULOCK={gpulock}"))
        .arg(format!("{PROJECT}/scripts/rigs/{scheduler}-cluster"))
        .args(options)
        .arg(folder.path().join("c"))
        .args(["bash", &script])
        .output()
        .unwrap();
    if !output.status.success() {
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        panic!(
            "{scenario} failed ({}); its cluster is kept in {}\n{out}{err}",
            output.status,
            folder.keep().display()
        );
    }
}
