//! Pools with so many locks that a request goes by their names. It must decide as if it had read them all.

use crate::support::nvml::Double;
use crate::support::{ALICE, Running, Sandbox, Start, lacks, under, wait_until};
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::os::unix::fs::symlink;

/// Fills `gpu` with twelve holds.
fn crowd(node: &Sandbox, gpu: u32) -> Vec<Running> {
    (0..12).map(|_| node.hold(&format!("--share 1/12 --only {gpu}")).0).collect()
}

fn make_zombie(holder: &Running) {
    holder.signal(Signal::SIGKILL);
    waitid(Id::Pid(Pid::from_raw(holder.pid())), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
}

#[test]
fn a_request_opens_no_lock_of_a_running_command() {
    if lacks(&["strace"]) {
        return;
    }
    let node = Sandbox::new(2);
    let _crowd = crowd(&node, 0);
    let locks = node.locks("lock/pool");
    let traced = under(&["strace", "--trace=%file"], &node.gpulock("run /bin/true")).finish();
    assert_eq!((traced.code, locks.len()), (0, 12));
    assert!(
        traced.err.contains("mkdirat") && !locks.iter().any(|it| traced.err.contains(it)),
        "{}",
        traced.err
    );
}

#[test]
fn a_command_that_nobody_has_reaped_holds_nothing() {
    let node = Sandbox::new(1);
    let holders = crowd(&node, 0);
    node.try_run("--share 1/12").fails(75, "cannot get");
    make_zombie(&holders[0]);
    let _successor = node.hold("--share 1/12");
    node.try_run("--share 1/12").fails(75, "cannot get");

    let waiter = node.wait_for("--share 1/12");
    make_zombie(&holders[1]);
    assert_eq!(waiter.line(), "0");
}

#[test]
fn a_waiter_gets_past_the_unreaped_commands_of_another_user() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let holders = crowd(&node, 0);
    holders[1..].iter().for_each(make_zombie);
    // She may not remove their locks, so she meets them at every look.
    let waiter = node.holder("--timeout 20s").user(ALICE).start();
    assert!(waiter.error_line().contains("waiting for"));
    make_zombie(&holders[0]);
    assert_eq!(waiter.line(), "0");
}

#[test]
fn a_child_keeps_the_hold_of_a_command_that_has_ended() {
    let node = Sandbox::new(2);
    let _crowd = crowd(&node, 0);
    let mut parent = node.gpulock("run -- sh -c 'exec 3<&0; read go <&3 & echo held; wait'").start();
    parent.line();
    let waiter = node.wait_for("");
    make_zombie(&parent);
    assert_eq!((node.states().as_str(), node.waiting().len()), ("held held", 1));
    parent.send("go");
    assert_eq!(waiter.line(), "1");
}

#[test]
fn the_least_loaded_gpu_is_given_and_no_symlink_is_followed() {
    let node = Sandbox::new(3);
    let on = |gpu: u32, count| {
        Vec::from_iter((0..count).map(|_| node.hold(&format!("--share 1/64 --only {gpu}")).0))
    };
    let (_first, mut second, _third) = (on(0, 5), on(1, 6), on(2, 7));
    assert_eq!(node.try_run("--share 1/64").ok(), "0");
    second.drain(..2).for_each(|holder| drop(holder.finish()));
    assert_eq!(node.try_run("--share 1/64").ok(), "1");

    // A name has no room for this share.
    let _odd = node.hold("--share 3/64 --only 1");
    let elsewhere = Sandbox::new(3);
    let _whole = elsewhere.hold("--only 0");
    let lock = elsewhere.locks("lock/pool").remove(0);
    let unsummarised = format!("{}.99", lock.rsplit_once('.').unwrap().0);
    symlink(elsewhere.path("lock/pool").join(&lock), node.path("lock/pool").join(unsummarised)).unwrap();
    assert_eq!(node.try_run("--share 1/64").ok(), "0");
}

#[test]
fn a_name_without_a_record_keeps_nobody_out() {
    let (node, elsewhere) = (Sandbox::new(2), Sandbox::new(2));
    let (_crowd, _whole) = (crowd(&node, 0), elsewhere.hold("--only 1"));
    std::fs::create_dir(node.path("lock/pool").join(&elsewhere.locks("lock/pool")[0])).unwrap();
    assert_eq!(node.try_run("").ok(), "1");
}

#[test]
fn a_hold_inside_another_adds_no_load() {
    let node = Sandbox::new(3);
    let _others = (crowd(&node, 0), node.hold("--only 1 --share 1/3"));
    let nested =
        node.gpulock("run --only 2 --share 1/4 -- sh -c '$G run sh -c \"echo held; cat\"; true'").start();
    nested.line();
    assert_eq!(node.try_run("--share 1/8").ok(), "2");
}

#[test]
fn a_request_that_only_descends_from_a_hold_divides_it() {
    let node = Sandbox::new(3);
    let _crowd = crowd(&node, 0);
    let inner = "prlimit --locks=unlimited env -i $G run --no-wait /usr/bin/printenv CUDA_VISIBLE_DEVICES";
    for script in [format!("{inner}; true"), format!("exec {inner}")] {
        assert_eq!(node.gpulock("run --only 2 -- sh -c").arg(script).finish().ok(), "2");
    }
}

#[test]
fn a_process_on_a_shared_gpu_makes_it_busy_only_if_it_is_no_holders() {
    let double = Double::new("mixed");
    let node = Sandbox::on(&double);
    let _crowd = crowd(&node, 0);
    let intruder = node.program("cat").start();
    // The daemon descends from no holder, so only its variable tells whose it is.
    let script = "exec 3<&0; (cat <&3 >/dev/null & echo $!); cat";
    let holder = node.gpulock("run --only 1 --share 1/2 -- sh -c").arg(script).start();
    let _emptier = node.hold("--only 2 --share 1/4");
    let _fuller = node.hold("--only 3 --share 2/3");
    double.set(&format!("1 pids {}\n2 pids {}", holder.line(), intruder.pid()));
    wait_until(|| node.states() == "held shared busy shared");
    assert_eq!(node.try_run("--share 1/4").ok(), "1");
}

#[test]
fn the_limit_counts_only_its_users_holds() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("simulate = 3\nmax_gpus_per_user = 1");
    let _crowd = crowd(&node, 0);
    node.try_run("--share 1/12").fails(75, "max_gpus_per_user is 1");
    node.holder("--no-wait").user(ALICE).finish().ok();
}

#[test]
fn short_commands_pass_a_large_request_only_while_another_holds_it_up() {
    let node = Sandbox::new(3);
    let long = crowd(&node, 0);
    let _large = node.wait_for("--gpus 3");
    let _passer = node.hold("--max-time 10m");
    node.try_run("--max-time 10m").ok();
    long.into_iter().for_each(|holder| drop(holder.finish()));
    node.try_run("--max-time 10m").fails(75, "cannot get");
}

#[test]
fn holds_of_other_pid_namespaces_count_while_they_live_and_no_longer() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::new(3);
    let _others = (crowd(&node, 0), node.hold("--only 1 --share 1/4"));
    // Its pid there is 1, which exists here too.
    let sandboxed =
        under(&["unshare", "--pid", "--fork", "--mount-proc"], &node.holder("--share 1/2")).start();
    assert_eq!(sandboxed.line(), "2");
    assert_eq!(node.try_run("--share 1/4").ok(), "1");
    sandboxed.finish();
    assert_eq!(node.try_run("--share 1/4").ok(), "2");
}
