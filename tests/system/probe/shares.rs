//! How many holds fit on one GPU.

use super::{nvml::Double, processes::start_as};
use crate::support::{Sandbox, Start};

#[test]
fn decimal_shares_that_add_up_to_one_all_fit() {
    for (share, count, recorded) in [("0.16666666666666666", 6, "1/6"), ("0.0078125", 128, "1/128")] {
        let (node, option) = (Sandbox::new(1), format!("--share {share}"));
        let _holders: Vec<_> = (0..count).map(|_| node.hold(&option)).collect();
        node.try_run("--share 0.000001").fails(75, "held by");
        let record = node.read(&format!("lock/pool/{}/record", node.locks("lock/pool")[0]));
        assert!(record.contains(&format!("{recorded:?}")), "{record}");
    }
}

#[test]
fn a_card_in_exclusive_mode_has_one_holder_at_a_time() {
    let double = Double::new("mixed");
    let node = Sandbox::on(double.set("node cards 2\nall exclusive 1"));
    let [(first, its_card), (_second, other_card)] = [(); 2].map(|()| node.hold("--share 1/2"));
    assert_ne!(its_card, other_card);
    assert_eq!(node.states(), "held held");
    node.try_run("--share 1/2").fails(75, "held by");
    let waiter = node.wait_for("--share 1/2");
    first.finish();
    assert_eq!(waiter.line(), its_card);
}

#[test]
fn parts_of_a_hold_take_turns_on_an_exclusive_card() {
    let double = Double::new("mixed");
    let node = Sandbox::on(double.set("node cards 1\n0 exclusive 1"));
    let script =
        "mkfifo started; $G run --share 1/2 sh -c 'echo >started; exec sleep 600' & read line <started
        $G run --no-wait --share 1/2 true; echo $?; kill $!";
    assert_eq!(node.gpulock("run -- sh -c").arg(script).finish().ok(), "75");
}

#[test]
fn with_mps_an_exclusive_card_is_shared_from_before_its_server_starts() {
    let (double, uuid) = (Double::new("mixed"), format!("GPU-mps-{}", std::process::id()));
    let node = Sandbox::on(double.set(&format!("node cards 1\n0 exclusive 1\n0 uuid {uuid}")));
    let _daemon = start_as(&node, "nvidia-cuda-mps-control", |it| it.env("CUDA_VISIBLE_DEVICES", &uuid));
    let _holders = [(); 2].map(|()| node.hold("--share 1/2"));
}

#[test]
fn ranks_that_share_a_gpu_keep_off_exclusive_cards() {
    let double = Double::new("mixed");
    let node = Sandbox::on(double.set("all exclusive 1\n2 exclusive 0"));
    let launch = |options| node.gpulock(&format!("launch {options} --share 1/2 -- true")).finish();
    launch("-n 2 --only 0,1").fails(125, "Exclusive_Process");
    launch("-n 4").fails(125, "leaves 1");
    launch("-n 2").ok();
    launch("-n 1 --only 0").ok();
}
