//! The scenarios in `tests/scenarios/vm`, in an emulated machine with its own kernel, systemd and cgroups.

use crate::support::{cached, lacks, program_under_test};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const MACHINE_SECONDS: &str = "2400";

/// For each scenario that failed, what it and its machine printed.
type Failures = BTreeMap<&'static str, String>;

const CGROUP_V1: &[&str] = &[
    "systemd.unified_cgroup_hierarchy=0",
    "systemd.legacy_systemd_cgroup_controller=1",
    "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
];

/// v1, with v2 beside it in `/sys/fs/cgroup/unified`, as on Ubuntu 20.04.
/// This kernel has two controllers only for v2, and Podman refuses a hybrid layout that has any there.
const CGROUP_HYBRID: &[&str] = &[
    "systemd.unified_cgroup_hierarchy=0",
    "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
    "cgroup_disable=memory,cpuset",
];

/// Booting is slow, so the scenarios of one module share a machine. The first test to start runs them all.
macro_rules! one_machine {
    ($module:ident, [$($name:ident),* $(,)?], $kernel_arguments:expr) => {
        mod $module {
            use super::*;
            static FAILURES: LazyLock<Failures> =
                LazyLock::new(|| run_machine(&[$(stringify!($name)),*], $kernel_arguments, None));
            $(#[test] fn $name() { check(&FAILURES, stringify!($name)) })*
        }
    };
}

one_machine!(kernel, [hidepid, proc_subset, tmpfiles, podman, reboot], &[]);
one_machine!(slurm, [constrained, constrained_without_prolog, autodetect, dead_mount], &[]);
one_machine!(cgroup_v2, [confined, confined_cases, scopes], &[]);
one_machine!(cgroup_v1, [confined, confined_cases, scopes], CGROUP_V1);
one_machine!(cgroup_hybrid, [scopes], CGROUP_HYBRID);

#[test]
#[ignore = "needs SGE_CLUSTER_ROOT, an installation of Open Cluster Scheduler with systemd support"]
fn real_scopes_under_v2() {
    confine_open_cluster_scheduler(&[]);
}

#[test]
#[ignore = "needs SGE_CLUSTER_ROOT, an installation of Open Cluster Scheduler with systemd support"]
fn real_scopes_under_v1() {
    confine_open_cluster_scheduler(CGROUP_V1);
}

#[test]
#[ignore = "needs SGE_CLUSTER_ROOT, an installation of Open Cluster Scheduler with systemd support"]
fn real_scopes_under_hybrid() {
    confine_open_cluster_scheduler(CGROUP_HYBRID);
}

fn confine_open_cluster_scheduler(kernel_arguments: &[&str]) {
    let installation = std::env::var("SGE_CLUSTER_ROOT").expect("SGE_CLUSTER_ROOT is not set");
    let scenarios = ["real_scopes", "confined", "confined_cases"];
    let failures = run_machine(&scenarios, kernel_arguments, Some(&installation));
    let logs = String::from_iter(failures.iter().map(|(name, log)| format!("{name} failed\n{log}")));
    assert!(failures.is_empty(), "{logs}");
}

#[test]
#[ignore = "compares times"]
fn confinement_cost() {
    for kernel_arguments in [&[], CGROUP_V1] {
        assert_eq!(run_machine(&["confinement_cost"], kernel_arguments, None), Failures::new());
    }
}

fn check(failures: &LazyLock<Failures>, scenario: &str) {
    if !lacks(&["root", "cc", "strip", &cached("vm")])
        && let Some(log) = failures.get(scenario)
    {
        panic!("{scenario} failed\n{log}");
    }
}

/// With the folder of another `installation`, the Grid Engine scenarios use that in place of Debian's.
fn run_machine(
    scenarios: &[&'static str],
    kernel_arguments: &[&str],
    installation: Option<&str>,
) -> Failures {
    let folder = tempfile::Builder::new().prefix("gl-vm").tempdir().unwrap();
    furnish(folder.path(), installation);
    std::fs::write(folder.path().join("list"), scenarios.join("\n")).unwrap();
    let mut machine = Command::new(format!("{PROJECT}/scripts/rigs/vm"));
    machine.args(kernel_arguments.iter().flat_map(|argument| ["-k", argument]));
    machine.args(["-t", MACHINE_SECONDS, &cached("vm")]).arg(folder.path()).arg("scenarios/vm/each");
    let complaints = String::from_utf8_lossy(&machine.output().unwrap().stderr).into_owned();
    let read = |name: &str| {
        String::from_utf8_lossy(&std::fs::read(folder.path().join(name)).unwrap_or_default()).into_owned()
    };
    let failed = scenarios.iter().filter(|name| read(&format!("{name}.status")).trim() != "0");
    let log = |name| read(&format!("{name}.log")) + &read("output") + &read("console") + &complaints;
    failed.map(|&name| (name, log(name))).collect()
}

/// Fills the folder that the machine sees as `/mnt`.
fn furnish(folder: &Path, installation: Option<&str>) {
    let run = |command: &mut Command| assert!(command.current_dir(PROJECT).status().unwrap().success());
    for name in ["gpulock", "gpulock-probe"] {
        run(Command::new("strip").arg(program_under_test(name)).arg("-o").arg(folder.join(name)));
    }
    run(Command::new("cp")
        .args(["-r", "tests/scenarios", "scripts/rigs", "packaging/tmpfiles.conf"])
        .arg(folder));
    run(Command::new("cp").arg("tests/captures/slurm/22.05/named-both.txt").arg(folder.join("job.txt")));
    run(Command::new("cp").args(["-r", "tests/captures/open-cluster-scheduler"]).arg(folder.join("ocs")));
    if let Some(installation) = installation {
        let copy = folder.join("installation");
        std::fs::create_dir(&copy).unwrap();
        let parts = ["bin", "lib", "util", "utilbin"].map(|part| Path::new(installation).join(part));
        run(Command::new("cp").arg("-rH").args(parts).arg(copy));
    }
    let mut double = Command::new(format!("{PROJECT}/tests/nvml/install"));
    run(double.arg(folder.join("double")).arg("mixed").stdout(std::process::Stdio::null()));
}
