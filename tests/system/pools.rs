//! The pool's folder: what else is in it, what happens to it, and its mutex.

use crate::support::{BOB, Running, Sandbox, Start, lacks, wait_until};

#[test]
fn only_gpulocks_own_locks_are_removed_from_a_folder_with_other_files() {
    let node = Sandbox::new(1);
    let plant = r#"mkdir -p lock/pool; cd lock/pool; mkdir run.2027.1 run.2027.2 cuda-12.4.1 queue
        echo data >run.2027.1/record; echo '{"version": 3}' >run.2027.2/record; touch queue/todo.txt notes.asking"#;
    let list = || node.sh("cd lock/pool; find . | grep -v GPU- | sort").finish().ok().to_owned();
    node.sh(plant).finish().ok();
    let before = list();
    node.holder("").finish().ok();
    node.gpulock("release --all --force").finish();
    assert_eq!(list(), before);
}

#[test]
fn a_waiter_moves_to_a_pool_that_was_made_anew() {
    for replace in ["mv lock/pool lock/old", "rm -r lock/pool"] {
        let node = Sandbox::new(2);
        let (old_holder, _) = node.hold("--only 0");
        let waiter = node.wait_for("--gpus 2");
        waiter.signal(nix::sys::signal::Signal::SIGSTOP);
        node.sh(replace).finish().ok();
        let (new_holder, _) = node.hold("--only 1");
        old_holder.finish();
        waiter.signal(nix::sys::signal::Signal::SIGCONT);
        wait_until(|| node.status()["waiting"][0]["pid"] == waiter.pid() || node.locks("lock/old").len() > 1);
        assert_eq!(node.status()["waiting"][0]["pid"], waiter.pid());
        new_holder.finish();
        assert_eq!(waiter.line(), "0,1");
        assert_eq!(node.states(), "held held");
    }
}

#[test]
fn a_users_record_with_a_jobs_hold_id_selects_no_job_for_release() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    node.root_hook("prolog", 9, 1).finish().ok();
    let record = node.read(&format!("jobs/{}/record", node.locks("jobs")[0]));
    let id = serde_json::from_str::<serde_json::Value>(&record).unwrap()["id"].as_str().unwrap().to_owned();
    let unseen = r#"{"caller":{"process":{"pid":1,"started":0,"namespace":0}}}"#;
    node.write(
        "forged",
        &record.replace(r#""number":9"#, r#""number":7"#).replace(r#""allocation""#, unseen),
    );
    for selection in ["--job 7", &id] {
        let plant = "mkdir -p -m 1777 lock/pool; mkdir lock/pool/n1.x.0; cp forged lock/pool/n1.x.0/record";
        node.sh(plant).user(BOB).finish().ok();
        assert!(node.gpulock("status").finish().ok().contains("job 9"));
        node.gpulock(&format!("release --force {selection}")).finish().ok();
        assert_eq!((node.locks("jobs").len(), node.locks("lock/pool").len()), (1, 0), "{selection}");
    }
}

fn threads_and_descriptors(process: &Running) -> [usize; 2] {
    ["task", "fd"]
        .map(|folder| std::fs::read_dir(format!("/proc/{}/{folder}", process.pid())).unwrap().count())
}

#[test]
fn a_waiter_outwaits_a_stuck_mutex_without_piling_up_threads() {
    let node = Sandbox::new(1);
    let (holder, _) = node.hold("");
    let waiter = node.wait_for("");
    let hog = node.sh("exec 3<lock/pool; flock 3; echo; exec cat").start();
    hog.line();
    // Each of these takes as long to give up as one round of the waiter's.
    let after_a_round = || {
        node.try_run("").fails(125, "find it with lslocks");
        threads_and_descriptors(&waiter)[0]
    };
    assert_eq!([after_a_round(), after_a_round()], [1, 1]);
    let descriptors = threads_and_descriptors(&waiter)[1];
    assert!(descriptors <= 10, "{descriptors}");
    drop((holder, hog));
    assert_eq!(waiter.line(), "0");
}

#[test]
fn nobody_gives_up_on_a_mutex_that_keeps_changing_hands() {
    if lacks(&["strace"]) {
        return;
    }
    let node = Sandbox::new(1);
    // Each keeps the mutex for a second, so the last waits for longer than a stuck one is waited for.
    let slow = ["strace", "-o", "/dev/null", "--inject=mknodat:delay_exit=1s"];
    let runs: Vec<_> =
        (0..8).map(|_| crate::support::under(&slow, &node.holder("--no-wait --share 1/8")).start()).collect();
    for run in &runs {
        assert_eq!(run.line(), "0");
    }
}

#[test]
#[ignore = "starts thousands of processes"]
fn none_of_a_crowd_fails() {
    let fitting = "seq 1000 | xargs -P 0 -I {} $G run --no-wait --share 1/1000 sleep 20";
    let waiting =
        "seq 5000 | xargs -P 0 -I {} $G run true 2>&1 | grep -v 'waiting for'; test ${PIPESTATUS[1]} = 0";
    for crowd in [fitting, waiting] {
        let node = Sandbox::new(1);
        // So that all of the second crowd wait at once.
        let gate = (crowd == waiting).then(|| node.hold("").0);
        let mut running = node.program("bash").args(["-c", crowd]).start();
        if gate.is_some() {
            wait_until(|| node.sh("find lock/pool/queue -type p | wc -l").finish().ok() == "5000");
        }
        drop(gate);
        assert_eq!(running.wait(), 0, "{:?}", running.finish());
    }
}
