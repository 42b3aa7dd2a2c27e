//! `gpulock cancel`, and how people who try `release` are led to it.

use crate::max_time::is_gone;
use crate::support::{ALICE, BOB, Running, Sandbox, Start, lacks, under};
use nix::unistd::Pid;
use std::process::Command;

fn waiting(command: &mut Command) -> Running {
    let waiter = command.start();
    assert!(waiter.error_line().contains("waiting for"));
    waiter
}

fn was_cancelled(waiter: Running) -> bool {
    let finished = waiter.finish();
    finished.code < 0 && finished.out.is_empty()
}

#[test]
fn a_sweep_is_cancelled_by_name_and_what_runs_goes_on() {
    let node = Sandbox::new(1);
    let name = "a long name, / ".repeat(30);
    let (holder, _) = node.hold(&format!("--name '{name}'"));
    let sweep = [(); 3].map(|()| node.wait_for(&format!("--name '{name}'")));
    let [one, other] = [(); 2].map(|()| node.wait_for(&format!("--name '{name}2'")));

    let cancelled = node.gpulock(&format!("cancel --name '{name}'")).finish();
    cancelled.fails(0, "cancelled 3 waiting requests");
    cancelled.fails(0, "left 1 command alone; add --running");
    assert!(sweep.into_iter().all(was_cancelled));
    node.gpulock(&format!("cancel {}", one.pid())).finish().ok();
    assert!(was_cancelled(one));

    node.gpulock("cancel --name typo").finish().fails(1, "no request of yours has the name typo");
    node.gpulock(&format!("cancel --running {}", std::process::id())).finish().fails(1, "no request");
    node.gpulock("cancel").finish().fails(2, "required");
    holder.finish().ok();
    assert_eq!(other.line(), "0");
}

#[test]
fn running_stops_every_process_and_starts_no_waiter() {
    for command in ["run", "run --max-time 1h", "launch -n 1"] {
        let node = Sandbox::new(1);
        node.write(
            "work",
            r#"daemon=$(setsid env -i bash -c 'trap "" TERM; echo $$; exec sleep 600 100>&- >&- 2>&-' &)
            trap 'echo saved; exit' TERM; echo $daemon; sleep 600 & wait"#,
        );
        let running = node.gpulock(&format!("{command} sh work")).start();
        let daemon = Pid::from_raw(running.line().rsplit(' ').next().unwrap().parse().unwrap());
        let deaf = waiting(&mut under(&["env", "--ignore-signal=TERM"], &node.holder("")));
        let stopped = node.wait_for("");
        stopped.signal(nix::sys::signal::Signal::SIGSTOP);

        node.gpulock("cancel --all --running").finish().fails(0, "stopped 1 running command");
        assert!(is_gone(daemon) && was_cancelled(deaf) && was_cancelled(stopped), "{command}");
        assert_eq!(node.states(), "free");
        assert!(running.finish().out.ends_with("saved\n"), "{command}");
    }
}

#[test]
fn a_script_whose_prolog_is_cancelled_fails_and_sees_no_gpu() {
    let node = Sandbox::new(1);
    let _holder = node.hold("");
    let script =
        waiting(&mut node.sh(r#"eval "$($G prolog --gpus 1)"; echo "$? [${CUDA_VISIBLE_DEVICES-all}]""#));
    node.gpulock("cancel --all").finish().ok();
    assert_eq!(script.finish().out, "1 []\n");
}

#[test]
fn only_ones_own_requests_are_cancelled_also_in_a_container() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = Sandbox::new(1);
    let holder = node.holder("").user(BOB).start();
    holder.line();
    let [alices, bobs] = [ALICE, BOB].map(|user| waiting(node.holder("--name sweep").user(user)));
    let container = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "\"$@\"; true", "-"];
    let contained = waiting(&mut under(&container, &node.holder("")));

    for pid in [holder.pid(), bobs.pid()] {
        node.gpulock(&format!("cancel --running {pid}")).user(ALICE).finish().fails(1, "no request of yours");
    }
    node.gpulock("cancel --name sweep --running").user(ALICE).finish().fails(0, "cancelled 1 waiting");
    assert!(was_cancelled(alices));
    node.gpulock("cancel --all --running").finish().fails(0, "cancelled 1 waiting");
    assert_eq!(contained.finish().out, "");
    node.gpulock(&format!("cancel --running {}", holder.pid())).finish().fails(0, "stopped 1 running");
    assert_eq!(bobs.line(), "0");
}

#[test]
fn releasing_everything_by_force_does_not_start_the_rest_of_a_sweep() {
    let node = Sandbox::new(1);
    let (holder, _) = node.hold("");
    let waiter = node.wait_for("");
    node.gpulock("release --all --force").finish().fails(2, "gpulock cancel --all --running");
    let refusal = node.gpulock("release --all").finish();
    refusal.fails(1, &format!("gpulock cancel --running {}", holder.pid()));
    assert!(!refusal.err.contains("--force"));
    node.gpulock("kill --all").finish().ok();
    assert!(was_cancelled(waiter));
    node.gpulock("release --all --force").finish().fails(0, "not stopped");
}
