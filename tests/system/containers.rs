//! Callers that see another boot id, clock or user than the holders do. Dead needs proof.

use crate::support::{ALICE, Running, Sandbox, Start, lacks, under};
use std::process::Command;
use std::time::SystemTime;

const OWN_BOOT_ID: &str = "echo 0f0f0f0f >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id";
const NO_BOOT_ID: &str = "mount -t proc -o subset=pid proc /proc";
const SHELL: &str = r#"eval "$($G prolog --gpus 1)"; echo $CUDA_VISIBLE_DEVICES; cat"#;

fn after_mounting(node: &Sandbox, mount: &str, script: &str) -> Command {
    under(&["unshare", "--mount"], &node.sh(&format!("set -e; {mount}; {script}")))
}

fn started(mut holder: Command) -> Running {
    let holder = holder.start();
    holder.line();
    holder
}

#[test]
fn holds_count_on_both_sides_of_another_boot_id() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let command = "exec $G run sh -c 'echo held; exec cat'";
    for mount in [OWN_BOOT_ID, NO_BOOT_ID] {
        for name in ["", "--node container"] {
            let node = Sandbox::with("simulate = '/dev/null'");
            node.write("node.json", r#"{"devices": [{"uuid": "GPU-a"}]}"#);
            let settings =
                node.read("gpulock.toml").replace("/dev/null", node.path("node.json").to_str().unwrap());
            node.write("gpulock.toml", &settings);
            let inside = |script: &str| after_mounting(&node, mount, &format!("G=\"$G {name}\"; {script}"));
            for script in [command, SHELL] {
                let holder = started(node.sh(script));
                inside("$G run --no-wait true").finish().fails(75, "held by");
                holder.finish();
                let holder = started(inside(script));
                node.try_run("").fails(75, "held by");
                holder.finish();
                node.try_run("").ok();
            }
            node.root_hook("prolog", 7, 1).finish().ok();
            inside("$G run --no-wait true").finish().fails(75, "job 7");
        }
    }
}

#[test]
fn a_jobs_hold_from_before_this_kernel_started_is_dead() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    node.root_hook("prolog", 7, 1).finish().ok();
    let record = format!("jobs/{}/record", node.locks("jobs")[0]);
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    node.write(&record, &node.read(&record).replace(boot.trim(), "0f0f0f0f"));
    assert_eq!(node.states(), "held");
    std::fs::File::open(node.path(&record)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(node.states(), "free");
}

#[test]
fn a_shifted_clock_frees_no_hold_and_keeps_the_order() {
    if lacks(&["root", "unshare", "/proc/self/ns/time"]) {
        return;
    }
    let node = Sandbox::new(2);
    let shifted = |command: &Command| {
        under(&["unshare", "-T", "--fork", "--boottime", "1000", "--monotonic", "1000"], command)
    };
    let shell = started(node.sh(SHELL));
    shifted(&node.holder("--no-wait --gpus 2")).finish().fails(75, "held by");
    shell.finish();
    let shell = started(shifted(&node.sh(SHELL)));
    node.try_run("--gpus 2").fails(75, "held by");

    let first = shifted(&node.holder("--gpus 2")).start();
    first.error_line();
    node.try_run("").fails(75, "1 ahead");
    let second = node.wait_for("--gpus 2");
    shifted(&node.holder("--no-wait")).finish().fails(75, "2 ahead");
    shell.finish();
    assert_eq!(first.line(), "0,1");
    first.finish();
    assert_eq!(second.line(), "0,1");
}

#[test]
fn root_of_a_user_namespace_is_a_user() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::new(1);
    assert_eq!(under(&["unshare", "-r"], &node.sh(SHELL)).user(ALICE).finish().ok(), "0");
    under(&["unshare", "-r"], &node.gpulock("drain 0")).user(ALICE).finish().fails(1, "only root");
}
