//! What the probe finds out about the processes on a GPU.

use super::{Machine, each, nvml::Double};
use crate::support::{BOB, Running, Sandbox, Start, lacks};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::process::Command;

/// A shell under the name `name`, which has started by the time that this returns.
pub fn start_as(node: &Sandbox, name: &str, change: impl FnOnce(&mut Command) -> &mut Command) -> Running {
    let _ = std::os::unix::fs::symlink("/bin/sh", node.path(name));
    let process = change(node.program(node.path(name)).args(["-c", "echo; read line"])).start();
    process.line();
    process
}

fn of_processes(node: &Value, field: &str) -> Value {
    node["devices"][0]["processes"].as_array().unwrap().iter().map(|process| process[field].clone()).collect()
}

fn listing(processes: &[Running]) -> String {
    processes.iter().fold("0 pids".into(), |line, process| format!("{line} {}", process.pid()))
}

#[test]
fn every_driver_gives_the_right_pids_whatever_the_size_of_its_entries() {
    let mut processes: Vec<_> = (0..70).map(|_| Command::new("cat").start()).collect();
    processes.sort_by_key(Running::pid);
    let pids: Value = processes.iter().map(Running::pid).collect();
    for driver in ["530.41.03", "535.43.02", "535.54.03", "535.86.10", "535.98", "535.104.05"] {
        let double = Double::with_driver("mixed", 535);
        double.set(&format!("node driver {driver}\n{}", listing(&processes)));
        assert_eq!(of_processes(&Machine::new().node(Some(&double.library())), "pid"), pids, "{driver}");
    }
}

#[test]
fn a_processs_hold_is_its_variable_or_empty_or_unknown() {
    if lacks(&["root"]) {
        return;
    }
    let (node, double) = (Sandbox::with(""), Double::new("mixed"));
    let processes = [
        start_as(&node, "marked", |it| it.user(BOB).env("GPULOCK_HOLDER", "no").env("GPULOCK_HOLD", "c7c5")),
        start_as(&node, "unmarked", |it| it.user(BOB)),
        start_as(&node, "roots", |it| it.env("GPULOCK_HOLD", "c7c5")),
    ];
    let library = double.set(&listing(&processes)).library();
    let probed = node.program(node.path("gpulock-probe")).arg("--library").arg(library).user(BOB).finish();
    let probed = serde_json::from_str(probed.ok()).unwrap();
    assert_eq!(of_processes(&probed, "hold_variable"), json!(["c7c5", "", null]));
}

#[test]
fn a_process_that_cannot_be_read_holds_up_neither_the_answer_nor_the_other_processes() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let double = Double::new("mixed");
    let node = Sandbox::on(&double);
    let processes = [(); 2].map(|()| start_as(&node, "a-program-with-a-long-name", |it| it));
    let library = double.set(&listing(&processes)).library();
    // A FIFO without a writer blocks its reader, as a process on a dead mount does.
    let script = format!(
        "mkfifo stuck; for file in cmdline environ; do mount --bind stuck /proc/{}/$file; done
        $G run --no-wait --only 1 true; ./gpulock-probe --timeout 60 --library {} | cat",
        processes[0].pid(),
        library.display()
    );
    let probed = node.program("unshare").args(["--mount", "sh", "-ec", &script]).finish();
    let probed = serde_json::from_str(probed.ok()).unwrap();
    assert_eq!(of_processes(&probed, "name"), json!(["a-program-with-", "a-program-with-a-long-name"]));
    assert_eq!(of_processes(&probed, "hold_variable"), json!([null, ""]));
}

#[test]
fn no_reader_joins_one_that_cannot_be_killed() {
    let (node, double) = (Sandbox::with(""), Double::new("mixed"));
    let process = [start_as(&node, "program", |it| it)];
    let library = double.set(&listing(&process)).library();
    let holds = || {
        let mut probe = node.program(node.path("gpulock-probe"));
        probe.args(["--cache", "lock", "--view", "1", "--library"]).arg(&library);
        of_processes(&serde_json::from_str(probe.finish().ok()).unwrap(), "hold_variable")
    };
    assert_eq!(holds(), json!([""]));
    let mut files = fs::read_dir(node.path("lock")).unwrap().map(|entry| entry.unwrap().path());
    let held_by_the_stuck_reader =
        File::open(files.find(|file| file.extension().unwrap() == "reader").unwrap());
    held_by_the_stuck_reader.as_ref().unwrap().lock().unwrap();
    assert_eq!(holds(), json!([null]));
}

#[test]
fn a_card_in_exclusive_mode_is_exclusive_unless_mps_serves_it() {
    let (node, double) = (Sandbox::with(""), Double::new("nvswitch"));
    // The daemon is seen by other tests' probes too, so it serves a card that only this test has.
    let served = format!("GPU-served-{}", std::process::id());
    let _daemon = start_as(&node, "nvidia-cuda-mps-control", |it| it.env("CUDA_VISIBLE_DEVICES", &served));
    let server = start_as(&node, "nvidia-cuda-mps-server", |it| it);
    double.set(&format!("all exclusive 1\n0 exclusive 0\n1 uuid {served}\n2 pids {}", server.pid()));
    let probed = Machine::new().node(Some(&double.set("3 mps_pids 4194305\nnode cards 5").library()));
    assert_eq!(each(&probed, "is_exclusive"), json!([null, null, null, null, true]));
}

#[test]
fn another_users_mps_daemon_opens_no_card() {
    if lacks(&["root"]) {
        return;
    }
    let (node, double) = (Sandbox::with(""), Double::new("mixed"));
    let _daemon =
        start_as(&node, "nvidia-cuda-mps-control", |it| it.user(BOB).env("CUDA_VISIBLE_DEVICES", "GPU-bobs"));
    let probed = Machine::new().node(Some(&double.set("0 exclusive 1\n0 uuid GPU-bobs").library()));
    assert_eq!(probed["devices"][0]["is_exclusive"], true);
}
