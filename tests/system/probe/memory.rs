//! GPUs whose memory is in use by somebody who cannot be seen.

use super::{nvml::Double, processes::start_as};
use crate::support::{Sandbox, Start, lacks, wait_until};
use serde_json::{Value, json};
use std::fs;

/// One card of 16 GiB.
fn node(changes: &str) -> (Double, Sandbox) {
    let double = Double::new("mixed");
    let sandbox =
        Sandbox::on(double.set("node cards 1\n0 memory_mib 16384\n0 reserved_mib 400").set(changes));
    (double, sandbox)
}

/// Makes the cached sample last, so that a test does not depend on being done within two seconds.
fn keep_sample(node: &Sandbox, pool: &str, change: impl FnOnce(&mut Value)) {
    let found = node.sh(&format!("find {pool} -name 'devices-*.json'")).finish();
    let file = node.path(found.ok());
    let mut sample: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    sample["fresh_for"] = json!(std::time::Duration::from_secs(3600));
    change(&mut sample);
    fs::write(file, sample.to_string()).unwrap();
}

#[test]
fn a_card_that_is_nearly_full_is_busy_until_its_memory_is_given_back() {
    let (double, node) = node("0 used_mib 15360");
    assert_eq!(node.states(), "busy");
    node.try_run("").fails(75, "15360 MiB");
    assert!(node.gpulock("status").finish().ok().contains("15360 MiB"));
    assert_eq!(node.try_run("--ignore-busy").ok(), "0");
    let waiter = node.wait_for("");
    double.set("0 used_mib 0");
    assert_eq!(waiter.line(), "0");
}

#[test]
fn hooks_leave_a_card_that_is_nearly_full_alone() {
    if lacks(&["root"]) {
        return;
    }
    let (_double, node) = node("node cards 4\n0 used_mib 15360");
    node.root_hook("prolog", 1, 3).finish().ok();
    assert_eq!(node.states(), "busy held held held");
}

#[test]
fn a_desktop_stalls_nobody() {
    let (_double, unseen) = node("0 used_mib 2500");
    assert_eq!(unseen.try_run("").ok(), "0");
    let (double, seen) = node("0 used_mib 9000");
    let [xorg, browser] = ["Xorg", "firefox"].map(|name| start_as(&seen, name, |it| it));
    double.set(&format!("0 graphics_pids {}:2000 {}:7000", xorg.pid(), browser.pid()));
    assert_eq!(seen.try_run("").ok(), "0");
}

#[test]
fn a_holder_that_has_just_ended_stalls_nobody_although_the_sample_shows_its_memory() {
    for is_seen in [true, false] {
        let (double, node) = node("");
        let (holder, _) = node.hold("");
        let pid = if is_seen { holder.pid() } else { 4194305 };
        let inits = double.set(&format!("0 used_mib 15360\n0 pids {pid}:15360")).inits().len();
        wait_until(|| node.states() == "held" && double.inits().len() > inits);
        keep_sample(&node, "lock", |_| {});
        double.set("0 used_mib 0\n0 pids");
        holder.finish();
        assert_eq!(node.try_run("").ok(), "0", "{is_seen}");
    }
}

#[test]
fn a_job_that_has_just_ended_does_not_stall_the_next() {
    if lacks(&["root"]) {
        return;
    }
    // Without an energy counter, the epilog takes no sample of its own.
    let (_double, node) = node("0 watts 0");
    node.set("job_wait = '0s'");
    node.root_hook("prolog", 1, 1).finish().ok();
    node.root_hook("epilog", 1, 1).finish().ok();
    keep_sample(&node, "jobs", |sample| sample["node"]["devices"][0]["unlisted_memory_mib"] = json!(15360));
    node.root_hook("prolog", 2, 1).finish().ok();
    assert_eq!(node.devices_of_job(2).as_deref(), Some("0"));
}

#[test]
fn the_memory_of_a_holder_that_cannot_be_seen_keeps_no_other_share_off() {
    let (double, node) = node("");
    let _holder = node.hold("--share 1/2");
    let inits = double.set("0 used_mib 8000").inits().len();
    wait_until(|| node.states() == "shared" && double.inits().len() > inits);
    assert_eq!(node.try_run("--share 1/2").ok(), "0");
}
