use super::{Machine, each, nvml::Double};
use crate::support::program_under_test;
use serde_json::{Value, json};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

fn probe(double: &Double) -> Value {
    Machine::new().node(Some(&double.library()))
}

#[test]
fn describes_a_card() {
    let (machine, double) = (Machine::new(), Double::new("nvswitch"));
    machine.write("sys/bus/pci/devices/0000:1c:00.0/numa_node", "1");
    machine.write("sys/bus/pci/devices/0000:10:00.0/numa_node", "-1");
    let mut node = machine.node(Some(&double.library()));
    let energy = node["devices"][4].as_object_mut().unwrap().remove("energy_mj").unwrap();
    let expected = json!({
        "index": 4, "uuid": Double::uuid(4), "vendor": "nvidia", "model": "NVIDIA A100-SXM4-80GB",
        "memory_mib": 81920, "memory_used_mib": 0, "pci": "0000:1c:00.0", "file": "nvidia6", "numa": 1, "persistence_mode": true,
    });
    assert_eq!(node["devices"][4], expected);
    assert_eq!(node["devices"][0]["numa"], Value::Null);
    assert_eq!(node["driver"], "570.86.15");
    assert!(probe(&double)["devices"][4]["energy_mj"].as_u64().unwrap() > energy.as_u64().unwrap());
}

#[test]
fn scores_each_kind_of_wiring() {
    let first_row = |node| probe(&Double::new(node))["links"][0].clone();
    assert_eq!(first_row("nvswitch"), json!([0, 3080, 3074, 3074, 3073, 3073, 3073, 3073]));
    assert_eq!(first_row("cube-mesh"), json!([0, 264, 258, 514, 513, 1, 1, 1]));
    assert_eq!(first_row("bridged"), json!([0, 8, 1026, 2, 1, 1, 1, 1]));
    assert_eq!(first_row("mixed"), Value::Null);
}

#[test]
fn links_to_hidden_cards_do_not_join_the_others() {
    let node = probe(Double::new("bridged").set("2 forbidden 1\n3 forbidden 1"));
    assert_eq!(each(&node, "index"), json!([0, 1, 4, 5, 6, 7]));
    assert_eq!(node["links"][0][1], 8);
}

#[test]
fn cards_that_are_all_forbidden_are_not_a_node_without_gpus() {
    let complaint = Machine::new().complaint(Some(&Double::new("mixed").set("all forbidden 1").library()));
    assert!(complaint.contains("/dev/nvidia*"), "{complaint}");
}

#[test]
fn mig_instances_replace_their_card() {
    let double = Double::new("mig");
    let node = probe(double.set(&format!("0.3 pids {}", std::process::id())));
    let parent = Double::uuid(0);
    assert_eq!(each(&node, "index"), json!([0, 0, 0, 0, 1]));
    assert_eq!(each(&node, "mig_parent"), json!([parent, parent, parent, parent, null]));
    assert_eq!(each(&node, "mig_slot"), json!(["1/0", "2/0", "4/0", "5/0", null]));
    assert_eq!(each(&node, "memory_mib"), json!([19968, 9856, 4864, 4864, 40960]));
    assert_eq!(node["devices"][2]["processes"][0]["pid"], std::process::id());
    assert_eq!(node["devices"][3]["processes"], Value::Null);

    let node = probe(double.set("1 mig 1\n0 ecc_errors 1"));
    assert!(node["devices"][3]["fault"].as_str().unwrap().contains("memory errors"));
    assert!(node["devices"][4]["fault"].as_str().unwrap().contains("no instance"));
}

#[test]
fn reports_each_fault_and_no_mere_warning() {
    let cases = [
        ("lost 1", "fallen off", true),
        ("lost 2", "fallen off", true),
        ("recovery 1", "reset", true),
        ("recovery 2", "reboot", true),
        ("remap_failed 1", "remapped", false),
        ("ecc_errors 2", "memory errors (2)", false),
        ("prohibited 1", "Prohibited", false),
    ];
    let double = Double::new("nvswitch");
    for (card, (line, ..)) in cases.iter().enumerate() {
        double.set(&format!("{card} {line}"));
    }
    let node = probe(double.set("7 remap_pending 1"));
    for (card, (line, fault, offline)) in cases.into_iter().enumerate() {
        let device = &node["devices"][card];
        assert!(device["fault"].as_str().unwrap().contains(fault), "{line}: {device}");
        assert_eq!(device["offline"] == true, offline, "{line}");
    }
    assert_eq!(node["devices"][7]["fault"], Value::Null);
}

#[test]
fn a_lost_card_keeps_its_slot_and_the_name_that_the_kernel_has_for_it() {
    let (machine, double) = (Machine::new(), Double::new("one-lost"));
    let uuids = || each(&machine.node(Some(&double.library())), "uuid");
    let with = |second: &str| json!([Double::uuid(0), second, Double::uuid(2), Double::uuid(3)]);
    assert_eq!(uuids(), with("lost-1"));
    let list = |bus: &str, uuid: &str| {
        let information = format!("Model: \t\t NVIDIA L40S\nGPU UUID: \t {uuid}");
        machine.write(&format!("proc/driver/nvidia/gpus/0000:{bus}:00.0/information"), &information);
    };
    for bus in ["10", "13", "16", "19"] {
        list(bus, "GPU-????????-????");
    }
    assert_eq!(uuids(), with("0000:13:00.0"));
    list("13", &Double::uuid(1));
    assert_eq!(uuids(), with(&Double::uuid(1)));
}

#[test]
fn names_the_living_processes() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvidia-cuda-mps-server");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let mut server = Command::new(program);
    server.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let (pid, own) = (server.id(), std::process::id());
    let node = probe(Double::new("mixed").set(&format!("0 pids {pid} 0 4194305\n1 mps_pids {own} {own}")));
    server.wait().unwrap();

    let [found] = &node["devices"][0]["processes"].as_array().unwrap()[..] else { panic!("{node}") };
    assert_eq!([&found["pid"], &found["name"]], [&json!(pid), &json!("nvidia-cuda-mps-server")]);
    assert_eq!(found["uid"], nix::unistd::getuid().as_raw());
    assert!(found["started"].as_u64().unwrap() > 0);
    assert_eq!(node["devices"][1]["processes"].as_array().unwrap().len(), 1);
}

#[test]
fn an_older_driver_loses_only_what_it_lacks() {
    let busy = format!("0 pids {}", std::process::id());
    let node = probe(Double::with_driver("bridged", 470).set(&busy));
    assert_eq!(node["devices"][0]["processes"][0]["pid"], std::process::id());
    assert_eq!(node["links"][0][2], 1026);
    let oldest = probe(Double::with_driver("bridged", 390).set(&busy));
    assert_eq!(oldest["devices"][0]["processes"][0]["pid"], std::process::id());
    assert_eq!(oldest["links"], Value::Null);
    for node in [node, oldest] {
        assert_eq!(each(&node, "memory_mib"), json!(vec![46068; 8]));
        assert_eq!(each(&node, "fault"), json!(vec![(); 8]));
    }
}

#[test]
fn what_the_library_prints_reaches_neither_answer_nor_complaint() {
    let double = Double::new("mixed");
    assert_eq!(each(&probe(double.set("node chatter 1")), "index"), json!([0, 1, 2, 3]));
    let complaint = Machine::new().complaint(Some(&double.set("node init_error 18").library()));
    assert!(complaint.starts_with("gpulock-probe: cannot use NVML") && complaint.contains("mismatch"));
}

#[test]
fn a_named_library_must_load() {
    let complaint = Machine::new().complaint(Some("/nowhere/nvml.so".as_ref()));
    assert!(complaint.contains("/nowhere/nvml.so") && complaint.contains("nvml_library"), "{complaint}");
}

#[test]
fn refuses_uuids_that_are_odd_or_not_unique() {
    for (line, reason) in [("1 uuid GPU-$(id)", "not plain"), ("all uuid GPU-1", "two devices")] {
        let complaint = Machine::new().complaint(Some(&Double::new("mixed").set(line).library()));
        assert!(complaint.contains(reason), "{complaint}");
    }
}

#[test]
fn a_hung_probe_ends_itself() {
    let double = Double::new("mixed");
    let mut probe = Command::new(program_under_test("gpulock-probe"));
    probe.args(["--timeout", "1", "--library"]).arg(double.set("node hang 1").library());
    assert_eq!(probe.status().unwrap().signal(), Some(nix::libc::SIGALRM));
}

#[test]
fn a_card_whose_fabric_is_not_up_is_unhealthy() {
    let states = "0 fabric_state 0\n1 fabric_state 1\n2 fabric_state 2\n3 fabric_state 3\n\
                  4 fabric_state 3\n4 fabric_status 10\n5 fabric_state 3\n5 fabric_status 3";
    let without_deprecated_call = "all nvmlDeviceGetGpuFabricInfo 13";
    for (release, change) in [(535, ""), (570, ""), (570, without_deprecated_call)] {
        let faults = each(&probe(Double::with_driver("nvswitch", release).set(states).set(change)), "fault");
        let is_down =
            |card: &usize| faults[card].as_str().is_some_and(|fault| fault.contains("fabricmanager"));
        assert_eq!((0..8).filter(is_down).collect::<Vec<_>>(), [1, 2, 4], "{release} {change}");
    }
}

#[test]
fn a_question_that_fails_is_a_fault_and_one_that_a_card_lacks_is_not() {
    let questions = ["ComputeRunningProcesses_v3", "TotalEccErrors", "ComputeMode", "MigMode"];
    let (unknown, timeout, not_supported, no_permission) = (999, 10, 3, 4);
    for question in questions {
        let double = Double::new("mixed");
        for (card, code) in [unknown, timeout, not_supported, no_permission].into_iter().enumerate() {
            double.set(&format!("{card} nvmlDeviceGet{question} {code}"));
        }
        let faults = each(&probe(&double), "fault");
        assert_eq!(
            [0, 1, 2, 3].map(|card| faults[card].is_string()),
            [true, true, false, false],
            "{question}"
        );
    }
}

#[test]
fn unlisted_memory_is_what_no_process_in_sight_accounts_for() {
    let (own, parent, nobody) = (std::process::id(), std::os::unix::process::parent_id(), 4194305);
    let usage = format!(
        "all reserved_mib 600\nall used_mib 9000\n0 used_mib 0\n\
         1 pids {own}:8000 {nobody}:1000\n\
         2 pids {own}:3000\n2 graphics_pids {own}:3000 {parent}:500\n\
         3 mps_pids {own}:9000\n4 pids {own}:-1\n5 numa_node 2\n6 nvmlDeviceGetGraphicsRunningProcesses_v3 999"
    );
    let node = probe(Double::new("nvswitch").set(&usage));
    assert_eq!(each(&node, "unlisted_memory_mib"), json!([null, 1000, 5500, null, 9000, null, 9000, 9000]));
    assert_eq!(node["devices"][2]["processes"].as_array().unwrap().len(), 1);
    // Before 510 the reserve cannot be told from the rest.
    let node = probe(Double::with_driver("nvswitch", 470).set(&usage));
    assert_eq!(node["devices"][1]["unlisted_memory_mib"], 1600);
    let node = probe(Double::new("mig").set("0.1 used_mib 9000"));
    assert_eq!(each(&node, "unlisted_memory_mib"), json!([null, 9000, null, null, null]));
}
