//! Requests that divide the hold around them, however little they inherit of it.

use crate::support::{ALICE, Sandbox, Start, lacks};
use nix::sys::signal::Signal;

const ASK: &str = "$G run --no-wait --share 1/2 /usr/bin/printenv CUDA_VISIBLE_DEVICES";

#[test]
fn a_cleared_environment_under_a_shell_divides_its_hold_until_epilog() {
    let node = Sandbox::new(4);
    let script = format!(
        r#"eval "$($G prolog --gpus 1 --only 2)"; env -i {ASK}; eval "$($G epilog)"
        env -i $G run --no-wait --gpus 4 /usr/bin/printenv CUDA_VISIBLE_DEVICES"#
    );
    assert_eq!(node.sh(&script).finish().ok(), "2\n0,1,2,3");
}

#[test]
fn a_sandbox_without_variables_or_ancestors_divides_the_hold() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::new(4);
    let sandboxed = format!("env -i /usr/bin/unshare -r --pid --fork --mount-proc {ASK}");
    for outer in [
        format!("$G run --only 2 {sandboxed}"),
        format!(r#"eval "$($G prolog --gpus 1 --only 2)"; {sandboxed}"#),
    ] {
        assert_eq!(node.sh(&outer).user(ALICE).finish().ok(), "2", "{outer}");
    }
}

#[test]
fn a_sandbox_that_was_started_elsewhere_is_told_how_to_join_the_hold() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::new(1);
    let _holder = node.hold("");
    let sandboxed =
        |variable: &str| node.sh(&format!("env {variable} unshare --pid --fork --mount-proc {ASK}")).finish();
    let refused = sandboxed("");
    refused.fails(75, "to divide your own hold, pass GPULOCK_HOLD=");
    let variable = refused.err.split(' ').find(|word| word.starts_with("GPULOCK_HOLD=")).unwrap();
    assert_eq!(sandboxed(variable).ok(), "0");
}

#[test]
fn a_request_that_outlives_the_hold_around_it_gets_only_its_part() {
    let node = Sandbox::new(2);
    let script = r#"eval "$($G prolog --gpus 1 --only 1 --share 1/4)"; exec 3<&0
        $G run sh -c 'echo held; read go' <&3 & read go <gate
        $G run --share 1/2 $G status --json & wait"#;
    node.sh("mkfifo gate").finish().ok();
    let mut shell = node.sh(script).start();
    shell.line();
    node.write("gate", "\n");
    assert!(shell.error_line().contains("waiting for"));
    shell.signal(Signal::SIGKILL);
    shell.wait();
    shell.send("go");
    let status: serde_json::Value = serde_json::from_str(&shell.line()).unwrap();
    let holds = status["devices"][1]["holds"].as_array().unwrap();
    assert_eq!(holds.iter().find(|hold| hold["name"] == "gpulock").unwrap()["fraction"], 0.125);
}

#[test]
fn a_request_that_only_descends_from_a_hold_leaves_a_long_backlog_for_it() {
    let node = Sandbox::new(1);
    let inner = "prlimit --locks=unlimited env -i $G run /usr/bin/printenv CUDA_VISIBLE_DEVICES";
    let mut outer = node.sh(&format!("exec $G run sh -c 'echo held; read go; {inner}; exec cat'")).start();
    outer.line();
    let sweep = Vec::from_iter((0..10).map(|_| node.wait_for("")));
    outer.send("go");
    assert_eq!(outer.line(), "0");
    assert_eq!(node.waiting(), Vec::from_iter(sweep.iter().map(|it| i64::from(it.pid()))));
}

#[test]
fn a_request_in_a_long_backlog_stays_outside_a_hold_that_its_parent_takes_later() {
    let node = Sandbox::new(2);
    let holder = node.hold("--only 0").0;
    let sweep = Vec::from_iter((0..10).map(|_| node.wait_for("--only 0")));
    let script = "$G run --only 0 printenv CUDA_VISIBLE_DEVICES & read go
        exec $G run --only 1 sh -c 'echo held; exec cat'";
    let mut parent = node.sh(script).start();
    let message = parent.error_line();
    assert!(message.contains("10 ahead; waiting for 1 GPU"), "{message}");
    parent.send("go");
    assert_eq!(parent.line(), "held");
    [holder].into_iter().chain(sweep).for_each(|it| _ = it.finish().ok());
    assert_eq!(parent.line(), "0");
}
