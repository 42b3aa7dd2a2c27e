//! Turns between users, the limit for each, and passing a large request.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, lacks, wait_until};
use nix::sys::signal::Signal;

const CAROL: u32 = 20003;
const SHORT: &str = "--max-time 10m";

/// A holder of `user` that has joined the queue, and what it said.
#[track_caller]
fn queue_up(node: &Sandbox, user: u32, options: &str) -> (Running, String) {
    let waiter = node.holder(options).user(user).start();
    let message = waiter.error_line();
    assert!(message.contains("waiting for"), "{message}");
    (waiter, message)
}

#[track_caller]
fn hold_as(node: &Sandbox, user: u32, options: &str) -> Running {
    let holder = node.holder(&format!("--no-wait {options}")).user(user).start();
    holder.line();
    holder
}

/// Alice queues `length` runs on four GPUs, and then Bob one.
fn a_sweep_and_one_more(length: usize) {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let mut holders: Vec<_> = (0..4).map(|_| hold_as(&node, ALICE, "")).collect();
    node.sh("touch lock/started; chmod 666 lock/started").finish().ok();
    let sweep =
        format!("for n in $(seq {length}); do $G run -- sh -c 'echo alice >>lock/started' & done; wait");
    let sweep = node.sh(&sweep).user(ALICE).start();
    (0..length).for_each(|_| _ = sweep.error_line());
    let bob = node.gpulock("run -- sh -c 'echo bob >>lock/started'").user(BOB).start();
    let message = bob.error_line();
    holders.remove(0).finish();
    bob.finish().ok();
    sweep.finish().ok();
    let started = node.read("lock/started");
    assert_eq!(started.lines().position(|user| user == "bob"), Some(1));
    assert_eq!(started.lines().count(), length + 1);
    assert!(message.starts_with("gpulock: 1 ahead; waiting for 1 GPU"), "{message}");
}

#[test]
fn after_a_sweep_of_40_another_users_request_is_the_second_to_start() {
    a_sweep_and_one_more(40);
}

#[test]
#[ignore = "starts 1,000 processes"]
fn after_a_sweep_of_1000_another_users_request_is_the_second_to_start() {
    a_sweep_and_one_more(1000);
}

#[test]
fn users_take_turns_in_the_order_that_status_and_their_messages_give() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let mut holder = hold_as(&node, ALICE, "");
    let mut waiters = Vec::new();
    for user in [ALICE, ALICE, ALICE, ALICE, BOB, BOB, CAROL, BOB, CAROL] {
        let (waiter, message) = queue_up(&node, user, "");
        let place = node.waiting().iter().position(|&pid| pid == i64::from(waiter.pid())).unwrap();
        assert!(place == 0 || message.starts_with(&format!("gpulock: {place} ahead;")), "{place}: {message}");
        waiters.push(Some(waiter));
    }
    let in_turn = [0, 4, 6, 1, 5, 8, 2, 7, 3].map(|at| waiters[at].take().unwrap());
    assert_eq!(node.waiting(), in_turn.each_ref().map(|it| i64::from(it.pid())));
    for (started, waiter) in in_turn.into_iter().enumerate() {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
        // The next of that user comes forward.
        let users_left = [3, 3, 3, 3, 3, 2, 2, 1, 0][started];
        wait_until(|| {
            node.sh("find lock/pool/queue -maxdepth 1 -type p").finish().out.lines().count() == users_left
        });
    }
}

#[test]
fn a_user_gains_no_turn_from_a_request_that_was_stopped_for_a_while() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let mut holder = hold_as(&node, ALICE, "");
    let [first, second, third] = [(); 3].map(|()| queue_up(&node, ALICE, "").0);
    first.signal(Signal::SIGSTOP);
    wait_until(|| node.sh("ls lock/pool/queue").finish().out.contains(&format!(".{}.", second.pid())));
    first.signal(Signal::SIGCONT);
    let in_turn = [first, queue_up(&node, BOB, "").0, second, third];
    wait_until(|| node.waiting() == in_turn.each_ref().map(|it| i64::from(it.pid())));
    for waiter in in_turn {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
    }
}

#[test]
fn a_user_at_the_limit_waits_in_order_and_blocks_nobody() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("simulate = 4\nmax_gpus_per_user = 2");
    let [first, second] = [(); 2].map(|()| hold_as(&node, ALICE, ""));
    let (pair, message) = queue_up(&node, ALICE, "--gpus 2 --only 0-3");
    assert!(message[..79].contains("max_gpus_per_user is 2"), "{message}");
    let (single, _) = queue_up(&node, ALICE, "");
    hold_as(&node, BOB, "--gpus 2").finish();
    first.finish();
    node.holder("--no-wait").user(ALICE).finish().fails(75, "max_gpus_per_user");
    hold_as(&node, BOB, "--gpus 2").finish();
    second.finish();
    assert_eq!(pair.line().len(), 3);
    assert_eq!(node.waiting(), [i64::from(single.pid())]);
    pair.finish();
    assert_eq!(single.line().len(), 1);
}

#[test]
fn a_limited_request_for_many_blocks_nobody_while_it_is_behind_another() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("simulate = 3\nmax_gpus_per_user = 3");
    let _holder = hold_as(&node, ALICE, "--only 0");
    let _waiters = (queue_up(&node, CAROL, "--only 0"), queue_up(&node, ALICE, "--gpus 3"));
    hold_as(&node, BOB, "--gpus 2");
}

#[test]
fn the_limit_counts_shares_as_parts_and_nothing_twice() {
    let node = Sandbox::with("simulate = 4\nmax_gpus_per_user = 1");
    node.holder("--gpus 2").finish().fails(125, "can never be granted: max_gpus_per_user is 1");
    node.gpulock("run -- sh -c '$G run --no-wait true'").finish().ok();
    let _thirds = [(); 3].map(|()| node.hold("--share 1/3"));
    node.try_run("--share 1/100").fails(75, "max_gpus_per_user is 1");
    node.try_run("--gpus 0").ok();
}

#[test]
fn a_job_is_not_held_to_the_limit() {
    if !lacks(&["root"]) {
        let node = Sandbox::with("simulate = 2\nmax_gpus_per_user = 1");
        node.root_hook("prolog", 7, 2).finish().ok();
        assert_eq!(node.devices_of_job(7).unwrap(), "0,1");
    }
}

#[test]
fn short_commands_use_the_gpus_that_a_large_request_gathers_until_only_they_are_in_its_way() {
    let node = Sandbox::new(4);
    let (long, _) = node.hold("--only 0");
    let large = node.wait_for("--gpus 4");
    let later = node.holder("").start();
    let message = later.error_line();
    assert!(
        message[..79].contains("1 ahead; waiting for 1 GPU: --max-time 15m would start it now"),
        "{message}"
    );
    assert!(message.contains(&format!("sh (pid {})", large.pid())), "{message}");
    node.try_run("--max-time 16m").fails(75, "--max-time 15m would start it now");

    let [first, second, third] = [(); 3].map(|()| node.hold("--max-time 15m").0);
    let [fourth, fifth] = [(); 2].map(|()| node.wait_for(SHORT));
    first.finish();
    fourth.line();
    long.finish();
    second.finish();
    let refused = node.try_run(SHORT);
    refused.fails(75, "3 ahead");
    assert!(!node.try_run("").err.contains("--max-time"));
    third.finish();
    fourth.finish();
    assert_eq!(large.line(), "0,1,2,3");
    large.finish();
    later.line();
    fifth.line();
}

#[test]
fn another_users_short_command_passes_and_what_runs_inside_it_has_passed_too() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(3);
    // This one is short, but it passed nobody.
    let earlier = hold_as(&node, ALICE, SHORT);
    let (large, _) = queue_up(&node, ALICE, "--gpus all");
    let _later = queue_up(&node, CAROL, "");
    let nested = "$G run --max-time 10m -- $G run -- sh -c 'echo held; exec cat'";
    let passer = node.sh(nested).user(BOB).start();
    passer.line();
    hold_as(&node, BOB, SHORT).finish();
    earlier.finish();
    node.holder("--no-wait --max-time 1s").user(BOB).finish().fails(75, "2 ahead");
    passer.finish();
    assert_eq!(large.line(), "0,1,2");
}

#[test]
fn a_short_command_does_not_overtake_where_nothing_is_kept() {
    let node = Sandbox::new(1);
    let (mut holder, _) = node.hold("");
    for waiter in ["", "", SHORT, "", SHORT, SHORT, ""].map(|options| node.wait_for(options)) {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
    }
}

#[test]
fn a_large_request_stays_behind_its_users_sweep_on_one_gpu_and_short_commands_use_the_rest() {
    let node = Sandbox::new(3);
    let (mut holder, _) = node.hold("--only 0");
    let waiters = ["--only 0", "--only 0", "--only 0", "--gpus 3"].map(|options| node.wait_for(options));
    node.try_run(SHORT).ok();
    for (waiter, devices) in waiters.into_iter().zip(["0", "0", "0", "0,1,2"]) {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), devices);
    }
}

#[test]
fn a_small_share_passes_a_larger_one_that_waits_for_room() {
    let node = Sandbox::with_cards(&[80]);
    let (long, _) = node.hold("--memory 30Gi");
    let large = node.wait_for("--memory 60Gi");
    let (passer, _) = node.hold("--memory 25Gi --max-time 10m");
    long.finish();
    node.try_run("--memory 1Gi --max-time 10m").fails(75, "1 ahead");
    passer.finish();
    assert_eq!(large.line(), "0");
}

#[test]
fn a_short_request_sleeps_on_the_short_one_before_it_even_past_a_long_one() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    let _long = hold_as(&node, ALICE, "");
    let _large = queue_up(&node, ALICE, "--gpus 2");
    let passer = hold_as(&node, ALICE, SHORT);
    let (second, _) = queue_up(&node, BOB, SHORT);
    let _between = queue_up(&node, CAROL, "");
    let (third, _) = queue_up(&node, CAROL + 1, SHORT);
    // It would also start at its next tick, so only its open files tell that it does not wait for that.
    let files = || node.sh(&format!("readlink /proc/{}/fd/*", third.pid())).finish().out;
    wait_until(|| files().contains(&format!(".{}.1.", second.pid())));
    passer.finish().ok();
    second.line();
    second.finish().ok();
    third.line();
}

#[test]
fn pass_limit_says_what_is_short() {
    for (limit, passes) in [("1h", true), ("29min", false), ("0", false)] {
        let node = Sandbox::with(&format!("simulate = 2\npass_limit = '{limit}'"));
        let (_long, _large) = (node.hold(""), node.wait_for("--gpus 2"));
        let result = node.try_run("--max-time 30m");
        assert_eq!(result.code, if passes { 0 } else { 75 }, "{limit}");
        assert_eq!(result.err.contains("--max-time 29m would"), limit == "29min", "{result:?}");
    }
}

#[test]
fn bad_values_get_a_clear_error_and_leave_nothing_held() {
    let node = Sandbox::with_cards(&[24]);
    let too_long = format!("--name {}", "x".repeat(1001));
    for (options, message) in [
        ("--max-time 0", "above zero"),
        ("--max-time soon", "not a duration"),
        ("--max-time=-5", "not a duration"),
        ("--max-time 99999999999999999999h", "not a duration"),
        ("--memory 10", "with its unit"),
        ("--memory 0G", "above zero"),
        ("--memory=-1G", "with its unit"),
        ("--memory 99999999999999999999G", "with its unit"),
        ("--memory 15EiB", "--memory leaves 0"),
        ("--memory 25Gi", "--memory leaves 0"),
        ("--memory 1G --share 1/2", "cannot be used with"),
        ("--name ''", "1 to 1000 characters"),
        (&too_long, "1 to 1000 characters"),
    ] {
        node.holder(options).finish().fails(125, message);
    }
    for (variable, value) in [("MAX_GPUS_PER_USER", "0"), ("MAX_GPUS_PER_USER", "1.5"), ("PASS_LIMIT", "-1")]
    {
        node.holder("").env(format!("GPULOCK_{variable}"), value).finish().fails(125, variable);
    }
    node.sh("$G prolog --gpus 1 --max-time 1m").finish().fails(2, "cannot stop a shell");
    assert_eq!(node.locks("lock/pool"), [""; 0]);
}
