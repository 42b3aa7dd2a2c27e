//! Settings, and the files that later releases must still read.

use crate::support::{BOB, Sandbox, Start, lacks};
use std::os::unix::fs::MetadataExt;

#[test]
fn an_option_beats_a_variable_which_beats_the_file() {
    let node = Sandbox::new(1);
    let all = |options: &str, variable: &str| {
        node.holder(&format!("--gpus all {options}"))
            .env("GPULOCK_SIMULATE", variable)
            .finish()
            .ok()
            .to_owned()
    };
    assert_eq!([all("", ""), all("", "2"), all("--simulate 3", "2")], ["0", "0,1", "0,1,2"]);
    node.holder("")
        .env("GPULOCK_JOB_WAIT", "long")
        .finish()
        .fails(125, "GPULOCK_JOB_WAIT: `long` is not a duration");
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (line, complaint) in [
        ("resorce = 'gpu'", "line 6: unknown key `resorce`"),
        ("[slurm]", "line 6: unknown key `slurm`"),
        ("confine = 'yes'", "line 6: confine:"),
        ("resource = gpu", "line 6: string values must be quoted"),
        ("qstat = \"ssh 'master\"", "line 6: qstat: missing closing quote"),
        ("dcgm_folder = 'jobs'", "line 6: dcgm_folder: `jobs` must start with /"),
        ("resource =\u{a0}'gpu'", "this line has a no-break space"),
        ("pool = '/again'", "line 6: duplicate key"),
    ] {
        Sandbox::with(line).gpulock("status").finish().fails(1, complaint);
    }
    Sandbox::new(1)
        .sh("./gpulock status --config missing.toml")
        .finish()
        .fails(1, "cannot read missing.toml");
    Sandbox::new(1).sh("./gpulock status --config /dev/zero").finish().fails(1, "larger than 1 MiB");
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let node = Sandbox::new(3);
    let text = format!("\u{feff}{}", node.read("gpulock.toml").replace('\n', "\r\n"));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(node.path("gpulock.toml"), bytes).unwrap();
        assert_eq!(node.states(), "free free free");
    }
}

#[test]
fn an_unusable_pool_is_an_error_with_its_fix() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    node.sh("chmod 755 lock").finish().ok();
    let refused = node.holder("").user(BOB).finish();
    refused.fails(125, "as root, run: install -d");
    node.sh(refused.err.split_once("run: ").unwrap().1).finish().ok();
    assert_eq!(node.holder("").user(BOB).finish().ok(), "0");
}

#[test]
fn root_takes_no_settings_from_a_file_that_others_can_change() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    node.sh("chmod 666 gpulock.toml; $G prolog --gpus 1").finish().fails(1, "others than root can change it");
}

/// Puts `record` in place as the lock of device 0, as if it had been written in this boot.
fn restore(node: &Sandbox, pool: &str, record: &str) {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let uuid = node.status()["devices"][0]["uuid"].as_str().unwrap().to_owned();
    std::fs::create_dir_all(node.path(&format!("{pool}/n1.{uuid}.0"))).unwrap();
    node.write(
        &format!("{pool}/n1.{uuid}.0/record"),
        &record.replace("@BOOT@", boot.trim()).replace("@UUID@", &uuid),
    );
}

#[test]
fn records_of_format_1_are_read() {
    let expected = [("job", "1"), ("job", "1/2"), ("shell", "1/4")];
    for (record, (kind, share)) in include_str!("../stored/records-1.jsonl").lines().zip(expected) {
        let node = Sandbox::new(1);
        // The samples' holders are long gone, so this process stands in for them.
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let started = stat.rsplit_once(") ").unwrap().1.split(' ').nth(19).unwrap();
        let namespace = std::fs::metadata("/proc/self/ns/pid").unwrap().ino();
        let live = format!(r#""pid":{},"started":{started},"namespace":{namespace}"#, std::process::id());
        let gone =
            [r#""pid":439,"started":197175,"namespace":1"#, r#""pid":440,"started":197176,"namespace":1"#];
        restore(&node, "jobs", &record.replace(gone[0], &live).replace(gone[1], &live));
        let hold = node.status()["devices"][0]["holds"][0].clone();
        assert_eq!([&hold["kind"], &hold["share"]], [kind, share], "{record}");
    }
}

#[test]
fn a_record_of_a_newer_format_counts_as_held_and_a_cut_one_does_not() {
    let node = Sandbox::new(1);
    restore(&node, "lock/pool", r#"{"version": 2, "holder": ["something", "else"]}"#);
    node.try_run("--share 1/100").fails(75, "a newer gpulock");
    let record = node.path(&format!("lock/pool/{}/record", node.locks("lock/pool")[0]));
    std::fs::write(record, b"{\"version\": 2, \"unknown\": \"\xff\"}").unwrap();
    node.try_run("--share 1/100").fails(75, "a newer gpulock");
    restore(&node, "lock/pool", r#"{"version": 1, "boot": "#);
    assert_eq!(node.try_run("").ok(), "0");
}

#[test]
fn a_record_of_a_scheduler_that_this_release_does_not_know_counts_as_held() {
    let node = Sandbox::new(1);
    let record = include_str!("../stored/records-1.jsonl").lines().next().unwrap();
    restore(&node, "jobs", &record.replace("slurm", "pbs"));
    node.try_run("").fails(75, "a newer gpulock");
}

#[test]
fn a_command_can_be_an_array_of_words() {
    let node = Sandbox::with("qstat = ['/bin/sh', '-c', 'echo it ran, with $0 >&2; exit 1']");
    node.gpulock("booked --scheduler sge --job 1").finish().fails(1, "it ran, with -j");
}

#[test]
fn a_duration_at_the_edge_of_64_bits_is_refused() {
    let node = Sandbox::new(1);
    node.holder("--timeout '18446744073709551615s 1000ms'").finish().fails(125, "not a duration");
    node.set("job_wait = '18446744073709551615s 1000ms'");
    node.holder("").finish().fails(125, "line 7: job_wait");
}
