//! Requests for memory, on cards of different sizes.

use crate::support::{Sandbox, Start};

const MIXED: [u64; 4] = [80, 24, 80, 24];
const TELL: &str = r#"sh -c 'echo "$CUDA_VISIBLE_DEVICES $GPULOCK_SHARE ${GPULOCK_MEMORY_MIB-unknown}"'"#;

#[track_caller]
fn told(node: &Sandbox, command: &str) -> String {
    node.sh(&format!("$G {command} -- {TELL}")).finish().ok().to_owned()
}

#[test]
fn requests_fill_the_smallest_cards_first_and_overbook_none() {
    let node = Sandbox::with_cards(&MIXED);
    let holders: Vec<_> = (0..20).map(|_| node.hold("--memory 10G")).collect();
    let runs = holders.chunk_by(|one, next| one.1 == next.1);
    let filled: Vec<_> = runs.map(|run| (MIXED[run[0].1.parse::<usize>().unwrap()], run.len())).collect();
    assert_eq!(filled, [(24, 2), (24, 2), (80, 8), (80, 8)]);
    node.try_run("--memory 10G").fails(75, "cannot get 9537 MiB of 1 GPU");
    assert!(["1", "3"].contains(&node.try_run("--memory 5G").ok()));
}

#[test]
fn a_card_can_be_filled_to_its_last_mib() {
    let node = Sandbox::with_cards(&[24]);
    let _thirds = [(); 3].map(|()| node.hold("--memory 8Gi"));
    node.try_run("--memory 1B").fails(75, "held by");
}

#[test]
fn min_memory_takes_the_smallest_card_that_suffices() {
    let sizes = [80, 8, 48, 24, 48, 24, 24];
    let node = Sandbox::with_cards(&sizes);
    let holders = [(); 6].map(|()| node.hold("--min-memory 10G"));
    let taken = holders.each_ref().map(|(_, card)| sizes[card.parse::<usize>().unwrap()]);
    assert_eq!(taken, [24, 24, 24, 48, 48, 80]);
}

#[test]
fn several_cards_are_of_one_size_if_they_can_be_and_each_has_enough() {
    let node = Sandbox::with_cards(&MIXED);
    assert_eq!(told(&node, "run --gpus 2 --memory 12Gi"), "1,3 0.5 12288");
    let _small = node.hold("--only 1");
    assert_eq!(told(&node, "run --gpus 2 --memory 20Gi"), "0,2 0.25 20480");
    let (_mixed, devices) = node.hold("--gpus 3 --memory 12Gi");
    assert_eq!(devices, "0,2,3");
    node.try_run("--only 3 --memory 12289Mi").fails(75, "held by");
    node.try_run("--only 3 --memory 12Gi").ok();
}

#[test]
fn the_work_is_told_its_share_and_its_memory() {
    let node = Sandbox::with_cards(&[80]);
    for (command, expected) in [
        ("run", "0 1 81920"),
        ("run --share 1/4", "0 0.25 20480"),
        ("run --memory 10Gi", "0 0.125 10240"),
        ("run --share 1/4 -- $G run --share 1/2", "0 0.125 10240"),
        ("run --share 1/4 -- $G run --memory 5Gi", "0 0.0625 5120"),
        ("launch -n 1 --memory 10Gi", "[0] 0 0.125 10240"),
    ] {
        assert_eq!(told(&node, command), expected, "{command}");
    }
    assert!(told(&node, "run --memory 10G -- $G run --memory 10G").ends_with(" 9537"));
    assert_eq!(told(&Sandbox::new(1), "run --share 1/2"), "0 0.5 unknown");
    let shell = format!(r#"eval "$($G prolog --gpus 1 --memory 40Gi)"; {TELL}; eval "$($G epilog)"; {TELL}"#);
    assert_eq!(node.sh(&shell).finish().ok(), "0 0.5 40960\n  unknown");
}

#[test]
fn memory_inside_a_hold_comes_out_of_that_holds_share() {
    let node = Sandbox::with_cards(&[80]);
    let inside = |inner: &str| node.sh(&format!("$G run --share 1/4 -- {inner} true")).finish();
    inside("$G run --memory 21Gi").fails(125, "--memory inside that hold's share leaves 0");
    let outer = node.gpulock("run --share 1/4 -- sh -c 'echo $GPULOCK_HOLD; exec cat'").start();
    let id = outer.line();
    let first = node.holder("--memory 15Gi").env("GPULOCK_HOLD", &id).start();
    first.line();
    let sibling =
        |size: &str| node.holder(&format!("--no-wait --memory {size}")).env("GPULOCK_HOLD", &id).finish();
    sibling("6Gi").fails(75, "held by");
    sibling("5Gi").ok();
}

#[test]
fn the_ranks_of_a_cluster_each_get_their_memory_on_few_cards() {
    let node = Sandbox::with_cards(&MIXED);
    for (ranks, size, expected) in [(2, "12Gi", " 0.5 12288"), (4, "40Gi", " 0.5 40960")] {
        let lines = told(&node, &format!("launch -n {ranks} --memory {size}"));
        assert_eq!(lines.lines().filter(|line| line.ends_with(expected)).count(), ranks, "{lines}");
    }
}

#[test]
fn a_card_of_unknown_size_is_called_so() {
    Sandbox::new(1).try_run("--memory 1G").fails(125, "--memory, where the driver gives no memory size");
}
