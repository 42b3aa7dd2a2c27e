//! `status` and `release`.

mod activity;
mod terminal;

use crate::support::{ALICE, BOB, Running, Sandbox, Start, lacks, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;
use std::process::Command;

const AWKWARD: &str = "a\"b\\c\n\x1b[2J\t";

fn hold_with_an_awkward_name(node: &Sandbox) -> Running {
    std::os::unix::fs::symlink("/bin/sh", node.path(AWKWARD)).unwrap();
    let mut command = node.gpulock("run --only 0 --share 1/4 --");
    let holder = command.arg(node.path(AWKWARD)).args(["-c", "echo held; read line"]).start();
    holder.line();
    holder
}

#[test]
fn json_lists_live_holds_and_waiters() {
    let node = Sandbox::new(2);
    node.try_run("--only 1").ok();
    let (holder, _) = node.hold("--only 0 --share 1/4");
    let waiter = node.wait_for("--gpus 2 --share 0.9");
    let status = node.status();
    assert_eq!((&status["node"], &status["simulated"]), (&json!("n1"), &json!(true)));
    let (hold, waiting) = (&status["devices"][0]["holds"][0], &status["waiting"][0]);
    assert_eq!(
        json!([hold["kind"], hold["name"], hold["pid"], hold["share"]]),
        json!(["command", "sh", holder.pid(), "1/4"])
    );
    assert_eq!(json!([waiting["pid"], waiting["gpus"], waiting["share"]]), json!([waiter.pid(), 2, "9/10"]));
    assert_eq!(status["devices"][1]["holds"], json!([]));
}

#[test]
fn names_stay_text_in_the_table_and_in_messages() {
    let node = Sandbox::new(1);
    let _holder = hold_with_an_awkward_name(&node);
    let escaped = r#"a"b\c\n\u{1b}[2J\t (pid"#;
    let table = node.gpulock("status").finish();
    assert!(table.ok().starts_with("n1: 1 GPU (simulated)\n") && table.out.contains(escaped), "{table:?}");
    assert_eq!(table.out.lines().count(), 3);
    node.try_run("").fails(75, escaped);
    assert_eq!(node.status()["devices"][0]["holds"][0]["name"], AWKWARD);
}

#[test]
fn promtool_accepts_the_metrics() {
    if lacks(&["promtool"]) {
        return;
    }
    let node = Sandbox::new(2);
    let (_holder, _waiter) = (hold_with_an_awkward_name(&node), node.wait_for("--gpus 2"));
    node.sh("$G status --prometheus >metrics && promtool check metrics <metrics").finish().ok();
    for line in [
        "state=\"shared\"} 1\n",
        "[2J\\\\t\"} 0.25\n",
        "\ngpulock_queue_length 1\n",
        "\ngpulock_driver_up 1\n",
    ] {
        assert!(node.read("metrics").contains(line), "{line} in {}", node.read("metrics"));
    }
}

#[test]
fn a_dead_driver_is_a_metric_and_a_load_of_zero() {
    let node = Sandbox::with("nvml_library = '/missing.so'");
    assert!(node.gpulock("status --prometheus").finish().ok().contains("\ngpulock_driver_up 0\n"));
    node.gpulock("status").finish().fails(1, "/missing.so");
    assert_eq!(node.sh("echo | $G load-sensor").finish().ok(), "begin\nn1:gpu:0\nend");
}

#[test]
fn the_load_sensor_reports_what_is_free_until_told_to_quit() {
    let node = Sandbox::new(4);
    let _holders = (node.hold(""), node.hold("--share 1/4"));
    assert_eq!(
        node.sh(r"printf '\n\nquit\n\n' | $G load-sensor").finish().out,
        "begin\nn1:gpu:2.75\nend\n".repeat(2)
    );
}

#[test]
fn watch_follows_holders_and_the_queue_and_ends_with_its_reader() {
    let node = Sandbox::new(1);
    let watch = node.gpulock("status --watch").start();
    let shows =
        |text: &str| std::iter::repeat_with(|| watch.line()).take(1000).any(|line| line.contains(text));
    assert!(shows("free"));
    let (holder, _) = node.hold("");
    assert!(shows(&format!("sh (pid {})", holder.pid())));
    let waiter = node.wait_for("");
    assert!(shows(&format!("sh (pid {})", waiter.pid())));
    assert_eq!(node.sh("{ $G status --watch; echo $? >&2; } | head -n 1").finish().err, "0\n");
}

#[test]
fn the_alert_fires_for_a_hold_that_was_idle_for_an_hour_and_for_no_other() {
    if lacks(&["promtool"]) {
        return;
    }
    let mut promtool = Command::new("sh");
    promtool
        .args(["-c", "promtool check rules packaging/alerts.yml && promtool test rules tests/alerts.yml"]);
    promtool.current_dir(env!("CARGO_MANIFEST_DIR")).finish().ok();
}

#[test]
fn a_name_and_a_time_limit_are_shown_for_holds_and_waiters() {
    let node = Sandbox::new(1);
    let (_holder, _) = node.hold("--name 'sweep 1' --max-time 1h");
    let waiter = node.wait_for("--name sweep-2 --max-time 10m");
    let status = node.status();
    let (hold, waiting) = (&status["devices"][0]["holds"][0], &status["waiting"][0]);
    assert_eq!(json!([hold["name"], hold["program"], waiting["name"]]), json!(["sweep 1", "sh", "sweep-2"]));
    assert_eq!(hold["until"].as_u64().unwrap() - hold["since"].as_u64().unwrap(), 3600);
    let table = node.gpulock("status").finish().out;
    assert!(table.contains("sweep 1: sh (pid"), "{table}");
    assert!(table.contains(&format!("10m00s  sweep-2: sh (pid {})", waiter.pid())), "{table}");
}

#[test]
fn gpus_that_a_large_waiter_gathers_are_shown_as_kept_for_it() {
    let node = Sandbox::new(8);
    let _holders = (node.hold("--only 0"), node.hold("--only 1 --share 1/2"));
    let large = node.wait_for("--gpus 7 --only 0-6 --name large");
    let _behind = node.wait_for("--only 2-6");
    let status = node.status();
    let kept = status["devices"].as_array().unwrap().iter().map(|it| it["kept_for"]["pid"] == large.pid());
    assert_eq!(Vec::from_iter(kept), [false, true, true, true, true, true, true, false]);
    assert_eq!(node.states(), "held shared free free free free free free");
    let table = node.gpulock("status").finish().out;
    assert_eq!((table.matches(" kept  ").count(), table.matches(" free").count()), (5, 1), "{table}");
    let note = format!("'s large (pid {}), which needs 7 GPUs\n", large.pid());
    assert!(table.contains("\nGPUs 1-6: kept for ") && table.contains(&note), "{table}");
    assert_eq!(node.gpulock("status --prometheus").finish().ok().matches("name=\"large\"} 1\n").count(), 6);
    large.signal(Signal::SIGSTOP);
    wait_until(|| node.status()["devices"][1]["kept_for"].is_null());
}

#[test]
fn the_queue_is_in_the_order_of_turns_and_each_user_has_a_total() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let _holder = node.hold("");
    let wait = |user| {
        let waiter = node.holder("").user(user).start();
        waiter.error_line();
        waiter
    };
    let [first, second, third, bobs] = [ALICE, ALICE, ALICE, BOB].map(wait);
    let status = node.status();
    let each =
        |list: &str, key: &str| Vec::from_iter(status[list].as_array().unwrap().iter().map(|it| &it[key]));
    assert_eq!(json!(each("waiting", "pid")), json!([first.pid(), bobs.pid(), second.pid(), third.pid()]));
    assert_eq!(json!([each("users", "uid"), each("users", "waiting")]), json!([[0, ALICE, BOB], [0, 3, 1]]));
}

#[test]
fn a_waiter_that_its_users_limit_holds_back_keeps_no_gpu_and_says_so() {
    let node = Sandbox::with("simulate = 2\nmax_gpus_per_user = 1");
    let _both = (node.hold(""), node.wait_for(""));
    wait_until(|| node.status()["waiting"][0]["limited"] == true);
    let table = node.gpulock("status").finish().out;
    assert!(table.contains(", at limit\n") && !table.contains("kept"), "{table}");
}

#[test]
fn a_child_that_keeps_the_hold_goes_by_its_own_name_and_nobody_is_told_a_dead_pid() {
    if lacks(&["root", "prlimit"]) {
        return;
    }
    // The second child loses the mark, which is all that another user could know it by.
    for child in ["cat", "prlimit --locks=unlimited cat"] {
        let node = Sandbox::new(1);
        let script = format!("run -- sh -c 'exec 3<&0; {child} <&3 & echo $$ $!'");
        let mut parent = node.gpulock(&script).user(ALICE).start();
        let pids = parent.line();
        let (dead, live) = pids.split_once(' ').unwrap();
        parent.send("the child has started");
        parent.line();
        parent.wait();
        node.set("job_wait = '0s'");
        let to_a_job = node.root_hook("prolog", 1, 1).finish().err + &node.told_to_job(1);
        assert!(to_a_job.contains("child of sh") && !to_a_job.contains("pid"), "{to_a_job}");
        for viewer in [ALICE, BOB] {
            let is_seen = viewer == ALICE || child == "cat";
            let expected = if is_seen { format!("cat (pid {live})") } else { "child of sh".into() };
            let table = node.gpulock("status").user(viewer).finish().out;
            let refusal = node.holder("--no-wait").user(viewer).finish().err;
            for text in [table, refusal] {
                assert!(
                    text.contains(&expected) && !text.contains(&format!("pid {dead}")),
                    "{viewer}: {text}"
                );
            }
        }
    }
}

#[test]
fn releasing_a_live_hold_needs_force() {
    let node = Sandbox::new(1);
    let _holder = node.hold("");
    let id = node.status()["devices"][0]["holds"][0]["id"].as_str().unwrap().to_owned();
    node.gpulock("release").finish().fails(2, "required");
    node.gpulock("release abc").finish().fails(1, "no hold matches abc");
    node.gpulock("release --job 5").finish().fails(1, "no hold matches job 5");
    node.gpulock(&format!("release {id}")).finish().fails(1, "gpulock cancel --running");
    node.gpulock("release --all").finish().fails(1, "gpulock cancel --running");
    let waiter = node.wait_for("");
    node.gpulock(&format!("release {id} --force")).finish().ok();
    assert_eq!(waiter.line(), "0");
}

#[test]
fn root_releases_a_job_by_its_number_and_logs_that() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    for job in [7, 8] {
        node.root_hook("prolog", job, 1).finish().ok();
    }
    node.gpulock("release --job 7").finish().ok();
    assert_eq!(node.states().matches("held").count(), 1);
    assert!(
        node.read("usage.jsonl").contains(r#""job":7,"#) && node.read("usage.jsonl").contains("released")
    );
}
