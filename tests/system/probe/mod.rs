//! The real `gpulock-probe`, against the NVML double and made-up sysfs trees.

mod amd;
mod nvidia;
mod sampling;

use crate::support::{nvml, program_under_test};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use tempfile::TempDir;

/// The `sys`, `dev` and `proc` of a machine that starts out with nothing.
struct Machine(TempDir);

impl Machine {
    fn new() -> Machine {
        Machine(tempfile::tempdir().unwrap())
    }

    fn write(&self, file: &str, text: &str) {
        let file = self.0.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    }

    fn plug_in(&self, address: &str, vendor: &str, class: &str) {
        self.write(&format!("sys/bus/pci/devices/{address}/vendor"), vendor);
        self.write(&format!("sys/bus/pci/devices/{address}/class"), class);
    }

    fn run(&self, library: Option<&Path>) -> Output {
        let mut probe = Command::new(program_under_test("gpulock-probe"));
        probe.arg("--sysfs").arg(self.0.path().join("sys"));
        match library {
            Some(library) => probe.arg("--library").arg(library).output().unwrap(),
            // Stands in for a missing driver, also on a machine that has a real one.
            None => {
                let driverless = nvml::Double::new("mixed");
                driverless.set("node init_error 9");
                probe.env("LD_LIBRARY_PATH", driverless.library().parent().unwrap()).output().unwrap()
            }
        }
    }

    fn node(&self, library: Option<&Path>) -> Value {
        let output = self.run(library);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn complaint(&self, library: Option<&Path>) -> String {
        let output = self.run(library);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// One field of every device.
fn each(node: &Value, field: &str) -> Value {
    node["devices"].as_array().unwrap().iter().map(|device| device[field].clone()).collect()
}

#[test]
fn display_chips_and_cards_kept_for_virtual_machines_are_no_gpus() {
    let machine = Machine::new();
    machine.plug_in("0000:01:00.0", "0x1a03", "0x030000");
    machine.plug_in("0000:02:00.0", "0x1002", "0x030000");
    machine.plug_in("0000:03:00.0", "0x10de", "0x068000");
    machine.plug_in("0000:04:00.0", "0x10de", "0x030200");
    let driver = machine.0.path().join("sys/bus/pci/devices/0000:04:00.0/driver");
    std::os::unix::fs::symlink("../../drivers/vfio-pci", driver).unwrap();
    assert_eq!(machine.node(None), serde_json::json!({"devices": []}));
}

#[test]
fn a_gpu_without_its_driver_is_an_error() {
    for (vendor, class, advice) in [("0x10de", "0x030200", "nvidia-smi"), ("0x1002", "0x120000", "amdgpu")] {
        let machine = Machine::new();
        machine.plug_in("0000:3b:00.0", vendor, class);
        let complaint = machine.complaint(None);
        assert!(complaint.contains("0000:3b:00.0") && complaint.contains(advice), "{complaint}");
    }
}

#[test]
fn only_the_probe_contains_the_nvml_loader() {
    let loads = |program| fs::read(program).unwrap().windows(11).any(|bytes| bytes == b"nvmlInit_v2");
    assert!(loads(program_under_test("gpulock-probe")));
    assert!(!loads(program_under_test("gpulock")));
}
