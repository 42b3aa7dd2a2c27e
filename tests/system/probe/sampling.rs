//! How `gpulock` runs the probe and keeps its answers.

use super::{each, nvml::Double};
use crate::support::{program_under_test, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

/// Pools and settings of its own, on a node that the double describes.
struct Site {
    folder: TempDir,
    double: Double,
    program: PathBuf,
}

impl Site {
    fn new(node: &str, timeout: &str) -> Site {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let site = Site { folder, double: Double::new(node), program: program_under_test("gpulock") };
        let settings = format!(
            "nvml_library = {:?}\npool = {:?}\njob_pool = {:?}\nprobe_timeout = {timeout:?}\n",
            site.double.library(),
            site.path("pool"),
            site.path("jobs"),
        );
        fs::write(site.path("settings.toml"), settings).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&self) -> Child {
        let mut status = Command::new(&self.program);
        status.env_clear().arg("--config").arg(self.path("settings.toml")).args(["status", "--json"]);
        status.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Returns once the caller's probe is stuck in the driver.
    fn start_hung(&self) -> Child {
        self.double.set("node hang 1");
        let caller = self.start();
        wait_until(|| !self.double.inits().is_empty());
        caller
    }

    fn cache_file(&self, extension: &str) -> PathBuf {
        fn below(path: &Path) -> Vec<PathBuf> {
            let entries = fs::read_dir(path).into_iter().flatten();
            entries.flat_map(|entry| below(&entry.unwrap().path())).chain([path.to_owned()]).collect()
        }
        let is_it = |file: &PathBuf| {
            let name = file.file_name().unwrap().to_str().unwrap();
            name.starts_with("devices-") && name.ends_with(extension)
        };
        below(self.folder.path()).into_iter().find(is_it).unwrap()
    }

    fn expire_sample(&self) {
        let file = self.cache_file(".json");
        let mut sample: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        sample["ended"] = json!(Duration::ZERO);
        fs::write(file, sample.to_string()).unwrap();
    }
}

fn answer(caller: Child) -> Value {
    let output = caller.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_fails(caller: Child, reason: &str) {
    let output = caller.wait_with_output().unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(reason),
        "{output:?}"
    );
}

fn has_ended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn callers_share_one_probe_even_if_its_own_caller_is_stopped() {
    let site = Site::new("mixed", "45s");
    let first = site.start_hung();
    let others: Vec<_> = (0..8).map(|_| site.start()).collect();
    let signal = |signal| kill(Pid::from_raw(first.id() as i32), signal).unwrap();
    signal(Signal::SIGSTOP);
    site.double.set("node hang 0");
    for caller in others {
        assert_eq!(each(&answer(caller), "index"), json!([0, 1, 2, 3]));
    }
    signal(Signal::SIGCONT);
    answer(first);
    assert_eq!(site.double.inits().len(), 1);
}

#[test]
fn a_hung_driver_gives_every_caller_an_answer_and_leaves_no_probe() {
    let site = Site::new("mixed", "1s");
    for caller in [site.start_hung(), site.start(), site.start()] {
        assert_fails(caller, "no answer within 1s");
    }
    wait_until(|| site.double.inits().into_iter().all(has_ended));
}

#[test]
fn no_probe_joins_one_that_cannot_be_killed() {
    let site = Site::new("mixed", "1s");
    answer(site.start());
    site.expire_sample();
    let held_by_the_stuck_probe = File::open(site.cache_file(".lock")).unwrap();
    held_by_the_stuck_probe.lock().unwrap();
    assert_fails(site.start(), "no answer within 1s");
    assert_eq!(site.double.inits().len(), 1);
}

#[test]
fn links_are_asked_for_again_only_when_the_devices_or_driver_change() {
    let site = Site::new("bridged", "45s");
    answer(site.start());
    for (change, asks_again) in [("0 ecc_errors 1", false), ("node driver 580.1", true), ("7 mig 1", true)] {
        let before = site.double.topology_queries();
        site.double.set(change);
        site.expire_sample();
        answer(site.start());
        assert_eq!(site.double.topology_queries() > before, asks_again, "{change}");
        assert!(fs::read_to_string(site.cache_file(".json")).unwrap().contains("[0,8,1026,"), "{change}");
    }
}

#[test]
fn devices_keep_their_identities_when_a_card_is_lost() {
    let site = Site::new("mig", "45s");
    let before = each(&answer(site.start()), "uuid");
    site.double.set("0 lost 1\nnode init_error 999");
    site.expire_sample();
    assert_fails(site.start(), "cannot use NVML");
    site.double.set("node init_error 0");
    site.expire_sample();
    let after = answer(site.start());
    assert_eq!(each(&after, "uuid"), before);
    assert!(after["devices"][3].to_string().contains("fallen off"), "{after}");
}

#[test]
fn junk_in_the_caches_place_fails_nothing() {
    let site = Site::new("mixed", "45s");
    answer(site.start());
    fs::write(site.cache_file(".json"), "{").unwrap();
    answer(site.start());
    for file in [".json", ".lock"].map(|extension| site.cache_file(extension)) {
        fs::remove_file(&file).unwrap();
        fs::create_dir(file).unwrap();
        answer(site.start());
    }
    assert_eq!(site.double.inits().len(), 4);
}

#[test]
fn a_probe_that_crashes_or_is_missing_is_named() {
    let mut site = Site::new("mixed", "45s");
    site.double.set("node crash 1");
    assert_fails(site.start(), "gpulock-probe crashed");
    let alone = site.path("gpulock");
    fs::hard_link(std::mem::replace(&mut site.program, alone), &site.program).unwrap();
    assert_fails(site.start(), "install gpulock-probe in the same folder");
}
