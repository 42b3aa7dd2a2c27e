//! gpulock is killed, or a call fails, at each system call that changes a file (strace's fault injection).

use crate::support::{Finished, Sandbox, Start, lacks, under};
use std::collections::HashMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

const KILL: &str = "signal=KILL";
const FAULTS: [&str; 4] = [KILL, "error=ENOSPC", "error=EACCES", "error=EINTR"];
const CHANGING: &str =
    "mkdir mkdirat mknodat linkat unlinkat renameat renameat2 write fchmod chmod chown utimensat flock";

fn changes_a_file(call: &str, line: &str) -> bool {
    CHANGING.split(' ').any(|name| name == call)
        || (call == "openat" && ["O_WRONLY", "O_RDWR"].iter().any(|mode| line.contains(mode)))
}

/// One run of a command, with a fault at one call or with none.
struct Trial {
    injection: Option<(String, &'static str)>,
}

impl Trial {
    /// Runs `command`, which leaves its calls in the file `trace`.
    fn run(&self, node: &Sandbox, command: &Command) -> Finished {
        self.traced(node, command).finish()
    }

    /// For a job of two GPUs. A shortage makes it walk /proc, and a fault is aimed by counting calls,
    /// so it gets a /proc of its own.
    #[track_caller]
    fn run_slurms_prolog(&self, node: &Sandbox, job: u32) {
        let alone = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "\"$@\"; exit", "-"];
        let result = under(&alone, &self.traced(node, &node.root_hook("prolog", job, 2))).finish();
        assert_eq!(result.code, if self.is(KILL) { 128 + 9 } else { 0 }, "{result:#?}");
    }

    fn traced(&self, node: &Sandbox, command: &Command) -> Command {
        let trace = node.path("trace").display().to_string();
        let injection = self.injection.iter().map(|(place, fault)| format!("--inject={place}:{fault}"));
        let injection: Vec<_> = injection.collect();
        let mut strace = vec!["strace", "-y", "-o", &trace];
        strace.extend(injection.iter().map(String::as_str));
        under(&strace, command)
    }

    fn is(&self, fault: &str) -> bool {
        self.injection.as_ref().is_some_and(|(_, injected)| *injected == fault)
    }

    /// An interrupted call is simply made again. Anything else may fail, in the way that `failure` stands for.
    #[track_caller]
    fn check_exit(&self, result: &Finished, success: i32, failure: i32) {
        if self.is(KILL) {
            assert_eq!(result.code, -9, "{result:#?}");
        } else if self.injection.is_none() || self.is("error=EINTR") {
            assert_eq!(result.code, success, "{result:#?}");
        } else if result.code != success {
            result.fails(failure, "gpulock: cannot ");
        }
    }
}

/// Plays `scenario` without a fault, and then with each of `faults` at each call that `counts`.
fn at_each(counts: fn(&str, &str) -> bool, faults: &[&'static str], scenario: impl Fn(&Sandbox, &Trial)) {
    let node = Sandbox::new(3);
    scenario(&node, &Trial { injection: None });
    let (trace, folder) = (node.read("trace"), node.path("").display().to_string());
    let (mut seen, mut trials) = (HashMap::new(), 0);
    for (call, line) in trace.lines().filter_map(|line| line.split_once('(')) {
        let number = *seen.entry(call).and_modify(|number| *number += 1).or_insert(1);
        let is_ours =
            line.replace(&format!("AT_FDCWD<{}>", folder.trim_end_matches('/')), "").contains(&folder);
        for &fault in faults.iter().filter(|_| is_ours && counts(call, line) && !line.starts_with("2<")) {
            eprintln!("{fault} at {call}({line}");
            scenario(&Sandbox::new(3), &Trial { injection: Some((format!("{call}:when={number}"), fault)) });
            trials += 1;
        }
    }
    assert!(trials > 0, "{trace}");
    eprintln!("{trials} trials");
}

fn at_each_change(needs: &[&str], scenario: impl Fn(&Sandbox, &Trial)) {
    if !lacks(&["strace"]) && !lacks(needs) {
        at_each(changes_a_file, &FAULTS, scenario);
    }
}

/// The next request gets all that the bystander on GPU 0 leaves, and sweeps up the rest.
#[track_caller]
fn assert_recovers(node: &Sandbox) {
    let (_next, devices) = node.hold("--gpus 2");
    assert_eq!(devices, "1,2");
    node.try_run("").fails(75, "held by");
    assert_eq!(node.locks("lock/pool").len(), 3);
}

const PRINT: &str = "-- /usr/bin/printenv CUDA_VISIBLE_DEVICES";

#[test]
fn the_first_run_on_a_node() {
    at_each_change(&[], |node, trial| {
        trial.check_exit(&trial.run(node, &node.gpulock(&format!("run {PRINT}"))), 0, 125);
        let _bystander = node.hold("--only 0");
        assert_recovers(node);
        assert_eq!(node.path("lock/pool").metadata().unwrap().mode() & 0o7777, 0o1777);
    });
}

#[test]
fn a_run_that_reclaims_and_takes() {
    at_each_change(&[], |node, trial| {
        let _bystander = node.hold("--only 0");
        node.try_run("--gpus 2").ok();
        let result = trial.run(node, &node.gpulock(&format!("run --no-wait --gpus 2 {PRINT}")));
        trial.check_exit(&result, 0, 125);
        assert_eq!(result.out, if result.code == 0 { "1,2\n" } else { "" });
        assert_recovers(node);
    });
}

#[test]
fn a_run_that_joins_the_queue_and_leaves_it() {
    at_each_change(&[], |node, trial| {
        let (_bystander, holder) = (node.hold("--only 0"), node.hold("--gpus 2"));
        let result = trial.run(node, &node.gpulock(&format!("run --timeout 1ns --gpus 2 {PRINT}")));
        trial.check_exit(&result, 75, 125);
        drop(holder);
        assert_recovers(node);
        assert_eq!(std::fs::read_dir(node.path("lock/pool/queue")).into_iter().flatten().count(), 0);
    });
}

#[test]
fn a_run_that_lines_up_behind_another() {
    at_each_change(&[], |node, trial| {
        let (_bystander, holder) = (node.hold("--only 0"), node.hold("--gpus 2"));
        let earlier = node.wait_for("--gpus 2");
        let result = trial.run(node, &node.gpulock(&format!("run --timeout 1ns {PRINT}")));
        trial.check_exit(&result, 75, 125);
        drop(holder);
        assert_eq!(earlier.line(), "1,2");
        drop(earlier);
        assert_recovers(node);
        assert_eq!(std::fs::read_dir(node.path("lock/pool/queue")).unwrap().count(), 0);
    });
}

#[test]
fn a_shells_prolog() {
    at_each_change(&[], |node, trial| {
        let (_bystander, shell) = (node.hold("--only 0"), node.program("cat").start());
        let result = trial.run(node, &node.gpulock(&format!("prolog --pid {} --gpus 2", shell.pid())));
        trial.check_exit(&result, 0, 1);
        if result.code == 0 {
            assert!(result.out.contains("CUDA_VISIBLE_DEVICES=1,2\n"));
            node.try_run("").fails(75, "held by");
            shell.finish();
        }
        assert_recovers(node);
    });
}

#[test]
fn a_shells_epilog() {
    at_each_change(&[], |node, trial| {
        let (_bystander, shell) = (node.hold("--only 0"), node.program("cat").start());
        node.gpulock(&format!("prolog --pid {} --gpus 2", shell.pid())).finish().ok();
        let result = trial.run(node, &node.gpulock(&format!("epilog --pid {}", shell.pid())));
        trial.check_exit(&result, 0, 1);
        if result.code != 0 {
            assert!(["held held held", "held free free"].contains(&node.states().as_str()));
            shell.finish();
        }
        assert_recovers(node);
    });
}

fn reads_a_pool(call: &str, line: &str) -> bool {
    ["openat", "read", "statx", "getdents64"].contains(&call)
        && (line.contains("/pool") || line.contains("/jobs"))
}

#[test]
fn a_root_hook_that_cannot_read_a_users_lock_does_not_take_it_for_free() {
    if lacks(&["strace", "root"]) {
        return;
    }
    at_each(reads_a_pool, &["error=ENFILE", "error=EACCES"], |node, trial| {
        node.set("job_wait = 0");
        let _holder = node.hold("--gpus 2");
        trial.run_slurms_prolog(node, 7);
        let told = node.told_to_job(7);
        assert!(told.starts_with("print gpulock: cannot ") && told.lines().count() == 1, "{told}");
        assert_eq!(node.states().matches("held").count(), 2);
    });
}

#[test]
fn a_lock_that_cannot_be_read_is_not_taken_for_free() {
    if lacks(&["strace", "root"]) {
        return;
    }
    at_each(reads_a_pool, &["error=EMFILE"], |node, trial| {
        node.root_hook("prolog", 7, 2).finish().ok();
        // Only its lifeline shows that this hold lives.
        let mut orphan = node.gpulock("run -- sh -c 'exec 3<&0; cat <&3 &'").start();
        assert_eq!(orphan.wait(), 0);
        let result = trial.run(node, &node.gpulock(&format!("run --no-wait {PRINT}")));
        assert!([75, 125].contains(&result.code), "{result:#?}");
        assert_eq!(node.states(), "held held held");
    });
}

/// Job 9 gets both GPUs that the bystander leaves, whatever job 8 left, and the logs are whole.
#[track_caller]
fn assert_next_job_runs(node: &Sandbox) {
    node.forget_job(8);
    node.root_hook("prolog", 9, 2).finish().ok();
    assert_eq!(node.devices_of_job(9).as_deref(), Some("1,2"));
    assert_eq!([node.read("dcgm/1"), node.read("dcgm/2")], ["9\n"; 2]);
    node.root_hook("epilog", 9, 2).finish().ok();
    let logged = node.read("usage.jsonl");
    let jobs =
        logged.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["job"].clone());
    assert_eq!(jobs.collect::<Vec<_>>().pop().unwrap(), 9);
    assert_eq!(node.states(), "held free free");
    assert_eq!(node.locks("jobs"), [""; 0]);
}

fn with_job_map(node: &Sandbox) {
    node.set(&format!("job_wait = 0\ndcgm_folder = {:?}", node.path("dcgm")));
}

#[test]
fn slurms_prolog_as_it_reclaims_and_takes() {
    at_each_change(&["root"], |node, trial| {
        with_job_map(node);
        let _bystander = node.hold("--only 0");
        node.root_hook("prolog", 7, 2).finish().ok();
        node.forget_job(7);
        trial.run_slurms_prolog(node, 8);
        let told = node.devices_of_job(8);
        assert!(told.as_deref() == Some("1,2") || (told.is_none() && !trial.is("error=EINTR")), "{told:?}");
        node.root_hook("epilog", 8, 2).finish().ok();
        assert_next_job_runs(node);
    });
}

#[test]
fn slurms_task_prolog_without_the_other_hooks() {
    at_each_change(&[], |node, trial| {
        let _bystander = node.hold("--only 0");
        // Its hold lasts as long as its parent, strace.
        let mut hook = node.root_hook("prolog", 8, 2);
        let result = trial.run(node, hook.env("SLURM_SCRIPT_CONTEXT", "prolog_task"));
        assert_eq!(result.code == 0, result.out.contains("CUDA_VISIBLE_DEVICES=1,2\n"), "{result:#?}");
        assert_recovers(node);
        assert_eq!(std::fs::read_dir(node.path("lock/pool")).unwrap().count(), 3);
    });
}

#[test]
fn a_refusal_whose_epilog_never_ran_goes_at_the_next_shortage() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("simulate = 1\njob_wait = 0");
    let _holder = node.hold("");
    for job in [7, 8] {
        node.root_hook("prolog", job, 1).finish().ok();
        node.forget_job(job);
        assert_eq!(node.locks("jobs").len(), 1);
    }
}

#[test]
fn slurms_epilog() {
    at_each_change(&["root"], |node, trial| {
        with_job_map(node);
        let _bystander = node.hold("--only 0");
        node.root_hook("prolog", 8, 2).finish().ok();
        trial.check_exit(&trial.run(node, &node.root_hook("epilog", 8, 2)), 0, 0);
        assert_next_job_runs(node);
    });
}

/// Runs `prolog` and `epilog` as a stand-in for the shepherd of a Grid Engine job with two GPUs.
/// The hook that `faulty` names runs under the trial. Returns both exit codes.
fn grid_engine_job(node: &Sandbox, trial: &Trial, faulty: &str) -> Vec<i32> {
    let hooks = ["prolog", "epilog"].map(|step| {
        let hook = if step == faulty { trial.traced(node, &node.gpulock(step)) } else { node.gpulock(step) };
        let words = [hook.get_program()].into_iter().chain(hook.get_args());
        format!("{}; echo $?\n", shell_words::join(words.map(|word| word.to_str().unwrap())))
    });
    let mut shepherd = node.program(node.path("sge_shepherd"));
    let result = shepherd.current_dir(node.path("active_jobs/4.1")).args(["-c", &hooks.concat()]).finish();
    result.ok().lines().map(|code| code.parse().unwrap()).collect()
}

fn under_grid_engine(faulty: &str) {
    at_each_change(&["root"], |node, trial| {
        for folder in ["dev", "jobs", "active_jobs/4.1"] {
            std::fs::create_dir_all(node.path(folder)).unwrap();
        }
        std::os::unix::fs::symlink("/bin/sh", node.path("sge_shepherd")).unwrap();
        node.write("active_jobs/4.1/config", "add_grp_id=20999\n");
        node.write("active_jobs/4.1/pe_hostfile", "n1 1 all.q@n1\n");
        node.write("active_jobs/4.1/environment", "");
        let answer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/grid-engine/gpu2-h_rt.xml");
        node.set(&format!("qstat = \"sh -c 'cat \\\"$0\\\"' '{answer}'\""));
        let files = ["dev/nvidia0", "dev/nvidia1", "dev/nvidia2"];
        for file in files {
            node.write(file, "");
            std::fs::set_permissions(node.path(file), PermissionsExt::from_mode(0o600)).unwrap();
        }
        // As 0.1.0 left it under a job that it confined.
        let originals = files.map(|file| format!(r#"{:?}: {{"group": 0, "mode": 438}}"#, node.path(file)));
        node.write("jobs/.confined.json", &format!("{{{}}}", originals.join(",")));
        let codes = grid_engine_job(node, trial, faulty);
        // Any other code would put the queue in error, or run a finished job again.
        assert!(trial.is(KILL) || matches!(codes[..], [0 | 99, 0]), "{codes:?}");
        assert_eq!(grid_engine_job(node, trial, "neither"), [0, 0]);
        for file in files.map(|file| node.path(file).metadata().unwrap()) {
            assert_eq!((file.gid(), file.mode() & 0o777), (0, 0o666));
        }
        assert_eq!(node.states(), "free free free");
    });
}

#[test]
fn grid_engines_prolog_as_it_restores_device_files() {
    under_grid_engine("prolog");
}

#[test]
fn grid_engines_epilog() {
    under_grid_engine("epilog");
}

/// The hook's group can be stopped and continued while the query's process is on its way out of that group.
#[test]
fn a_query_that_is_stopped_before_its_exec_is_continued() {
    if lacks(&["strace", "root"]) {
        return;
    }
    let node = Sandbox::new(2);
    let stop = ["strace", "-f", "-o", "trace", "--inject=setpgid:signal=STOP"];
    under(&stop, &node.root_hook("prolog", 7, 2)).finish().ok();
    assert!(node.read("trace").contains("stopped by SIGSTOP"));
    assert_eq!(node.states(), "held held");
}

#[test]
fn a_query_that_never_reaches_its_exec_meets_the_deadline() {
    if lacks(&["strace"]) {
        return;
    }
    let node = Sandbox::with("scontrol = 'true'\nquery_timeout = '300ms'");
    // Its four attempts to continue the child come to nothing, as if the exec hung on a dead mount.
    let stall =
        ["strace", "-f", "-o", "trace", "--inject=setpgid:signal=STOP", "--inject=kill:retval=0:when=1..4"];
    let booked = under(&stall, &node.gpulock("booked --scheduler slurm --job 7")).finish();
    booked.fails(1, "gave no answer within 300ms");
    assert!(node.read("trace").contains("killed by SIGKILL"));
}
