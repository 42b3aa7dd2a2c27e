//! `--max-time`: the limit holds for all of a command's processes, and changes nothing else.

use crate::support::{Running, Sandbox, Start, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Starts a daemon that leaves its session, environment and descriptors and ignores SIGTERM. Then it prints
/// the daemon's pid and its own parent's.
const FAMILY: &str = r#"
daemon=$(setsid env -i bash -c 'trap "" TERM; echo $$; exec sleep 600 100>&- >&- 2>&-' &)
echo $daemon $PPID"#;

fn start_family(node: &Sandbox, words: &str, then: &str) -> (Running, Pid, Pid) {
    node.write("family", &format!("{FAMILY}\n{then}"));
    let running = node.gpulock(&format!("{words} sh family")).start();
    let line = std::iter::repeat_with(|| running.line()).find(|line| !line.starts_with("Running")).unwrap();
    let pids: Vec<_> = line.split(' ').filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect();
    (running, pids[0], pids[1])
}

pub fn is_gone(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn every_process_is_asked_and_then_made_to_end() {
    std::thread::scope(|scope| {
        for command in ["run", "bazel", "launch -n 1"] {
            scope.spawn(move || {
                let node = Sandbox::new(1);
                let wait = "trap 'echo saved; exit 0' TERM; sleep 600 & wait";
                let (running, daemon, _) = start_family(&node, &format!("{command} --max-time 5s"), wait);
                let finished = running.finish();
                finished.fails(124, "reached its --max-time of 5s");
                assert!(finished.out.ends_with("saved\n") && is_gone(daemon), "{command}: {finished:?}");
                assert_eq!(node.states(), "free");
            });
        }
    });
}

#[test]
fn what_a_finished_command_left_behind_ends_at_the_limit() {
    let node = Sandbox::new(1);
    let (running, daemon, timer) = start_family(&node, "run --max-time 5s", "exit 3");
    assert_eq!(running.finish().code, 3);
    assert_eq!(node.states(), "free", "the daemon has closed the lifeline, and the timer must not keep it");
    wait_until(|| is_gone(daemon) && is_gone(timer));
}

#[test]
fn killing_either_of_gpulocks_processes_stops_the_command() {
    for is_timer in [false, true] {
        let node = Sandbox::new(1);
        let (running, daemon, timer) = start_family(&node, "run --max-time 1h", "sleep 600");
        kill(if is_timer { timer } else { Pid::from_raw(running.pid()) }, Signal::SIGKILL).unwrap();
        node.gpulock("run true").finish().ok();
        assert!(is_gone(daemon), "the GPU moved on first");
        assert_eq!(running.finish().code, if is_timer { 125 } else { -9 });
    }
}

#[test]
fn the_limit_outlives_the_commands_process_group() {
    let node = Sandbox::new(1);
    let (running, daemon, timer) = start_family(&node, "run --max-time 5s", "sleep 600");
    wait_until(|| nix::unistd::getpgid(Some(timer)) == Ok(timer));
    running.signal_group(Signal::SIGKILL);
    wait_until(|| is_gone(daemon));
}

#[test]
fn stopping_either_of_gpulocks_processes_does_not_lift_the_limit() {
    std::thread::scope(|scope| {
        for is_timer in [false, true] {
            scope.spawn(move || {
                let node = Sandbox::new(1);
                let (running, daemon, timer) = start_family(&node, "run --max-time 5s", "sleep 600");
                kill(if is_timer { timer } else { Pid::from_raw(running.pid()) }, Signal::SIGSTOP).unwrap();
                wait_until(|| is_gone(daemon));
                running.signal(Signal::SIGCONT);
                running.finish().fails(124, "--max-time");
            });
        }
    });
}

#[test]
fn within_its_limit_a_command_has_its_streams_signals_and_status() {
    let node = Sandbox::new(1);
    let limited = |words: &str| node.gpulock(&format!("run --max-time 10y {words}"));
    let mut running = limited("sh -c 'trap \"echo noted\" USR1; cat <&3 & wait; wait; exit 7'");
    running = crate::support::under(&["sh", "-c", "exec \"$@\" 3<&0", "-"], &running);
    let mut running = running.start();
    running.send("input");
    assert_eq!(running.line(), "input");
    running.signal(Signal::SIGUSR1);
    assert_eq!(running.line(), "noted");
    assert_eq!(running.finish().code, 7);

    for signal in [Signal::SIGTERM, Signal::SIGPIPE, Signal::SIGKILL] {
        assert_eq!(limited(&format!("sh -c 'kill -{} $$'", signal as i32)).finish().code, -(signal as i32));
    }
    limited("no-such-program").finish().fails(127, "no-such-program");
    assert_eq!(node.states(), "free");

    let look = "grep -E '^(Sig(Blk|Ign)|Umask|NSpgid)' /proc/self/status";
    let setup = "env --ignore-signal=PIPE,HUP --block-signal=USR1";
    let both = node.sh(&format!("umask 077; {setup} {look}; {setup} $G run --max-time 1h {look}")).finish();
    let (bare, wrapped) = both.out.split_at(both.out.len() / 2);
    assert_eq!(bare, wrapped);
}

#[test]
fn with_no_inherit_a_daemon_keeps_no_gpu_and_is_left_alone() {
    for limit in ["", "--max-time 1h"] {
        let node = Sandbox::new(1);
        let script = "sh -c 'sleep 600 >&- 2>&- & echo $!; echo $$; read line'";
        let running = node.gpulock(&format!("run --no-inherit {limit} {script}")).start();
        let daemon = Pid::from_raw(running.line().parse().unwrap());
        assert_eq!(running.line() == running.pid().to_string(), limit.is_empty());
        let waiter = node.wait_for("");
        running.finish();
        assert_eq!(waiter.line(), "0");
        assert!(!is_gone(daemon));
        kill(daemon, Signal::SIGKILL).unwrap();
    }
}
