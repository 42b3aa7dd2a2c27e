//! Waiting: one user's requests are served in order, among those that compete.

use crate::support::{Running, Sandbox, Start, lacks, nvml::Double, wait_until};
use nix::sys::signal::Signal;

fn pids<'a>(processes: impl IntoIterator<Item = &'a Running>) -> Vec<i64> {
    processes.into_iter().map(|process| process.pid().into()).collect()
}

#[test]
fn waiters_start_in_order_and_speak_once() {
    let node = Sandbox::new(1);
    let (mut holder, _) = node.hold("");
    let waiters: Vec<_> = (0..30).map(|_| node.wait_for("")).collect();
    assert_eq!(node.waiting(), pids(&waiters));
    node.try_run("").fails(75, &format!("(pid {}); 30 ahead: the last is", holder.pid()));
    for waiter in waiters {
        assert_eq!(std::mem::replace(&mut holder, waiter).finish().err, "");
        assert_eq!(holder.line(), "0");
    }
    assert_eq!(node.sh("ls lock/pool/queue").finish().ok(), "");
}

#[test]
fn a_large_request_is_not_overtaken_by_small_ones_and_holds_nothing_meanwhile() {
    let node = Sandbox::new(4);
    let mut small: Vec<_> = (0..4).map(|_| node.hold("").0).collect();
    let large = node.wait_for("--gpus 4");
    small.drain(1..).for_each(|holder| drop(holder.finish()));
    let later = node.wait_for("");
    assert_eq!(node.states().matches("free").count(), 3);
    node.try_run("").fails(75, "2 ahead");
    small.remove(0).finish();
    assert_eq!(large.line(), "0,1,2,3");
    assert_eq!(node.waiting(), pids([&later]));
    large.finish();
    assert_eq!(later.line().len(), 1);
}

#[test]
fn waiters_for_other_devices_block_nobody() {
    let node = Sandbox::new(2);
    let [_zero, one] = ["0", "1"].map(|index| node.hold(&format!("--only {index}")).0);
    let _for_zero = node.wait_for("--only 0");
    let for_any = node.wait_for("");
    one.finish();
    assert_eq!(for_any.line(), "1");
    for_any.finish();
    assert_eq!(node.try_run("").ok(), "1");
}

#[test]
fn that_holds_on_a_node_of_64_devices_too() {
    let node = Sandbox::new(64);
    let _most = node.hold("--gpus 63 --only 0-62");
    let _waiter = node.wait_for("--only 0-62");
    assert_eq!(node.try_run("").ok(), "63");
}

#[test]
fn killed_interrupted_and_timed_out_waiters_block_nobody_and_leave_nothing() {
    let node = Sandbox::new(2);
    let _one = node.hold("");
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let large = node.sh("exec env --default-signal $G run --gpus 2 true").start();
        large.error_line();
        let small = node.wait_for("");
        large.signal(signal);
        small.line();
        assert_eq!(large.finish().code, -(signal as i32));
        small.finish();
    }
    node.holder("--gpus 2 --timeout 10ms").finish().fails(75, "cannot get 2 GPUs");
    assert_eq!(node.sh("ls lock/pool/queue").finish().ok(), "");
    assert_eq!(node.states().matches("free").count(), 1);
}

#[test]
fn a_stopped_waiter_is_passed_and_keeps_its_place() {
    let node = Sandbox::new(1);
    let (holder, _) = node.hold("");
    let [stopped, second, third] = [(); 3].map(|()| node.wait_for(""));
    stopped.signal(Signal::SIGTSTP);
    holder.finish();
    assert_eq!(second.line(), "0");
    assert_eq!(node.status()["waiting"][0]["stopped"], true);
    stopped.signal(Signal::SIGCONT);
    wait_until(|| node.status()["waiting"][0]["stopped"] == false);
    second.finish();
    assert_eq!(stopped.line(), "0");
    assert_eq!(node.waiting(), pids([&third]));
}

#[test]
fn a_shell_waits_in_the_same_queue() {
    let node = Sandbox::new(1);
    let (holder, _) = node.hold("");
    let script =
        r#"eval "$($G prolog --gpus 1)"; echo $CUDA_VISIBLE_DEVICES; read go; eval "$($G epilog)"; cat"#;
    let mut shell = node.sh(script).start();
    assert!(shell.error_line().contains("waiting for 1 GPU"));
    let command = node.wait_for("");
    holder.finish();
    assert_eq!(shell.line(), "0");
    shell.send("go");
    assert_eq!(command.line(), "0");
}

#[test]
fn what_needs_no_turn_is_answered_past_the_queue() {
    let node = Sandbox::new(1);
    let shell = node.program("cat").start();
    let ask = || node.gpulock(&format!("prolog --gpus 1 --pid {}", shell.pid())).finish().ok().to_owned();
    let (granted, waiter) = (ask(), node.wait_for(""));
    assert_eq!(ask(), granted);
    node.holder("--gpus 2").finish().fails(125, "can never be granted");
    node.holder("--gpus 0").finish().ok();
    assert_eq!(node.waiting(), pids([&waiter]));
}

#[test]
fn a_nested_request_queues_only_among_its_siblings() {
    let node = Sandbox::new(1);
    let script = "echo held; read go; for n in 1 2 3; do $G run -- sh -c 'mkdir using && rmdir using && echo alone' & done; wait";
    let mut outer = node.gpulock("run -- sh -c").arg(script).start();
    outer.line();
    let outsider = node.wait_for("");
    outer.send("go");
    assert_eq!(outer.finish().ok(), "alone\nalone\nalone");
    assert_eq!(outsider.line(), "0");
}

#[test]
fn a_waiter_for_half_of_128_devices_does_not_block_the_other_half() {
    let node = Sandbox::new(128);
    let _half = node.hold("--gpus 64 --only 0-63");
    let _waiter = node.wait_for("--only 0-63");
    assert_eq!(node.try_run("--gpus 64").ok().split(',').next(), Some("64"));
    node.try_run("--only 63").fails(75, "1 ahead");
}

#[test]
fn waiters_sit_out_a_failing_driver_in_their_order() {
    let double = Double::new("mixed");
    let node = Sandbox::on(&double);
    let (holder, _) = node.hold("--gpus 4");
    let [first, second] = [(); 2].map(|()| node.wait_for("--gpus 4"));
    double.set("node init_error 9");
    assert!(first.error_line().contains("waiting for 4 GPUs: cannot use NVML"));
    holder.finish();
    double.set("node init_error 0");
    assert_eq!(first.line(), "0,1,2,3");
    first.finish();
    assert_eq!(second.line(), "0,1,2,3");
}

#[test]
fn waiters_sit_out_a_drain_in_their_order_and_let_others_use_the_rest() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    let (holder, _) = node.hold("--gpus 2");
    let [first, second, small] = ["--gpus 2", "--gpus 2", ""].map(|options| node.wait_for(options));
    node.gpulock("drain 1 --reason fan").finish().ok();
    assert!(
        first.error_line().contains("waiting for 2 GPUs: 2 GPUs cannot be granted: GPU 1: drained (fan)")
    );
    holder.finish();
    assert_eq!(small.line(), "0");
    node.gpulock("resume 1").finish().ok();
    small.finish();
    assert_eq!(first.line(), "0,1");
    first.finish();
    assert_eq!(second.line(), "0,1");
}

#[test]
fn a_request_stopped_in_the_middle_of_a_sweep_keeps_its_place() {
    let node = Sandbox::new(1);
    let (mut holder, _) = node.hold("");
    let waiters = [(); 4].map(|()| node.wait_for(""));
    waiters[1].signal(Signal::SIGSTOP);
    wait_until(|| node.status()["waiting"][1]["stopped"] == true);
    node.try_run("").fails(75, "4 ahead");
    waiters[1].signal(Signal::SIGCONT);
    wait_until(|| node.status()["waiting"][1]["stopped"] == false);
    for waiter in waiters {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
    }
}

#[test]
fn a_sweep_keeps_its_order_when_some_of_it_is_killed_and_leaves_nothing() {
    let node = Sandbox::new(1);
    let (mut holder, _) = node.hold("");
    let mut waiters: Vec<_> = (0..12).map(|at| node.wait_for(["", "", "--max-time 5m"][at % 3])).collect();
    for at in [11, 7, 6, 5, 2, 0] {
        waiters.remove(at);
    }
    wait_until(|| node.waiting().len() == 6);
    for waiter in waiters {
        std::mem::replace(&mut holder, waiter).finish();
        assert_eq!(holder.line(), "0");
    }
    holder.finish();
    node.try_run("").ok();
    assert_eq!(node.sh("ls lock/pool/queue").finish().ok(), "");
}

#[test]
fn the_waiting_line_has_ones_place_and_an_inherited_list_within_80_columns() {
    let node = Sandbox::new(8);
    let _holder = node.hold("--only 0");
    let waiter = || node.holder("").env("CUDA_VISIBLE_DEVICES", "0").start();
    let [(_first, alone), (_second, behind)] = [(); 2].map(|()| waiter()).map(|it| {
        let line = it.error_line();
        (it, line)
    });
    for line in [&alone, &behind] {
        assert!(
            line.contains("1 GPU: CUDA_VISIBLE_DEVICES=0 keeps it off 7 free GPUs; GPU 0 held"),
            "{line}"
        );
    }
    let line = waiter().error_line();
    assert!(line[..79].contains("2 ahead") && line[..79].contains("CUDA_VISIBLE_DEVICES=0"), "{line}");

    let _rest = node.hold("--gpus 7");
    assert!(!waiter().error_line().contains("keeps it off"));
}

#[test]
fn a_long_and_odd_name_and_program_fit_in_a_ticket() {
    let node = Sandbox::new(48);
    let (holder, _) = node.hold("--gpus all");
    let text = "é,.%/ \n".repeat(140);
    let mut command = node.gpulock("run --gpus 24 --only 0-23 --max-time 9y --share 166667/1000000 --name");
    let waiter = command.args([&text, "--", &"語".repeat(80)]).start();
    assert!(waiter.error_line().contains("waiting for"));
    assert_eq!(node.waiting(), pids([&waiter]));
    holder.finish();
    assert_eq!(waiter.finish().code, 127);
}

#[test]
fn a_sweep_among_unequal_shares_overbooks_no_gpu() {
    let node = Sandbox::new(3);
    let hold = |options: &str| node.hold(options).0;
    let _whole = hold("--only 0");
    let _thirds = [(); 3].map(|()| hold("--only 1 --share 1/3"));
    let mut running = Vec::from([(); 2].map(|()| hold("--only 2 --share 1/2")));
    let sweep = Vec::from_iter((0..14).map(|_| node.wait_for("--share 1/2")));
    for (started, waiter) in sweep.into_iter().enumerate() {
        running.remove(0).finish().ok();
        assert_eq!(waiter.line(), "2");
        assert_eq!(node.waiting().len(), 13 - started);
        running.push(waiter);
    }
}

#[test]
fn a_sweep_fills_every_slot_that_comes_free_at_once() {
    let node = Sandbox::new(4);
    let holder = node.hold("--gpus all").0;
    let mut sweep = Vec::from_iter((0..40).map(|_| node.wait_for("--share 1/4")));
    holder.finish().ok();
    for _ in 0..2 {
        let round: Vec<_> = sweep.drain(..16).collect();
        let mut devices: Vec<_> = round.iter().map(|it| it.line()).collect();
        devices.sort();
        assert_eq!(devices.concat(), "0000111122223333");
        assert_eq!(node.waiting().len(), sweep.len());
        round.into_iter().for_each(|it| _ = it.finish().ok());
    }
}
