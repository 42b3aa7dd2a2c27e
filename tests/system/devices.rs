//! Which GPU is handed out, through the real probe and the NVML double.

use crate::support::nvml::Double;
use crate::support::{BOB, Sandbox, Start, lacks, wait_until};
use std::collections::BTreeSet;

fn node(model: &str, changes: &str) -> (Double, Sandbox) {
    let double = Double::new(model);
    let sandbox = Sandbox::on(double.set(changes));
    (double, sandbox)
}

fn uuids(cards: &[u32]) -> String {
    cards.iter().map(|&card| Double::uuid(card)).collect::<Vec<_>>().join(",")
}

#[test]
fn pairs_follow_the_bridges_and_single_requests_break_only_one() {
    let (_double, node) = node("bridged", "");
    let bridges = ["0,2", "1,3", "4,5", "6,7"];
    let (holders, pairs): (Vec<_>, BTreeSet<_>) = (0..4).map(|_| node.hold("--gpus 2")).unzip();
    assert_eq!(Vec::from_iter(pairs), bridges);
    drop(holders);
    let (_holders, singles): (Vec<_>, BTreeSet<_>) = (0..2).map(|_| node.hold("")).unzip();
    assert!(bridges.contains(&Vec::from_iter(singles).join(",").as_str()));
}

#[test]
fn four_gpus_of_a_cube_mesh_are_one_fully_linked_face() {
    let (_double, node) = node("cube-mesh", "");
    assert!(["0,1,2,3", "4,5,6,7"].contains(&node.try_run("--gpus 4").ok()));
}

#[test]
fn an_idle_nvswitch_node_uses_all_its_gpus() {
    let (_double, node) = node("nvswitch", "");
    let mut used = BTreeSet::new();
    assert!((0..500).any(|_| used.insert(node.try_run("").ok().to_owned()) && used.len() == 8), "{used:?}");
}

#[test]
fn a_command_that_is_bound_to_some_cpus_gets_a_gpu_near_them() {
    if lacks(&["root", "unshare", "taskset"]) {
        return;
    }
    let node = Sandbox::with("");
    let devices =
        (0..4).map(|index| format!(r#"{{"index": {index}, "uuid": "GPU-{index}", "numa": {}}}"#, index / 2));
    node.write("node.json", &format!(r#"{{"devices": [{}]}}"#, devices.collect::<Vec<_>>().join(",")));
    let script =
        "mkdir -p numa/node0 numa/node1; echo 0-1 >numa/has_cpu; mount --bind numa /sys/devices/system/node
        for near in 0 1; do
            echo 1-7 | tee numa/node0/cpulist >numa/node1/cpulist; echo 0 >numa/node$near/cpulist
            for try in $(seq 10); do
                taskset -c 0 $G --simulate node.json run --gpus 2 printenv CUDA_VISIBLE_DEVICES
            done
        done | uniq";
    assert_eq!(node.program("unshare").args(["--mount", "sh", "-ec", script]).finish().ok(), "0,1\n2,3");
}

#[test]
fn requests_choose_by_model_memory_and_list() {
    let (_double, node) = node("mixed", "");
    for (options, devices) in [
        ("--gpus 2", "0,2"),
        ("--model t4", "1"),
        ("--gpus all --model A100", "0,2"),
        ("--gpus all --min-memory 24G", "0,2,3"),
        ("--gpus all --only 0,2-3", "0,2,3"),
        ("--only 3 --ids uuid", &Double::uuid(3)),
    ] {
        assert_eq!(node.try_run(options).ok(), devices, "{options}");
    }
    node.try_run("--gpus 2 --min-memory 20G --only 1,3")
        .fails(125, "--only leaves 2, and --min-memory leaves 1");
    node.try_run("--only 9").fails(125, "no GPU `9`");
    node.set("exclude = [0, '2-3', 'GPU-of-another-node']");
    assert_eq!(node.try_run("--gpus all").ok(), "1");
    assert_eq!(node.states(), "excluded free excluded excluded");
}

#[test]
fn an_inherited_list_limits_the_choice_in_every_form() {
    let (_double, node) = node("mixed", "");
    let with = |list: &str| node.holder("--gpus all").env("CUDA_VISIBLE_DEVICES", list).finish();
    for list in ["3,1", " 1, 3 ", "1,3,-1,0", "1,3,7,0", &uuids(&[1, 3]), "GPU-01,GPU-03"] {
        assert_eq!(with(list).ok(), "1,3", "{list}");
    }
    for list in ["", "NoDevFiles", "-1", "GPU-0"] {
        with(list).fails(125, "CUDA_VISIBLE_DEVICES) leaves 0");
    }
}

#[test]
fn sick_gpus_are_not_handed_out_and_status_says_why() {
    let (_double, node) =
        node("nvswitch", "1 ecc_errors 2\n2 remap_failed 1\n3 recovery 1\n4 remap_pending 1");
    assert_eq!(node.try_run("--gpus all").ok(), uuids(&[0, 4, 5, 6, 7]));
    assert_eq!(node.states(), "free unhealthy unhealthy unhealthy free free free free");
    node.try_run("--gpus 6").fails(125, "GPU 3: ");
    assert!(node.gpulock("status").finish().ok().contains("\nGPU 1: "));
}

#[test]
fn beside_a_lost_gpu_the_others_go_by_uuid() {
    let (_double, node) = node("one-lost", "");
    assert_eq!(node.try_run("--gpus all").ok(), uuids(&[0, 2, 3]));
}

#[test]
fn a_drained_gpu_keeps_its_holder_and_takes_no_new_one_until_resumed() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    let (holder, _) = node.hold("--only 1");
    node.gpulock("drain 1").user(BOB).finish().fails(1, "only root");
    node.gpulock("drain 5").finish().fails(1, "no GPU `5`");
    node.gpulock("drain 1 --reason 'fan noise'").finish().ok();
    assert_eq!(node.status()["devices"][1]["holds"][0]["pid"], holder.pid());
    holder.finish();
    node.holder("--gpus 2").user(BOB).finish().fails(125, "GPU 1: drained (fan noise)");
    node.root_hook("prolog", 1, 1).finish().ok();
    assert_eq!(node.states(), "held drained");
    let waiter = node.wait_for("");
    node.gpulock("resume 1").finish().ok();
    assert_eq!(waiter.line(), "1");
}

#[test]
fn a_gpu_in_use_outside_every_hold_is_left_alone_until_that_process_ends() {
    let intruder = std::process::Command::new("cat").start();
    let (_double, node) = node("mixed", &format!("1 pids {}", intruder.pid()));
    assert_eq!(node.states(), "free busy free free");
    node.try_run("--only 1").fails(75, &format!("'s cat (pid {})", intruder.pid()));
    assert_eq!(node.try_run("--only 1 --ignore-busy").ok(), "1");
    let waiter = node.wait_for("--gpus 4");
    intruder.finish();
    assert_eq!(waiter.line(), "0,1,2,3");
}

#[test]
fn hooks_leave_a_busy_gpu_alone_too() {
    if lacks(&["root"]) {
        return;
    }
    let intruder = std::process::Command::new("cat").start();
    let (_double, node) = node("mixed", &format!("0 pids {}", intruder.pid()));
    node.root_hook("prolog", 1, 3).env("GPULOCK_IGNORE_BUSY", "true").finish().ok();
    assert_eq!(node.states(), "busy held held held");
}

#[test]
fn display_servers_and_programs_that_the_site_names_do_not_count() {
    let (double, node) = node("mixed", "");
    node.set("ignore_processes = ['our-monitoring-agent']");
    let names = ["Xorg", "nvidia-cuda-mps-server", "our-monitoring-agent"];
    let _running = [0, 1, 2].map(|card| {
        std::os::unix::fs::symlink("/bin/sh", node.path(names[card])).unwrap();
        let process = node.program(node.path(names[card])).start();
        double.set(&format!("{card} pids {}", process.pid()));
        process
    });
    assert_eq!(node.try_run("--gpus 4").ok(), "0,1,2,3");
}

#[test]
fn a_holders_own_processes_are_not_intruders_but_its_orphans_are() {
    let (double, node) = node("mixed", "");
    let script = "exec 3<&0 100<&-; cat <&3 >/dev/null & echo $!; wait";
    let mut holder = node.gpulock("run --only 0 --share 1/2 -- bash -c").arg(script).start();
    let inits = double.set(&format!("0 pids {} {}", holder.pid(), holder.line())).inits().len();
    wait_until(|| node.states().starts_with("shared") && double.inits().len() > inits);
    assert_eq!(node.try_run("--only 0 --share 1/2").ok(), "0");
    holder.signal(nix::sys::signal::Signal::SIGKILL);
    holder.wait();
    node.try_run("--only 0").fails(75, "'s cat (pid");
    let waiter = node.wait_for("--only 0");
    holder.finish();
    assert_eq!(waiter.line(), "0");
}

#[test]
fn mig_instances_are_the_devices_and_a_new_layout_is_noticed() {
    let (double, node) = node("mig", "");
    let (_holders, ids): (Vec<_>, BTreeSet<_>) = (0..5).map(|_| node.hold("")).unzip();
    assert_eq!(ids.iter().filter(|id| id.starts_with("MIG-")).count(), 4);
    assert!(ids.contains(&Double::uuid(1)));
    node.try_run("").fails(75, "held by");
    double.set("0.2 name NVIDIA A100-SXM4-40GB MIG 1g.5gb");
    assert!(node.holder("").start().line().starts_with("MIG-"));
}

#[test]
fn a_request_for_several_instances_is_told_what_cuda_will_do() {
    let (_double, node) = node("mig", "");
    let finished = node.try_run("--gpus 2 --model 1g.5gb");
    assert_eq!(finished.ok().matches("MIG-").count(), 2);
    assert!(finished.err.contains("CUDA"), "{finished:?}");
}

#[test]
fn a_card_that_changes_mig_mode_is_not_granted_under_its_holder() {
    let (double, node) = node("mig", "0 mig 0");
    let _whole = node.hold("--only 0");
    double.set("0 mig 1");
    wait_until(|| node.status()["devices"].as_array().unwrap().len() == 5);
    node.try_run("--only 0").fails(75, "held by");
    assert_eq!(node.states(), "held held held held free");
}

#[test]
fn amd_devices_are_filtered_once() {
    let node = Sandbox::with("");
    let devices =
        (0..4).map(|index| format!(r#"{{"index": {index}, "uuid": "GPU-a{index}", "vendor": "amd"}}"#));
    node.write("node.json", &format!(r#"{{"devices": [{}]}}"#, devices.collect::<Vec<_>>().join(",")));
    node.set(&format!("simulate = {:?}", node.path("node.json")));
    let show = "printenv ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES";
    assert_eq!(node.sh(&format!("$G run --gpus 2 --only 1,3 {show}")).finish().ok(), "1,3\n0,1\n0,1");
    let inner = format!("$G run --gpus 2 --only 1,3 env HIP_VISIBLE_DEVICES=1 $G run {show}");
    assert_eq!(node.sh(&inner).finish().ok(), "3\n0\n0");
}

#[test]
fn callers_that_both_see_gpu_0_collide_only_on_the_same_card() {
    let node = Sandbox::with("");
    let doubles = ["GPU-aaaa", "GPU-bbbb", "GPU-aaaa"].map(|uuid| {
        let double = Double::new("mixed");
        double.set(&format!("node cards 1\n0 uuid {uuid}"));
        double
    });
    let contained = |number: usize| {
        let mut holder = node.holder("--no-wait");
        holder
            .env("GPULOCK_NVML_LIBRARY", doubles[number].library())
            .env("GPULOCK_NODE", format!("container{number}"));
        holder
    };
    let holders = [0, 1].map(|number| contained(number).start());
    assert_eq!([holders[0].line(), holders[1].line()], ["0", "0"]);
    contained(2).finish().fails(75, "held by");
}

#[test]
fn a_hung_driver_fails_a_request_in_time_and_does_not_stop_a_release() {
    let (double, node) = node("mixed", "");
    let script = r#"eval "$($G prolog --gpus 4)"; echo held; read go; eval "$($G epilog)"; echo $?"#;
    let mut shell = node.sh(script).start();
    shell.line();
    double.set("node hang 1");
    node.set("probe_timeout = '1s'");
    wait_until(|| node.try_run("").err.contains("no answer within 1s"));
    shell.send("go");
    assert_eq!(shell.line(), "0");
    assert_eq!(node.locks("lock/pool"), [""; 0]);
}

#[test]
fn a_driver_that_takes_seconds_to_start_keeps_the_queue_in_order() {
    let (double, node) = node("mixed", "node cards 1");
    let (holder, _) = node.hold("");
    let [first, _second] = [(); 2].map(|()| node.wait_for(""));
    let inits = double.set("node start_ms 4000").inits().len();
    wait_until(|| double.inits().len() > inits);
    holder.finish();
    assert_eq!(first.line(), "0");
}

#[test]
fn a_memory_size_that_is_unknown_is_called_so() {
    Sandbox::new(1)
        .try_run("--min-memory 8G")
        .fails(125, "the driver gives no memory size and so it is unknown");
}
