//! The real `gpulock-probe`, against the NVML double and made-up sysfs trees.

mod amd;
mod apptainer;
mod memory;
mod nvidia;
mod processes;
mod replay;
mod sampling;
mod shares;

use crate::support::{Sandbox, Start, lacks, nvml, program_under_test};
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
fn a_bus_that_cannot_be_read_is_not_a_node_without_gpus() {
    let machine = Machine::new();
    machine.write("sys/bus/pci/devices/0000:3b:00.0/vendor/is-a-folder", "");
    assert!(machine.complaint(None).contains("0000:3b:00.0/vendor"));
}

#[test]
fn without_a_bus_a_device_file_shows_that_the_driver_has_failed() {
    let machine = Machine::new();
    machine.write("dev/nvidia0", "");
    assert!(machine.complaint(None).contains("/dev/nvidia0"));
    machine.plug_in("0000:01:00.0", "0x1a03", "0x030000");
    assert_eq!(machine.node(None), serde_json::json!({"devices": []}));
}

#[test]
fn having_no_gpus_is_not_remembered_while_a_card_may_come_back_from_a_virtual_machine() {
    let has_real_driver = Path::new("/proc/driver/nvidia").exists();
    if lacks(&["root", "unshare"]) || (has_real_driver && lacks(&["a machine without NVIDIA's driver"])) {
        return;
    }
    let (node, double) = (Sandbox::with(""), nvml::Double::new("mixed"));
    // The probe gets no variables, so the loader finds the double where Kubernetes puts the library.
    let script = format!(
        r#"mount --bind bus /sys/bus/pci/devices; mount -t tmpfs none /usr/local; mkdir /usr/local/nvidia
        $G run --no-wait true 2>/dev/null || echo refused
        rm bus/0000:04:00.0/driver; ln -s {} /usr/local/nvidia/lib64
        for try in $(seq 600); do $G run --no-wait echo granted 2>/dev/null && break; sleep 0.1; done"#,
        double.library().parent().unwrap().display()
    );
    let card = "mkdir -p bus/0000:04:00.0; cd bus/*; echo 0x10de >vendor; echo 0x030200 >class; ln -s vfio-pci driver";
    node.sh(card).finish().ok();
    assert_eq!(
        node.program("unshare").args(["--mount", "sh", "-ec", &script]).finish().ok(),
        "refused\ngranted"
    );
}

#[test]
fn only_the_probe_contains_the_nvml_loader() {
    let loads = |program| fs::read(program).unwrap().windows(11).any(|bytes| bytes == b"nvmlInit_v2");
    assert!(loads(program_under_test("gpulock-probe")));
    assert!(!loads(program_under_test("gpulock")));
}
