//! `gpulock run`: what the command gets, and how long its hold lasts.

use crate::support::{ALICE, BOB, Sandbox, Start, lacks, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeSet;

#[test]
fn the_command_gets_its_arguments_streams_and_pid_and_keeps_its_status() {
    let node = Sandbox::new(2);
    let mut command = node.gpulock(
        r#"run sh -c 'echo $$; printf "[%s]" "$@"; cat; echo oops >&2; exit 7' - --gpus 'a b' '*' ''"#,
    );
    let mut running =
        command.arg(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff")).start();
    assert_eq!(running.line(), running.pid().to_string());
    running.send("input");
    let finished = running.finish();
    assert_eq!(
        (finished.code, &*finished.out, &*finished.err),
        (7, "[--gpus][a b][*][][\u{fffd}]input\n", "oops\n")
    );
    assert_eq!(node.gpulock("run -- sh -c 'kill -TERM $$'").finish().code, -15);
}

#[test]
fn signal_dispositions_umask_and_closed_streams_pass_through() {
    let node = Sandbox::new(1);
    let look = "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status";
    for setup in
        ["umask 077; exec env --ignore-signal=PIPE,CHLD,HUP --block-signal=USR1", "exec env --default-signal"]
    {
        let [bare, wrapped] = ["", "$G run --"].map(|run| node.sh(&format!("{setup} {run} {look}")).finish());
        assert_eq!(wrapped.ok(), bare.ok());
    }
    let open = |run| node.sh(&format!("exec {run} sh -c 'ls /proc/$$/fd; true' <&-")).finish().out;
    let [bare, wrapped] =
        ["", "$G run --"].map(|run| open(run).lines().map(String::from).collect::<BTreeSet<_>>());
    assert_eq!(Vec::from_iter(wrapped.symmetric_difference(&bare)), ["100"]);
}

#[test]
fn own_failures_have_their_own_exit_codes() {
    let node = Sandbox::new(2);
    node.gpulock("run -- no-such-program").finish().fails(127, "no-such-program");
    node.gpulock("run -- ./gpulock.toml").finish().fails(126, "Permission denied");
    node.gpulock("run --gpus 3 -- true").finish().fails(125, "3 GPUs can never be granted: this node has 2");
    node.gpulock("run --gpus 0.5 -- true").finish().fails(125, "--share");
    node.gpulock("run --share 3/2 -- true").finish().fails(125, "a share is a fraction");
    node.gpulock("run --min-memory 40 -- true").finish().fails(125, "with its unit");
    node.gpulock("run --timeout soon -- true").finish().fails(125, "not a duration");
    node.gpulock("run").finish().fails(125, "COMMAND");
    let _all = node.hold("--gpus all");
    node.try_run("").fails(75, "GPU 0,1 held by");
    node.gpulock("run --timeout 50ms -- true").finish().fails(75, "cannot get 1 GPU");
    assert_eq!(node.try_run("--gpus 0").ok(), "");
}

#[test]
fn an_idle_node_uses_all_its_gpus() {
    let node = Sandbox::new(4);
    let mut used = BTreeSet::new();
    // A fair shuffle misses a device in 200 draws less than once in 10²⁴ runs.
    assert!((0..200).any(|_| used.insert(node.try_run("").ok().to_owned()) && used.len() == 4), "{used:?}");
    assert_eq!(node.locks("lock/pool").len(), 1, "each request removes the dead lock of the one before");
}

#[test]
fn shares_go_on_every_gpu_before_a_second_goes_on_any() {
    let node = Sandbox::new(3);
    let mut holders = Vec::new();
    for _round in 0..4 {
        let (round, devices): (Vec<_>, BTreeSet<_>) = (0..3).map(|_| node.hold("--share 1/4")).unzip();
        assert_eq!(devices.len(), 3);
        holders.push(round);
    }
    node.try_run("--share 0.01").fails(75, "8 more holds");
}

#[test]
fn different_shares_add_up_to_one_and_no_more() {
    let node = Sandbox::new(1);
    let [half, _third] = ["1/2", "1/3"].map(|share| node.hold(&format!("--share {share}")).0);
    assert_eq!(node.states(), "shared");
    node.try_run("").fails(75, "1/2 of GPU 0");
    node.try_run("--share 0.2").fails(75, "1/3 of GPU 0");
    let _sixth = node.hold("--share 1/6");
    assert_eq!(node.states(), "held");
    half.finish();
    assert_eq!(node.try_run("--share 0.5").ok(), "0");
}

#[test]
fn run_inside_run_divides_the_hold_even_with_a_cleared_environment() {
    let node = Sandbox::new(4);
    for clear in ["", "env -i"] {
        let inner = format!("{clear} $G run --no-wait");
        let script = format!(
            "{inner} --only 1 -- sh -c \"{inner} --gpus 2 true; echo \\$?; env GPULOCK_HOLD=$GPULOCK_HOLD \
             CUDA_VISIBLE_DEVICES=1,2 $G run --no-wait printenv CUDA_VISIBLE_DEVICES\"; {inner} --gpus 3 true"
        );
        let finished = node.gpulock("run --gpus 2 --only 1,2 -- sh -c").arg(script).finish();
        assert_eq!(finished.out, "125\n2\n");
        finished.fails(125, "around it leaves 2");
    }
    let nested = node.sh("$G run --share 1/4 -- $G run --share 1/2 -- $G status --json").finish();
    assert!(nested.ok().contains(r#""share":"1/2","fraction":0.125"#), "{nested:?}");
}

#[test]
fn a_nested_hold_keeps_its_parents_share_after_the_parent_has_gone() {
    let node = Sandbox::new(1);
    let script = r#"eval "$($G prolog --gpus 1)"; exec 3<&0; $G run --share 1/8 -- sh -c 'echo $$; exec cat' <&3 & wait"#;
    let mut shell = node.sh(script).start();
    shell.line();
    shell.signal(Signal::SIGKILL);
    shell.wait();
    node.try_run("--share 1/8").fails(75, "held by");
    shell.finish();
    wait_until(|| node.states() == "free");
}

#[test]
fn the_hold_outlasts_the_command_while_its_children_run() {
    let node = Sandbox::new(1);
    let mut command = node.gpulock("run -- sh -c 'exec 3<&0; cat <&3 & echo $!; wait'").start();
    let child: i32 = command.line().parse().unwrap();
    command.signal(Signal::SIGKILL);
    command.wait();
    assert_eq!(node.status()["devices"][0]["holds"][0]["pid"], child);
    let next = node.wait_for("");
    kill(Pid::from_raw(child), Signal::SIGKILL).unwrap();
    assert_eq!(next.line(), "0");
}

#[test]
fn killing_the_group_frees_the_gpu_before_anybody_reaps_it() {
    let node = Sandbox::new(1);
    let command = node.gpulock("run -- sh -c 'sleep 600 & echo started; wait'").start();
    command.line();
    let next = node.wait_for("");
    command.signal_group(Signal::SIGKILL);
    assert_eq!(next.line(), "0");
}

#[test]
fn a_command_that_closes_its_descriptors_still_holds() {
    if lacks(&["bash"]) {
        return;
    }
    let node = Sandbox::new(1);
    let command = node.gpulock("run -- bash -c 'exec 100<&-; echo closed; exec cat'").start();
    command.line();
    let next = node.wait_for("");
    command.finish();
    assert_eq!(next.line(), "0");
}

#[test]
fn two_users_share_a_pool_that_the_first_made_under_umask_077() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let hold = "umask 077; exec $G run --share 1/2 -- sh -c 'echo held; exec cat'";
    let [alice, bob] = [ALICE, BOB].map(|user| {
        let holder = node.sh(hold).user(user).start();
        holder.line();
        holder
    });
    let [first, second] = [ALICE, BOB].map(|user| {
        let waiter = node.sh(hold).user(user).start();
        assert!(waiter.error_line().contains("waiting for 1/2 of 1 GPU"));
        waiter
    });
    bob.finish();
    assert_eq!(first.line(), "held", "Bob's dead lock is stepped over");
    let id = node.status()["devices"][0]["holds"][0]["id"].as_str().unwrap().to_owned();
    node.gpulock(&format!("release --force {id}")).user(BOB).finish().fails(1, "only they or root");
    alice.finish();
    assert_eq!(second.line(), "held");
}

fn is_in_the_first_pid_namespace() -> bool {
    std::fs::read_link("/proc/self/ns/pid").unwrap().as_os_str() == "pid:[4026531836]"
}

#[test]
fn holders_in_other_pid_namespaces_count_until_they_are_seen_to_end() {
    if lacks(&["root", "unshare", "bash"]) {
        return;
    }
    let node = Sandbox::new(1);
    let contained = |script: &str| node.sh(&format!("exec unshare --pid --fork --mount-proc {script}"));
    for closes in ["", "exec 100<&-;"] {
        let holder = contained(&format!("$G run -- bash -c '{closes} echo held; exec cat'")).start();
        holder.line();
        let next = node.wait_for("");
        holder.finish();
        assert_eq!(next.line(), "0");
        contained("$G run --no-wait true").finish().fails(75, "held by");
        next.finish();
        contained("$G run --no-wait true").finish().ok();
    }

    // Another container cannot tell that a shell has ended, so it is told how to end the hold.
    let end_without_epilog = || {
        let shell = contained(r#"sh -c 'eval "$($G prolog --gpus 1)"; echo; cat'"#).start();
        shell.line();
        // Kept open, or a later container would get the namespace's number, and could then tell.
        let namespace = std::fs::File::open(format!("/proc/{}/ns/pid_for_children", shell.pid())).unwrap();
        shell.finish().ok();
        namespace
    };
    let _first = end_without_epilog();
    let refused = contained("$G run --no-wait true").finish();
    refused.fails(75, "if it has ended, run: gpulock release ");
    let id = &refused.err.split_once("gpulock release ").unwrap().1[..12];
    contained(&format!("$G release {id}")).finish().ok();
    assert_eq!(node.states(), "free");

    // The machine's first namespace sees every process, and so can tell.
    let _second = end_without_epilog();
    assert_eq!(node.states(), if is_in_the_first_pid_namespace() { "free" } else { "held" });
}

#[test]
fn under_hidepid_an_invisible_shell_is_not_a_dead_one() {
    if lacks(&["root", "unshare", "setpriv"]) {
        return;
    }
    let node = Sandbox::new(1);
    let script = format!(
        r#"mount -t proc -o hidepid=2 proc /proc
        user() {{ id=$1; shift; setpriv --reuid $id --regid $id --clear-groups "$@"; }}
        user {ALICE} sh -c 'eval "$($G prolog --gpus 1)"; echo held; read line' | {{
            read held; user {BOB} $G run --no-wait true; echo $?; cat; }}
        user {BOB} $G run --no-wait true; echo $?"#
    );
    let running = node.program("unshare").args(["--mount", "sh", "-c", &script]).start();
    assert_eq!(running.line(), "75");
    assert_eq!(running.finish().ok(), "0");
}

#[test]
fn run_respects_a_jobs_hold_and_starts_at_its_epilog() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    node.root_hook("prolog", 7, 2).finish().ok();
    let waiter = node.holder("--gpus 2").user(BOB).start();
    assert!(waiter.error_line().contains("job 7"));
    node.root_hook("epilog", 7, 2).finish().ok();
    assert_eq!(waiter.line(), "0,1");
}

#[test]
fn a_terminal_is_told_of_the_grant_and_of_each_change_in_the_wait() {
    if lacks(&["script"]) {
        return;
    }
    let node = Sandbox::new(2);
    let [first, second] = ["0", "1"].map(|index| node.hold(&format!("--only {index}")).0);
    let terminal =
        node.sh(r#"exec script -qefc "$G run --gpus 2 -- sh -c 'test -t 0 && test -t 1'" screen"#).start();
    let shows =
        |text: &str| wait_until(|| node.path("screen").exists() && node.read("screen").contains(text));
    shows("waiting for 2 GPUs: GPU 0 held by");
    first.finish();
    shows("\r\x1b[Kgpulock: waiting for 2 GPUs: GPU 1 held by");
    second.finish();
    shows("\r\x1b[Kgpulock: granted GPU 0,1 (simulated)\r\n");
    terminal.finish().ok();
}

#[test]
fn records_keep_the_programs_name_and_not_its_arguments() {
    let node = Sandbox::new(1);
    let command = node.gpulock("run -- /bin/sh -c 'echo held; exec cat' --password=hunter2").start();
    command.line();
    let _waiter = node.wait_for("");
    let stored = node.sh("ls -R lock; cat lock/pool/*/record; $G status --json").finish();
    assert!(stored.ok().contains(r#""program":"sh""#) && !stored.out.contains("hunter2"), "{stored:?}");
}
