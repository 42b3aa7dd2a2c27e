//! What `status` says of the work on each GPU, with the real probe on the NVML double.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, lacks, nvml::Double, wait_until};
use serde_json::{Value, json};
use std::process::Command;

fn node(description: &str) -> (Double, Sandbox) {
    let double = Double::new(description);
    let node = Sandbox::on(&double);
    (double, node)
}

fn started(command: &mut Command) -> Running {
    let process = command.start();
    process.line();
    process
}

/// The status that `viewer` gets once the driver's answers have changed by `lines`.
fn status_after(double: &Double, node: &Sandbox, viewer: Option<u32>, lines: &str) -> Value {
    let (inits, mut status) = (double.set(lines).inits().len(), Value::Null);
    wait_until(|| {
        let mut command = node.gpulock("status --json");
        viewer.map(|uid| command.user(uid));
        status = serde_json::from_str(command.finish().ok()).unwrap();
        double.inits().len() > inits
    });
    status
}

/// The processes, utilisation and memory of a device's holds, by their names.
fn uses(status: &Value, device: usize) -> Value {
    let holds = status["devices"][device]["holds"].as_array().unwrap().iter();
    let figures = |hold: &Value| json!([hold["processes"], hold["utilisation"], hold["memory_used_mib"]]);
    Value::Object(holds.map(|hold| (hold["name"].as_str().unwrap().to_owned(), figures(hold))).collect())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(squeezed.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn training_an_idle_notebook_and_a_hold_without_a_process_are_told_apart() {
    let (double, node) = node("nvswitch");
    double.set("all memory_mib 81920");
    let hold = |options| node.hold(options).0;
    let [train, notebook, _empty] =
        ["--only 0 --name train", "--only 1 --name notebook", "--only 2 --name empty"].map(hold);
    let [a, b] = ["--only 3 --share 1/4 --name a", "--only 3 --share 1/4 --name b"].map(hold);
    let (train, notebook, a, b) = (train.pid(), notebook.pid(), a.pid(), b.pid());
    let work = format!(
        "0 pids {train}:61440\n0 used_mib 61444\n0 utilisation 97\n1 pids {notebook}:2048\n1 used_mib 2048
        3 pids {a}:1024 {b}:3072\n3 used_mib 4096\n3 utilisation 40\n3 pid_utilisation {b}:35"
    );
    let status = status_after(&double, &node, None, &work);
    assert_eq!(
        json!([0, 1, 2, 3].map(|device| uses(&status, device))),
        json!([
            {"train": [1, 0.97, 61440]}, {"notebook": [1, 0.0, 2048]}, {"empty": [0, 0.0, 0]},
            {"a": [1, 0.0, 1024], "b": [1, 0.35, 3072]},
        ])
    );
    let (shared, total) = (&status["devices"][3], &status["users"][0]);
    assert_eq!(json!([shared["utilisation"], shared["memory_used_mib"]]), json!([0.4, 4096]));
    assert_eq!(
        json!([total["gpus"], total["idle_gpus"], total["memory_used_mib"]]),
        json!([3.5, 2.25, 67584])
    );
    assert_has(
        node.gpulock("status").finish().ok(),
        &[
            "0000:10:00.0 held 97% 60/80G",
            "97% 60G train",
            "0% 2.0G notebook",
            "no process empty",
            " 3.5 2.25 66G 0",
        ],
    );
    let metrics = node.gpulock("status --prometheus").finish().out;
    let value = |metric: &str, label: &str| {
        let line =
            metrics.lines().find(|it| it.starts_with(&format!("gpulock_{metric}{{")) && it.contains(label));
        line.expect(metric).rsplit(' ').next().unwrap()
    };
    assert_eq!(value("hold_utilisation_ratio", "\"b\""), "0.35");
    assert_eq!(value("hold_utilisation_ratio", "\"empty\""), "0");
    assert_eq!(value("hold_memory_used_bytes", "\"a\""), "1073741824");
    assert_eq!(value("device_utilisation_ratio", "gpu=\"0\""), "0.97");
    assert_eq!(value("user_idle_gpus", "user"), "2.25");
}

#[test]
fn what_cannot_be_seen_is_never_called_idle() {
    let (double, node) = node("nvswitch");
    let hold = |options| node.hold(options).0;
    let _unseen = ["--only 0 --name whole", "--only 1 --share 1/2 --name half"].map(hold);
    let clients = ["--only 2 --share 1/2 --name a", "--only 2 --share 1/2 --name b"].map(hold);
    // A container is given the host's pids, and under MPS all work is the server's.
    let work = format!(
        "all utilisation 80\nall used_mib 2048\nall pids 4194305:2048\n2 mps_pids {} {}\n2 pid_utilisation 4194305:80",
        clients[0].pid(),
        clients[1].pid()
    );
    let status = status_after(&double, &node, None, &work);
    assert_eq!(
        json!([0, 1, 2].map(|device| uses(&status, device))),
        json!([
            {"whole": [null, 0.8, 2048]}, {"half": [null, null, null]},
            {"a": [1, null, 1024], "b": [1, null, 1024]},
        ])
    );
    let simulated = Sandbox::new(1);
    let _holder = simulated.hold("");
    assert_eq!(uses(&simulated.status(), 0), json!({"sh": [null, null, null]}));
}

#[test]
fn a_mig_instance_has_memory_and_processes_but_no_utilisation() {
    let (double, node) = node("mig");
    let holders = ["--model 3g.20gb", "--model 2g.10gb"].map(|options| node.hold(options).0);
    let work = format!("all utilisation 70\n0.0 pids {}:5000\n0.0 used_mib 5000", holders[0].pid());
    let status = status_after(&double, &node, None, &work);
    assert_eq!(
        json!([uses(&status, 0), uses(&status, 1)]),
        json!([{"sh": [1, null, 5000]}, {"sh": [0, 0.0, 0]}])
    );
}

#[test]
fn the_work_of_a_hold_inside_another_counts_for_both_and_once_for_its_user() {
    let (double, node) = node("nvswitch");
    let inner = "$G run --name inner --share 1/2 -- sh -c 'echo; exec cat'";
    let holder = started(&mut node.sh(&format!("exec $G run --name outer --only 0 -- {inner}")));
    let status = status_after(&double, &node, None, &format!("0 pids {}\n0 utilisation 50", holder.pid()));
    assert_eq!(uses(&status, 0), json!({"outer": [1, 0.5, 1024], "inner": [1, 0.5, 1024]}));
    assert_eq!(
        json!([status["users"][0]["gpus"], status["users"][0]["memory_used_mib"]]),
        json!([1.0, 1024])
    );
}

#[test]
fn a_process_on_a_gpu_that_is_not_its_own_is_shown_to_all_with_the_gpu_that_it_should_be_on() {
    if lacks(&["root"]) {
        return;
    }
    let (double, node) = node("nvswitch");
    let hold = |user, options| started(node.holder(options).user(user));
    let [_bobs, on_bobs, on_her_other, _her_other] =
        [hold(BOB, "--only 0"), hold(ALICE, "--only 1"), hold(ALICE, "--only 2"), hold(ALICE, "--only 3")];
    let unheld = started(node.sh("echo; exec cat").user(ALICE));
    let (on_bobs, on_her_other, unheld) = (on_bobs.pid(), on_her_other.pid(), unheld.pid());
    for viewer in [ALICE, BOB, 0] {
        let work = format!("0 pids {on_bobs} {unheld}\n3 pids {on_her_other}");
        let status = status_after(&double, &node, Some(viewer), &work);
        let strays = |device: usize| -> Value {
            let strays = status["devices"][device]["strays"].as_array().unwrap().iter();
            strays.map(|it| json!([it["pid"], it["uid"], it["should_be_on"]])).collect()
        };
        assert_eq!(strays(0), json!([[on_bobs, ALICE, [1]], [unheld, ALICE, []]]), "{viewer}");
        assert_eq!(strays(3), json!([[on_her_other, ALICE, [2]]]), "{viewer}");
        assert_eq!(
            json!([status["devices"][0]["state"], uses(&status, 0)]),
            json!(["held", {"sh": [0, 0.0, 0]}])
        );
    }
    assert_has(
        node.gpulock("status").user(BOB).finish().ok(),
        &[&format!("(pid {on_bobs}) should be on GPU 1\n"), &format!("(pid {unheld}) has no hold\n")],
    );
    assert_has(node.gpulock("status --prometheus").finish().ok(), &["should_be_on=\"1\"} 1\n"]);
}

#[test]
fn eight_busy_gpus_have_one_note_and_each_names_its_process_and_address() {
    let (double, node) = node("nvswitch");
    let processes = [(); 8].map(|()| Command::new("cat").start());
    for (card, process) in processes.iter().enumerate() {
        double.set(&format!("{card} pids {}", process.pid()));
    }
    let table = node.gpulock("status").finish().out;
    assert_eq!(table.matches("outside gpulock").count(), 1, "{table}");
    assert_has(&table, &["\nGPUs 0-7: used outside gpulock\n", "0000:25:00.0 busy"]);
    processes.iter().for_each(|process| assert_has(&table, &[&format!("cat (pid {})", process.pid())]));
    assert_eq!(node.status()["devices"][7]["pci"], "0000:25:00.0");
}

#[test]
fn only_status_asks_the_driver_for_utilisation() {
    let (double, node) = node("nvswitch");
    double.set("all utilisation 12");
    node.try_run("").ok();
    node.sh("$G prolog --gpus 1; true").finish().ok();
    if !lacks(&["root"]) {
        node.root_hook("prolog", 1, 1).finish().ok();
        node.root_hook("epilog", 1, 1).finish().ok();
    }
    assert_eq!(double.utilisation_queries(), 0);
    // The sample that the last request left will not do for it.
    node.try_run("").ok();
    assert_eq!(node.status()["devices"][0]["utilisation"], 0.12);
    assert_eq!(double.utilisation_queries(), 8);
}
