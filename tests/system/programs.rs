//! What programs and newcomers meet: `prolog`'s data, AMD's variables, known traps, limits and the help.

use crate::support::nvml::Double;
use crate::support::{ALICE, BOB, Sandbox, Start, lacks};
use serde_json::Value;

const SHOW_AMD: &str = "echo ${ROCR_VISIBLE_DEVICES-unset} $HIP_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES";

#[test]
fn prolog_prints_json_and_plain_lines_for_the_program_that_reads_them() {
    let node = Sandbox::new(4);
    let json = node.gpulock("prolog --gpus 2 --only 1,3 --json").finish();
    let json: Value = serde_json::from_str(json.ok()).unwrap();
    assert_eq!(json["CUDA_VISIBLE_DEVICES"], "1,3");
    assert_eq!(node.status()["devices"][1]["holds"][0]["pid"], std::process::id());

    let lines = node.gpulock("prolog --gpus 2 --only 1,3 --env").finish();
    let pairs = lines.ok().lines().map(|line| line.split_once('=').unwrap());
    assert_eq!(Value::from_iter(pairs), json);

    for (options, code) in [("--gpus 9", 1), ("--gpus lots", 2)] {
        let failed = node.gpulock(&format!("prolog --json {options}")).finish();
        let hiding: Value = serde_json::from_str(&failed.out).unwrap();
        assert_eq!((failed.code, hiding["CUDA_VISIBLE_DEVICES"].as_str()), (code, Some("")));
    }
}

#[test]
fn without_rocr_amds_lists_name_the_real_devices() {
    let node = Sandbox::with("set_rocr = false");
    let devices =
        Value::from_iter((0..4).map(
            |index| serde_json::json!({"index": index, "uuid": format!("GPU-a{index}"), "vendor": "amd"}),
        ));
    node.write("node.json", &format!(r#"{{"devices": {devices}}}"#));
    node.set(&format!("simulate = {:?}", node.path("node.json")));
    node.write("show", SHOW_AMD);
    for (script, expected) in [
        ("$G run --gpus 2 sh show", "unset 1,3 1,3"),
        ("$G run --gpus 2 env HIP_VISIBLE_DEVICES=3 $G run sh show", "unset 3 3"),
        ("$G bazel --only 3 sh show | tail -n 1", "unset 3 3"),
        ("$G launch -n 2 sh show | sort", "[0] unset 1 1\n[1] unset 3 3"),
        (r#"eval "$($G prolog --gpus 2)"; . ./show; eval "$($G epilog)"; . ./show"#, "unset 1,3 1,3\n1,3"),
        ("$G prolog --gpus 2 --env >lines; . ./lines; . ./show", "1,3 0,1 0,1"),
    ] {
        assert_eq!(node.sh(script).env("ROCR_VISIBLE_DEVICES", "1,3").finish().ok(), expected, "{script}");
    }
}

#[test]
fn a_command_that_would_lose_its_list_is_warned_of() {
    let node = Sandbox::new(1);
    node.sh("ln -s /bin/true sudo; ln -s /bin/true accelerate").finish().ok();
    for (command, warning) in [
        ("./sudo train", "put sudo before gpulock"),
        ("./accelerate launch --gpu_ids 0,1 train.py", "use --gpu_ids all"),
        ("./accelerate launch --gpu-ids=0 train.py", "use --gpu_ids all"),
    ] {
        node.gpulock(&format!("run {command}")).finish().fails(0, warning);
    }
    for command in ["./sudo -E train", "./accelerate launch --gpu_ids all", "true sudo --gpu_ids 0"] {
        assert_eq!(node.gpulock(&format!("run {command}")).finish().err, "");
    }
}

#[test]
fn a_limit_that_is_too_low_is_named() {
    let (double, simulated) = (Double::new("mixed"), Sandbox::new(1));
    let node = Sandbox::on(&double);
    node.sh("ulimit -n 7; exec $G run true").finish().fails(125, "raise `ulimit -n`");
    simulated.sh("ulimit -n 64; exec $G launch -n 64 --gpus 0 true").finish().fails(125, "raise `ulimit -n`");
    let large = Sandbox::with("");
    large.write("large.c", "char room[1 << 30];");
    large.sh("cc -shared -o large.so large.c").finish().ok();
    large
        .sh("ulimit -v 500000; GPULOCK_NVML_LIBRARY=$PWD/large.so $G run true")
        .finish()
        .fails(125, "`ulimit -v`");
    if !lacks(&["root", "prlimit"]) {
        for (node, words) in [(&node, "run"), (&simulated, "run --max-time 1h"), (&simulated, "launch -n 1")]
        {
            let limited = node.sh(&format!("exec prlimit --nproc=1 $G {words} true")).user(ALICE).finish();
            limited.fails(125, "raise `ulimit -u`");
        }
    }
}

#[test]
fn where_the_lock_folder_is_closed_users_can_agree_on_another() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    node.sh("chmod 755 lock; mkdir -m 1777 tmp").finish().ok();
    node.gpulock("run true").user(ALICE).finish().fails(125, "GPULOCK_POOL");
    let agreed =
        |user| node.holder("--no-wait").env("GPULOCK_POOL", node.path("tmp/gpulock")).user(user).start();
    let holder = agreed(ALICE);
    assert_eq!(holder.line(), "0");
    agreed(BOB).finish().fails(75, "GPU 0 held by");
}

#[test]
fn the_help_starts_with_what_a_newcomer_needs() {
    let node = Sandbox::new(1);
    let help = node.gpulock("--help").finish().out;
    let at = |text: &str| help.find(text).unwrap_or_else(|| panic!("no {text} in {help}"));
    let order =
        ["Everyday", "  run ", "  cancel ", "Looking after", "  release ", "For Grid Engine", "  starter "];
    assert!(order.map(at).is_sorted(), "{help}");
    assert_eq!(node.gpulock("").finish().err, help);

    let help = node.gpulock("run --help").finish().out;
    assert!(help.starts_with("Examples:") && help.contains("How many GPUs [default: 1]"), "{help}");
    let double = Double::new("nvswitch");
    let with_cards = Sandbox::on(&double);
    for example in help.lines().filter_map(|line| line.strip_prefix("  gpulock run ")) {
        let options = example.split_once("-- ").unwrap().0;
        with_cards.gpulock(&format!("run {options} true")).finish().ok();
    }
}
