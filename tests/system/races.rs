//! Contenders take turns at each step of acquire and release: see `support/turns.rs`.

use crate::support::orders::{Chooser, every_order, every_order_of_first_attempts, seeded_orders};
use crate::support::turns::{Done, Race};
use crate::support::{Sandbox, Start, lacks};
use nix::sys::signal::Signal;
use std::process::Command;

/// A `run` whose command prints its devices and ends.
fn run(node: &Sandbox, options: &str) -> Command {
    node.gpulock(&format!("run {options} -- /usr/bin/printenv CUDA_VISIBLE_DEVICES"))
}

fn prolog(node: &Sandbox, shell: i32, options: &str) -> Command {
    node.gpulock(&format!("prolog --shell sh --pid {shell} {options}"))
}

fn epilog(node: &Sandbox, shell: i32) -> Command {
    node.gpulock(&format!("epilog --shell sh --pid {shell}"))
}

/// Where gpulock has run before, so that the pools exist.
fn used_node(gpus: usize) -> Sandbox {
    let node = Sandbox::new(gpus);
    for pool in ["lock/pool", "jobs"] {
        std::fs::create_dir(node.path(pool)).unwrap();
    }
    node
}

/// The contenders that got devices never had one at the same time. Returns their exit codes, sorted.
#[track_caller]
fn assert_apart(contenders: &[Vec<Done>]) -> Vec<i32> {
    let mut uses = Vec::new();
    for done in contenders.iter().filter(|done| done[0].result.code == 0) {
        let out = done[0].result.ok();
        let exported = out.lines().find_map(|line| line.strip_prefix("export CUDA_VISIBLE_DEVICES="));
        let turns = match done[0].became {
            Some(became) => became..done[0].turns.end,
            None => done[0].turns.end..done.get(1).map_or(usize::MAX, |epilog| epilog.turns.start),
        };
        for device in exported.unwrap_or(out).split(',') {
            let overlaps = |(other, (start, end)): &(&str, _)| {
                *other == device && turns.start < *end && *start < turns.end
            };
            assert!(!uses.iter().any(overlaps), "GPU {device} was granted twice: {contenders:#?}");
            uses.push((device, (turns.start, turns.end)));
        }
    }
    let mut codes: Vec<_> = contenders.iter().map(|done| done[0].result.code).collect();
    codes.sort();
    codes
}

#[track_caller]
fn assert_nothing_held(node: &Sandbox) {
    node.try_run("--gpus all").ok();
    assert_eq!(node.locks("jobs"), [""; 0]);
}

/// Each caller is a `run`, or if it has a shell, that shell's `prolog` and `epilog`.
fn crowd(gpus: usize, shells: &[bool], options: &str, choose: Chooser) -> Vec<i32> {
    let node = used_node(gpus);
    let shells: Vec<_> =
        shells.iter().map(|is_shell| is_shell.then(|| node.program("cat").start())).collect();
    let callers = shells.iter().map(|shell| match shell {
        Some(shell) => vec![prolog(&node, shell.pid(), options), epilog(&node, shell.pid())],
        None => vec![run(&node, options)],
    });
    let mut race = Race::new(&node, callers.collect());
    let done = race.finish(choose);
    for refused in done.iter().flatten().filter(|done| done.result.code != 0) {
        refused.result.fails(75, "cannot get");
    }
    let codes = assert_apart(&done);
    assert_eq!(std::fs::read_dir(node.path("lock/pool/queue")).into_iter().flatten().count(), 0);
    assert_nothing_held(&node);
    codes
}

#[test]
fn two_commands_for_one_gpu_both_succeed_by_waiting() {
    every_order(|choose| assert_eq!(crowd(1, &[false; 2], "--gpus 1", choose), [0, 0]));
}

#[test]
fn the_first_two_callers_on_a_node_make_its_pool_together() {
    every_order(|choose| {
        let node = Sandbox::new(2);
        let mut race = Race::new(&node, vec![vec![run(&node, "")], vec![run(&node, "")]]);
        assert_eq!(assert_apart(&race.finish(choose)), [0, 0]);
    });
}

#[test]
fn a_shell_and_a_command_for_one_gpu_both_succeed_by_waiting() {
    every_order(|choose| assert_eq!(crowd(1, &[true, false], "--gpus 1", choose), [0, 0]));
}

#[test]
fn of_two_that_will_not_wait_one_wins_and_the_other_fails_cleanly() {
    let mut refusals = 0;
    every_order(|choose| match crowd(1, &[true, false], "--gpus 1 --no-wait", choose)[..] {
        [0, 75] => refusals += 1,
        ref codes => assert_eq!(codes, [0, 0]),
    });
    assert!(refusals > 0);
}

#[test]
fn three_callers_for_fewer_slots_all_succeed_by_waiting() {
    for (gpus, options) in [(1, "--gpus 1"), (2, "--gpus 1"), (3, "--gpus 2")] {
        seeded_orders(15, |choose| assert_eq!(crowd(gpus, &[false, true, false], options, choose), [0; 3]));
    }
}

#[test]
fn of_three_that_will_not_wait_as_many_win_as_fit() {
    seeded_orders(25, |choose| {
        assert_eq!(crowd(2, &[true, false, true], "--gpus 1 --no-wait", choose)[..2], [0, 0]);
    });
}

#[test]
fn of_two_requests_for_three_of_four_gpus_exactly_one_wins_at_once() {
    every_order(|choose| {
        let node = used_node(4);
        let shells = [(); 2].map(|()| node.program("cat").start());
        let callers = shells.iter().map(|shell| vec![prolog(&node, shell.pid(), "--gpus 3 --no-wait")]);
        let mut race = Race::new(&node, callers.collect());
        assert_eq!(assert_apart(&race.finish(choose)), [0, 75]);
        assert_eq!(node.locks("lock/pool").len(), 3);
    });
}

/// How two shells fare that ask at the same moment, with no waiting.
fn two_shells(node: &Sandbox, options: &str, choose: Chooser) -> Vec<i32> {
    let shells = [(); 2].map(|()| node.program("cat").start());
    let callers = shells.iter().map(|shell| vec![prolog(node, shell.pid(), &format!("--no-wait {options}"))]);
    assert_apart(&Race::new(node, callers.collect()).finish(choose))
}

#[test]
fn of_two_requests_for_the_last_memory_that_fits_exactly_one_wins() {
    every_order(|choose| {
        let node = Sandbox::with_cards(&[24, 8]);
        let _holder = node.hold("--memory 10Gi");
        assert_eq!(two_shells(&node, "--gpus 1 --memory 10Gi", choose), [0, 75]);
    });
}

#[test]
fn two_requests_at_once_do_not_take_a_user_over_the_limit() {
    every_order(|choose| {
        let node = used_node(2);
        node.set("max_gpus_per_user = 1");
        assert_eq!(two_shells(&node, "--gpus 1", choose), [0, 75]);
    });
}

#[test]
fn three_callers_that_may_pass_or_are_limited_all_succeed_by_waiting() {
    let kinds = ["--gpus 2", "--gpus 1 --max-time 5m", "--gpus 1"];
    seeded_orders(20, |choose| {
        let node = used_node(3);
        node.set("max_gpus_per_user = 2");
        let done = Race::new(&node, kinds.map(|options| vec![run(&node, options)]).into()).finish(choose);
        done.iter().for_each(|done| _ = done[0].result.ok());
        assert_eq!(std::fs::read_dir(node.path("lock/pool/queue")).into_iter().flatten().count(), 0);
        assert_eq!(node.states(), "free free free");
    });
}

#[test]
fn nobody_passes_once_the_last_holder_that_did_not_pass_has_released() {
    let mut codes = std::collections::BTreeSet::new();
    seeded_orders(16, |choose| {
        let node = Sandbox::new(3);
        let shell = node.program("cat").start();
        prolog(&node, shell.pid(), "--gpus 1").finish().ok();
        let (_large, _passer) = (node.wait_for("--gpus 3"), node.hold("--max-time 10m"));
        let contenders = vec![vec![epilog(&node, shell.pid())], vec![run(&node, "--no-wait --max-time 10m")]];
        let mut race = Race::new(&node, contenders);
        let code = race.finish(choose)[1][0].result.code;
        let first_in_the_mutex = race.history.iter().find(|(_, step)| step.name == "lock").unwrap().0;
        assert_eq!(code, [75, 0][first_in_the_mutex]);
        codes.insert(code);
    });
    assert_eq!(codes.len(), 2);
}

#[test]
fn a_shell_that_asks_twice_at_once_gets_one_hold() {
    every_order(|choose| {
        let node = used_node(2);
        let shell = node.program("cat").start();
        let mut race =
            Race::new(&node, [(); 2].map(|()| vec![prolog(&node, shell.pid(), "--gpus 1")]).into());
        let done = race.finish(choose);
        assert_eq!(done[0][0].result.ok(), done[1][0].result.ok());
        assert_eq!(node.locks("lock/pool").len(), 1);
    });
}

#[test]
fn of_a_root_hook_and_a_user_exactly_one_gets_the_last_gpu() {
    if lacks(&["root"]) {
        return;
    }
    let mut wins = [0, 0];
    every_order_of_first_attempts(|choose| {
        let node = used_node(1);
        node.set("job_wait = 0");
        let shell = node.program("cat").start();
        let user = prolog(&node, shell.pid(), "--gpus 1 --no-wait");
        let mut race = Race::new(&node, vec![vec![node.root_hook("prolog", 7, 1)], vec![user]]);
        let done = race.finish(choose);
        done[0][0].result.ok();
        let user_won = done[1][0].result.code == 0;
        assert_ne!(node.devices_of_job(7).is_some(), user_won, "{done:#?}");
        wins[usize::from(user_won)] += 1;
    });
    assert!(wins[0] > 0 && wins[1] > 0);
}

#[test]
fn two_root_hooks_never_get_the_same_gpu() {
    if lacks(&["root"]) {
        return;
    }
    every_order_of_first_attempts(|choose| {
        let node = used_node(1);
        node.set("job_wait = 0");
        let mut race = Race::new(&node, [7, 8].map(|job| vec![node.root_hook("prolog", job, 1)]).into());
        race.finish(choose);
        assert_ne!(node.devices_of_job(7).is_some(), node.devices_of_job(8).is_some());
    });
}

/// Job 7 ends and job 8 starts while a shell that job 7 left behind asks for that job's GPU.
fn nested_request_between_jobs(are_hooks_in_order: bool, choose: Chooser) {
    let node = used_node(1);
    node.set("job_wait = 0");
    node.root_hook("prolog", 7, 1).finish().ok();
    let shell = node.program("cat").start();
    let mut nested = prolog(&node, shell.pid(), "--gpus 1 --no-wait");
    nested.env("GPULOCK_HOLD", node.status()["devices"][0]["holds"][0]["id"].as_str().unwrap());
    let (ending, next) = (node.root_hook("epilog", 7, 1), node.root_hook("prolog", 8, 1));
    let contenders = match are_hooks_in_order {
        true => vec![vec![nested], vec![ending, next]],
        false => vec![vec![nested], vec![ending], vec![next]],
    };
    let mut race = Race::new(&node, contenders);
    let done = race.finish(choose);
    let winners = u8::from(done[0][0].result.code == 0) + u8::from(node.devices_of_job(8).is_some());
    // Job 8 is refused, rightly, if it comes before the Epilog.
    assert!(winners == 1 || (winners == 0 && !are_hooks_in_order), "{winners} winners: {done:#?}");
}

#[test]
fn a_nested_request_never_shares_with_the_next_job() {
    if !lacks(&["root"]) {
        seeded_orders(60, |choose| nested_request_between_jobs(true, choose));
        seeded_orders(40, |choose| nested_request_between_jobs(false, choose));
    }
}

/// Sends `signal` to a request at each of its steps in turn, with and without a wait in the queue.
fn at_each_step(signal: Signal, is_shell: bool, check: impl Fn(&Sandbox, &Done, &str)) {
    for has_to_wait in [false, true] {
        for steps in 1.. {
            let node = Sandbox::new(2);
            let shell = node.program("cat").start();
            let mut holder = has_to_wait.then(|| node.hold(""));
            let request =
                if is_shell { prolog(&node, shell.pid(), "--gpus 2") } else { run(&node, "--gpus 2") };
            let mut race = Race::new(&node, vec![vec![request]]);
            while race.history.len() < steps && !race.ready().is_empty() {
                race.step(0);
                if race.next(0).is_none() {
                    drop(holder.take());
                }
            }
            race.ready();
            let Some(next) = race.next(0) else { break };
            race.signal(0, signal);
            let done = race.finish(|_| 0);
            drop(holder);
            check(&node, &done[0][0], next.name);
        }
    }
}

#[test]
fn ctrl_c_at_any_step_of_run_leaves_nothing_held() {
    at_each_step(Signal::SIGINT, false, |node, done, step| {
        assert_eq!(done.result.code, if step == "exit" { 0 } else { -2 });
        assert_nothing_held(node);
    });
}

#[test]
fn ctrl_c_at_any_step_of_prolog_leaves_nothing_held_that_the_shell_was_not_told_of() {
    at_each_step(Signal::SIGINT, true, |node, done, _| match done.result.code {
        0 => assert!(done.result.out.contains("=0,1\n") && node.states() == "held held", "{done:#?}"),
        code => {
            assert_eq!((code, done.result.out.as_str()), (-2, ""));
            assert_nothing_held(node);
        }
    });
}

#[test]
fn a_lock_that_lost_to_a_job_is_not_handed_out_after_its_writer_is_killed() {
    if lacks(&["root"]) {
        return;
    }
    let node = used_node(1);
    let shell = node.program("cat").start();
    let ask = || prolog(&node, shell.pid(), "--gpus 1 --no-wait");
    let mut race = Race::new(&node, vec![vec![ask()]]);
    race.run_until(0, "write");
    node.root_hook("prolog", 7, 1).finish().ok();
    race.step(0);
    drop(race);
    ask().finish().fails(75, "job 7");
}

#[test]
fn a_prolog_whose_shell_has_died_takes_back_no_lock_but_its_own() {
    let node = Sandbox::new(1);
    let shell = node.program("cat").start();
    let mut mute = prolog(&node, shell.pid(), "--gpus 1");
    mute.env("OUTPUT", "/dev/full");
    let mut race = Race::new(&node, vec![vec![mute]]);
    race.run_until(0, "print");
    shell.finish();
    let _next_holder = node.hold("");
    race.finish(|_| 0)[0][0].result.fails(1, "cannot write the output");
    assert_eq!(node.states(), "held");
}
