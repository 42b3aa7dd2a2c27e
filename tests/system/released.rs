//! Release 0.1.0 beside this one on a node, as during an upgrade or in a container with an older copy.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, cached, lacks, wait_until};
use serde_json::{Value, json};

/// In a test's scripts, `$G` is this release and `$OLD` is 0.1.0.
const OLD_AND_NEW: [(&str, &str); 2] = [("$OLD", "$G"), ("$G", "$OLD")];
/// Prints its devices, and lives until its input is closed.
const WORK: &str = r#"sh -c 'echo "$CUDA_VISIBLE_DEVICES"; exec cat'"#;

/// Two releases with the same settings, and so the same pools.
struct MixedNode(Sandbox);

impl MixedNode {
    /// `None` if the test must be skipped.
    fn new(node: Sandbox) -> Option<MixedNode> {
        let programs = cached("0.1.0");
        if lacks(&[&programs]) {
            return None;
        }
        node.program("cp").args(["-r", &programs, "old"]).finish().ok();
        node.sh("chmod -R a+rX old").finish().ok();
        Some(MixedNode(node))
    }

    fn sh(&self, script: &str) -> std::process::Command {
        let [program, settings] = ["old/gpulock", "gpulock.toml"].map(|name| self.0.path(name));
        let mut command = self.0.sh(script);
        command.env("OLD", format!("{} --config {}", program.display(), settings.display()));
        command
    }

    /// Starts `script`, which prints a line once it holds.
    #[track_caller]
    fn hold(&self, script: &str) -> Running {
        let holder = self.sh(script).start();
        holder.line();
        holder
    }

    #[track_caller]
    fn wait_for(&self, gpulock: &str, options: &str) -> Running {
        let waiter = self.sh(&format!("exec {gpulock} run {options} -- {WORK}")).start();
        let message = waiter.error_line();
        assert!(message.contains("waiting for"), "{gpulock}: {message}");
        waiter
    }

    /// Runs Slurm's root hook for a job that booked one GPU.
    #[track_caller]
    fn root_hook(&self, gpulock: &str, step: &str, job: u32) {
        let hook = self.0.root_hook(step, job, 1);
        let variables = hook.get_envs().filter_map(|(name, value)| Some((name, value?)));
        self.sh(&format!("exec {gpulock}")).envs(variables).finish().ok();
    }

    #[track_caller]
    fn json(&self, script: &str) -> Value {
        serde_json::from_str(self.sh(script).finish().ok()).unwrap()
    }
}

#[test]
fn device_files_that_the_old_release_confined_are_restored() {
    let Some(node) = MixedNode::new(Sandbox::new(3)).filter(|_| !lacks(&["root"])) else { return };
    let answer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/grid-engine/gpu2-h_rt.xml");
    node.0.set(&format!("device_folder = {:?}\nqstat = \"sh -c 'cat {answer}'\"", node.0.path("dev")));
    node.0.write(
        "start",
        "
        mkdir -p dev active_jobs/4.1 && cp /bin/sh sge_shepherd
        for minor in 0 1 2; do install -m 664 -g 44 /dev/null dev/nvidia$minor; done
        cd active_jobs/4.1 && touch environment
        echo add_grp_id=20998 >config && echo 'n1 1 all.q@n1' >pe_hostfile
        exec ../../sge_shepherd",
    );
    let files = || node.sh("echo $(stat -c %a:%g dev/* | sort)").finish().ok().to_owned();
    let mut shepherd = node.sh("exec sh start").start();
    // Only the old release reads this copy. This one would change the machine's cgroups.
    node.0.write("old.toml", &format!("{}\nconfine = true\n", node.0.read("gpulock.toml")));
    shepherd.send("../../old/gpulock --config $PWD/../../old.toml prolog; echo $?");
    assert_eq!((shepherd.line(), files()), ("0".into(), "660:20998 660:20998 664:44".into()));
    shepherd.send("$G epilog; echo $?");
    assert_eq!((shepherd.line(), files()), ("0".into(), "664:44 664:44 664:44".into()));
    assert_eq!(node.0.states(), "free free free");
    assert!(!node.0.path("jobs/.confined.json").exists());
}

#[test]
fn each_keeps_off_the_others_commands_and_shells_until_they_end() {
    let holds = [
        ("command", "exec GPULOCK run -- WORK"),
        ("shell", r#"eval "$(GPULOCK prolog --gpus 1)"; exec WORK"#),
    ];
    for (holding, asking) in OLD_AND_NEW {
        for (kind, script) in holds {
            let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
            let holder = node.hold(&script.replace("GPULOCK", holding).replace("WORK", WORK));
            let hold = &node.json(&format!("{asking} status --json"))["devices"][0]["holds"][0];
            assert_eq!(json!([hold["kind"], hold["pid"]]), json!([kind, holder.pid()]), "{asking}");
            node.sh(&format!("{asking} run --no-wait --share 1/100 true")).finish().fails(75, "held by");
            let waiter = node.wait_for(asking, "");
            holder.finish();
            assert_eq!(waiter.line(), "0", "{asking} after a {kind}");
        }
    }
}

#[test]
fn each_keeps_off_a_command_of_the_other_that_only_its_child_still_holds() {
    for (holding, asking) in OLD_AND_NEW {
        let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
        let mut command = node.hold(&format!("exec {holding} run -- sh -c 'exec 3<&0; cat <&3 & echo held'"));
        command.wait();
        let waiter = node.wait_for(asking, "");
        command.finish();
        assert_eq!(waiter.line(), "0", "{asking}");
    }
}

#[test]
fn their_shares_add_up_to_one_and_no_more() {
    for (holding, asking) in OLD_AND_NEW {
        for (share, rest, too_much) in [("1/3", "2/3", "0.67"), ("0.125", "7/8", "0.88")] {
            let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
            let holder = node.hold(&format!("exec {holding} run --share {share} -- {WORK}"));
            node.sh(&format!("{asking} run --no-wait --share {rest} true")).finish().ok();
            let waiter = node.wait_for(asking, &format!("--share {too_much}"));
            holder.finish();
            assert_eq!(waiter.line(), "0", "{asking}");
        }
    }
}

#[test]
fn each_keeps_off_what_the_others_nested_hold_reserves_after_its_parent_has_gone() {
    for (holding, asking) in OLD_AND_NEW {
        for parent in [holding, asking] {
            let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
            let mut shell = node.hold(&format!(
                r#"eval "$({parent} prolog --gpus 1)"; exec 3<&0; {holding} run --share 1/8 -- {WORK} <&3 & wait"#
            ));
            shell.signal(nix::sys::signal::Signal::SIGKILL);
            shell.wait();
            let waiter = node.wait_for(asking, "--share 1/8");
            shell.finish();
            assert_eq!(waiter.line(), "0", "{asking} after {holding} inside {parent}");
        }
    }
}

#[test]
fn each_keeps_off_the_others_job_and_its_epilog_releases_and_logs_it() {
    if lacks(&["root"]) {
        return;
    }
    for (holding, other) in OLD_AND_NEW {
        let Some(node) = MixedNode::new(Sandbox::new(2)) else { return };
        node.root_hook(holding, "prolog", 7);
        node.root_hook(other, "prolog", 8);
        let given = [7, 8].map(|job| node.0.devices_of_job(job).unwrap());
        assert!(given == ["0", "1"] || given == ["1", "0"], "{given:?}");
        let waiter = node.wait_for(other, &format!("--only {}", given[0]));
        node.root_hook(other, "epilog", 7);
        assert_eq!(waiter.line(), given[0], "{other}");
        waiter.finish();
        assert_eq!(node.0.states().matches("held").count(), 1, "job 8 runs on");

        let line: Value = serde_json::from_str(&node.0.read("usage.jsonl")).unwrap();
        assert_eq!(
            json!([line["job"], line["ended"], line["devices"][0]["index"].to_string()]),
            json!([7, "epilog", given[0]])
        );
        let [mut old, new] =
            ["$OLD", "$G"].map(|gpulock| node.json(&format!("{gpulock} usage --by job --json")));
        assert_eq!(json!([new["rows"][0]["job"], new["total"]["holds"]]), json!([7, 1]));
        old["rows"][0]["id"] = "7".into();
        assert_eq!(new, old);
    }
}

#[test]
fn they_share_one_queue_in_order_of_arrival() {
    let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
    let mut holder = node.hold(&format!("exec $OLD run -- {WORK}"));
    let waiters = ["$G", "$OLD", "$OLD", "$G", "$G", "$OLD"].map(|gpulock| node.wait_for(gpulock, ""));
    let pids: Vec<_> = waiters.iter().map(Running::pid).collect();
    for gpulock in ["$OLD", "$G"] {
        let status = node.json(&format!("{gpulock} status --json"));
        let listed: Vec<_> =
            status["waiting"].as_array().unwrap().iter().map(|it| it["pid"].clone()).collect();
        assert_eq!(listed, pids, "{gpulock}");
    }
    for waiter in waiters {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
    }
}

#[test]
fn neither_overtakes_the_others_large_request() {
    for (waiting, later) in OLD_AND_NEW {
        let Some(node) = MixedNode::new(Sandbox::new(3)) else { return };
        let holder = node.hold(&format!("exec {later} run --only 0 -- {WORK}"));
        let large = node.wait_for(waiting, "--gpus 2 --only 0,1");
        node.sh(&format!("{later} run --no-wait --only 1 true")).finish().fails(75, "1 ahead");
        node.sh(&format!("{later} run --no-wait --only 2 true")).finish().ok();
        holder.finish();
        assert_eq!(large.line(), "0,1", "{waiting}");
    }
}

#[test]
fn sweeps_of_both_releases_all_finish_and_never_overlap() {
    let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
    let work = "sh -c 'mkdir using && rmdir using && echo alone'";
    let holder = node.hold(&format!("exec $G run -- {WORK}"));
    let start = |gpulock: &str| {
        let waiter = node.sh(&format!("exec {gpulock} -- {work}")).start();
        assert!(waiter.error_line().contains("waiting for"));
        waiter
    };
    let kinds = ["$G run", "$G run", "$G run --max-time 1m", "$OLD run"];
    let waiters: Vec<_> = kinds.into_iter().cycle().take(24).map(start).collect();
    holder.finish();
    waiters.into_iter().for_each(|waiter| assert_eq!(waiter.finish().ok(), "alone"));
}

#[test]
fn the_first_release_sees_memory_as_a_share_and_its_waiters_are_not_passed() {
    let Some(node) = MixedNode::new(Sandbox::with_cards(&[24, 80])) else { return };
    let _holder = node.hold(&format!("exec $G run --memory 10Gi --name x --max-time 1h -- {WORK}"));
    node.sh("$OLD run --no-wait --only 0 --share 14/24 true").finish().ok();
    node.sh("$OLD run --no-wait --only 0 --share 0.584 true").finish().fails(75, "held by");
    let _large = node.wait_for("$OLD", "--gpus 2");
    node.sh("$G run --no-wait --max-time 1m true").finish().fails(75, "1 ahead");
}

#[test]
fn two_users_share_a_pool_whichever_release_made_it() {
    if lacks(&["root"]) {
        return;
    }
    for (first, second) in OLD_AND_NEW {
        let Some(node) = MixedNode::new(Sandbox::new(1)) else { return };
        let start = |gpulock, user| node.sh(&format!("exec {gpulock} run -- {WORK}")).user(user).start();
        let alice = start(first, ALICE);
        alice.line();
        let bob = start(second, BOB);
        assert!(bob.error_line().contains("waiting for"), "{second}");
        alice.finish();
        assert_eq!(bob.line(), "0", "{second}");
        bob.finish();
        wait_until(|| node.0.states() == "free");
    }
}

#[test]
fn each_keeps_off_what_the_other_drained() {
    if lacks(&["root"]) {
        return;
    }
    for (draining, other) in OLD_AND_NEW {
        let Some(node) = MixedNode::new(Sandbox::new(2)) else { return };
        node.sh(&format!("{draining} drain 0 --reason 'fan \"2\" is loud'")).finish().ok();
        assert!(node.sh(&format!("{other} status")).finish().ok().contains("fan \"2\" is loud"), "{other}");
        let all = || node.sh(&format!("{other} run --no-wait --gpus all -- {WORK}")).finish();
        assert_eq!(all().ok(), "1", "{other}");
        node.sh(&format!("{other} resume 0")).finish().ok();
        assert_eq!(all().ok(), "0,1", "{other}");
    }
}

#[test]
fn every_setting_of_the_first_release_still_reads() {
    let Some(node) = MixedNode::new(Sandbox::with(include_str!("../stored/settings-0.1.0.toml"))) else {
        return;
    };
    let devices = |gpulock| {
        let status = node.json(&format!("{gpulock} status --json"));
        let devices = status["devices"].as_array().unwrap().iter();
        devices.map(|device| json!([device["uuid"], device["state"]])).collect::<Vec<_>>()
    };
    assert_eq!(node.0.states(), "excluded free excluded excluded");
    assert_eq!(devices("$G"), devices("$OLD"));
    for gpulock in ["$OLD", "$G"] {
        node.sh(&format!("{gpulock} run true")).finish().fails(125, "scheduler_only");
    }
}
