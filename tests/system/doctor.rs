//! `gpulock doctor` on the node itself. The `doctor` scenarios cover the schedulers.

use crate::support::nvml::Double;
use crate::support::{Finished, Sandbox, Start, lacks};

const DOCTOR: &str = "$G doctor --scheduler none";

fn doctor(node: &Sandbox) -> Finished {
    node.sh(DOCTOR).finish()
}

/// The finding that starts with `level` and mentions `topic`, with its fix.
#[track_caller]
fn finding(report: &Finished, level: &str, topic: &str) -> String {
    let mut lines = report.out.lines().skip_while(|line| !(line.starts_with(level) && line.contains(topic)));
    let first = lines.next().unwrap_or_else(|| panic!("no {level} about {topic}: {report:#?}"));
    assert!(level != "FAULT" || report.code == 1, "{report:#?}");
    [first].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn run_fix(node: &Sandbox, finding: &str) {
    for command in finding.lines().filter_map(|line| line.trim().strip_prefix("$ ")) {
        node.sh(&format!("gpulock() {{ command $G \"$@\"; }}; {command}")).finish().ok();
    }
}

#[test]
fn a_healthy_node_passes_and_is_left_as_it_was() {
    let double = Double::new("nvswitch");
    let node = Sandbox::on(&double);
    let files = || node.sh("find . -printf '%p %T@\\n'").finish().out;
    let before = files();
    let report = doctor(&node);
    assert!(report.ok().contains("8 GPUs, driver 570") && !report.out.contains("persistence"), "{report:#?}");
    assert_eq!(node.sh(&format!("{DOCTOR} --quiet")).finish().ok(), "");
    assert_eq!(files(), before);

    double.set("2 persistence 0");
    let report = doctor(&node);
    assert!(finding(&report, "advice", "off on GPU 2,").contains("$ nvidia-smi -pm 1"));
    assert_eq!(report.code, 0);
}

#[test]
fn a_broken_driver_is_a_fault_whoever_reads_the_report() {
    let node = Sandbox::with("nvml_library = '/nowhere/libnvidia-ml.so.1'");
    finding(&doctor(&node), "FAULT", "check nvml_library");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(node.sh(DOCTOR).stdout(writer).status().unwrap().code(), Some(1));
}

#[test]
fn a_lost_card_is_a_fault_until_it_is_drained() {
    if lacks(&["root"]) {
        return;
    }
    let double = Double::new("one-lost");
    let node = Sandbox::on(&double);
    run_fix(&node, &finding(&doctor(&node), "FAULT", "is unhealthy"));
    let report = doctor(&node);
    assert!(finding(&report, "advice", "is drained").contains("$ gpulock resume"));
    assert_eq!(report.code, 0);
}

#[test]
fn wrong_settings_are_named() {
    let node = Sandbox::with("resorce = 'gpu'");
    finding(&doctor(&node), "FAULT", "line 6: unknown key `resorce`");
    let node = Sandbox::with("simulate = 1\nscheduler_only = true");
    assert!(finding(&doctor(&node), "FAULT", "no scheduler").ends_with("set: scheduler_only = false"));
}

#[test]
fn its_commands_mend_the_pools_and_keep_their_holds() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let mend = |damage, level, topic| {
        node.sh(damage).finish().ok();
        run_fix(&node, &finding(&doctor(&node), level, topic));
        assert!(!doctor(&node).ok().contains(topic), "{damage}");
    };
    mend("chmod 755 lock", "FAULT", "users cannot make it");
    let (_holder, _) = node.hold("");
    mend("chmod 755 lock/pool", "FAULT", "has mode 755");
    mend("chown 20001 lock/pool", "advice", "belongs to");
    mend("touch jobs", "FAULT", "is no directory");
    mend("chmod 777 jobs", "FAULT", "has mode 777");
    mend("chown 20001 jobs", "FAULT", "belongs to");
    assert_eq!(node.states(), "held");
}

#[test]
fn what_only_hooks_need_is_checked_where_there_is_a_scheduler() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::with("simulate = 1\nscontrol = 'false'");
    let after = |damage: &str| {
        node.write("script", &format!("mkdir -p logs; {damage}; exec $G doctor --scheduler slurm"));
        node.sh("GPULOCK_USAGE_LOG=$PWD/logs/usage unshare --mount sh script").finish()
    };
    finding(&after("mount -t tmpfs -o ro none logs"), "FAULT", "logs/usage is on a read-only file system");
    finding(&after("mount -t tmpfs -o size=4k none logs; echo >logs/big"), "FAULT", "full file system");
    run_fix(&node, &finding(&after("mkdir logs/usage"), "FAULT", "is in the way"));
    finding(&after(":"), "ok", "the usage log");
    finding(&after(":"), "advice", "GPULOCK_USAGE_LOG, which hooks ignore");
    run_fix(&node, &finding(&after("chmod 600 gpulock.toml"), "FAULT", "readable by all"));
    finding(&after(":"), "ok", "settings");
}

#[test]
fn an_rsmap_on_a_mixed_node_is_a_fault_once_jobs_can_ask_for_a_model() {
    let double = Double::new("mixed");
    let node = Sandbox::on(&double);
    let captures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/open-cluster-scheduler");
    // Open Cluster Scheduler's own answers, with one more complex, and the host's values replaced.
    let qconf = format!(
        "case $1 in
            -sc) sed '/^gpu /a gpu_a100 gpu_a100 INT <= YES YES 0 0' {captures}/qconf-sc.txt ;;
            -se) sed \"s/gpu=4(0 0 1 1)/$VALUES/\" {captures}/repeated.qconf-se ;;
        esac"
    );
    node.set(&format!("qconf = ['sh', {:?}]", node.path("qconf")));
    node.set(&format!("qstat = ['sh', '-c', 'cat {captures}/unknown-job.xml']"));
    let with = |values: &str| {
        node.write("qconf", &qconf.replace("$VALUES", values));
        node.sh("$G doctor --scheduler sge --node node1").finish()
    };

    let fault =
        finding(&with("gpu=4(0 1 2 3),gpu_a100=2"), "FAULT", "the RSMAP `gpu` picks GPUs of any model");
    assert!(fault.ends_with("make it an INT consumable, so that gpulock picks them"), "{fault}");
    let counted = with("gpu=4,gpu_a100=2");
    finding(&counted, "ok", "`gpu_a100` on node1 is 2");
    let without_models = with("gpu=4(0-3)");
    finding(&without_models, "advice", "jobs cannot choose among");
    assert!(!counted.out.contains("RSMAP") && !without_models.out.contains("RSMAP"));
}

#[test]
fn confinement_needs_cgroups_that_can_be_changed() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::with("simulate = 2\nconfine = true");
    // Plain files stand for the cgroups, and hide the machine's own.
    let after = |step: &str| {
        node.write("script", &format!("mount -t tmpfs none /sys/fs/cgroup && {step} && {DOCTOR}"));
        node.sh("unshare --mount sh script").finish()
    };
    let v2 = "touch /sys/fs/cgroup/cgroup.controllers";
    finding(&after(":"), "FAULT", "neither cgroup v2");
    finding(&after(&format!("{v2} && mount -o remount,ro /sys/fs/cgroup")), "FAULT", "read-only");
    finding(&after(v2), "ok", "cgroup v2");
    finding(&after("install -D /dev/null /sys/fs/cgroup/devices/devices.deny"), "ok", "cgroup v1");
}

#[test]
fn old_locks_are_advice_and_their_names_stay_text() {
    let node = Sandbox::new(1);
    node.sh("mkdir old && cd old && mkdir lock-gpu0 lock_device_1 'lock_$(x) _device2' lock-gpu locket3")
        .finish()
        .ok();
    let report = node.sh(DOCTOR).env("SGE_GPU_LOCKS_DIR", node.path("old")).finish();
    assert_eq!(report.code, 0);
    let ours = finding(&report, "advice", "older scripts");
    let ours: Vec<_> = ours.lines().filter(|line| line.contains("/old/")).collect();
    run_fix(&node, &ours.join("\n"));
    assert_eq!(node.sh("ls old").finish().ok(), "lock-gpu\nlocket3");
}
