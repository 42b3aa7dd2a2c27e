//! What the setting `confine` needs of the driver.

use super::{Finding, Subject};
use std::collections::BTreeSet;
use std::path::Path;

const PARAMETERS: &str = "/proc/driver/nvidia/params";
const NVIDIA_MAJOR: &str = "195";

pub fn check(subject: &Subject) -> Vec<Finding> {
    let mut findings = Vec::new();
    let parameters = std::fs::read_to_string(PARAMETERS).unwrap_or_default();
    if parameters.lines().any(|line| line.trim() == "ModifyDeviceFiles: 1") {
        findings.push(
            Finding::fault("confine is on, but the NVIDIA driver opens its device files to everybody again")
                .add(Path::new("/etc/modprobe.d/gpulock.conf"), "options nvidia NVreg_ModifyDeviceFiles=0")
                .note("then rebuild the initramfs if the module is in it, and reboot"),
        );
    }
    let files: BTreeSet<_> =
        subject.offered().into_iter().flatten().flat_map(|device| &device.file).collect();
    for file in files {
        let path = subject.settings.device_folder.join(file);
        if !path.exists() {
            let path = path.to_string_lossy();
            let fault = Finding::fault(format_args!("confine is on, but there is no {path}"));
            findings.push(match file.strip_prefix("nvidia") {
                Some(minor) => {
                    fault.note("at every boot:").run(&["mknod", "-m", "666", &path, "c", NVIDIA_MAJOR, minor])
                }
                None => fault.set(subject.settings_file, "device_folder = \"/dev\""),
            });
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("the device files can be confined"));
    }
    findings
}
