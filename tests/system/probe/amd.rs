use super::{Machine, each, nvml::Double};
use crate::support::{Start, program_under_test};
use serde_json::json;
use std::fs;
use std::process::Command;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

/// A CPU as KFD's node 0, then an MI210 for each entry. An entry's own properties win.
fn machine(gpus: &[&str]) -> Machine {
    let machine = Machine::new();
    machine.write(&format!("{NODES}/0/properties"), "cpu_cores_count 64\nsimd_count 0");
    for (own, node) in gpus.iter().zip(1..) {
        let (location, minor) = (node << 8, 127 + node);
        let usual = format!("simd_count 416\ngfx_target_version 90010\nlocation_id {location}\ndomain 0");
        machine.write(
            &format!("{NODES}/{node}/properties"),
            &format!("{own}\n{usual}\ndrm_render_minor {minor}"),
        );
        machine.write(&format!("{NODES}/{node}/gpu_id"), &format!("{node}000"));
        machine.write(
            &format!("{NODES}/{node}/mem_banks/0/properties"),
            "heap_type 1\nsize_in_bytes 68702699520",
        );
        machine.write(&format!("dev/dri/renderD{minor}"), "");
    }
    machine
}

#[test]
fn describes_cards_and_their_hives() {
    let machine = machine(&["unique_id 171\nhive_id 7", "hive_id 0", "hive_id 7", "hive_id 0"]);
    machine.write("sys/bus/pci/devices/0000:01:00.0/product_name", "AMD Instinct MI210");
    let node = machine.node(None);
    let expected = json!({
        "index": 0, "uuid": "GPU-00000000000000ab", "vendor": "amd", "model": "AMD Instinct MI210 gfx90a",
        "memory_mib": 65520, "pci": "0000:01:00.0", "file": "dri/renderD128",
    });
    assert_eq!(node["devices"][0], expected);
    assert_eq!(node["devices"][1]["uuid"], "0000:02:00.0");
    assert_eq!([&node["links"][0], &node["links"][1]], [&json!([0, 2, 258, 2]), &json!([2, 0, 2, 2])]);
}

#[test]
fn counts_as_rocr_does() {
    let mut gpus = [""; 11];
    gpus[0] = "simd_count 4";
    let machine = machine(&gpus);
    for minor in 129..136 {
        fs::remove_file(machine.0.path().join(format!("dev/dri/renderD{minor}"))).unwrap();
    }
    let node = machine.node(None);
    assert_eq!(each(&node, "index"), json!([1, 2, 3]));
    assert_eq!(each(&node, "uuid"), json!(["0000:09:00.0", "0000:0a:00.0", "0000:0b:00.0"]));

    fs::remove_dir_all(machine.0.path().join("dev")).unwrap();
    assert!(machine.complaint(None).contains("/dev/dri/renderD*"));
}

#[test]
fn partitions_of_one_card_are_told_apart() {
    let machine = machine(&["unique_id 5\nlocation_id 256", "unique_id 5\nlocation_id 257"]);
    machine.write("sys/bus/pci/devices/0000:01:00.0/current_compute_partition", "DPX");
    assert_eq!(each(&machine.node(None), "uuid"), json!(["0000:01:00.0-128", "0000:01:00.0-129"]));
}

#[test]
fn beside_nvidia_cards_the_cpus_graphics_do_not_count() {
    let node = machine(&["simd_count 32", "unique_id 1"]).node(Some(&Double::new("mixed").library()));
    assert_eq!(each(&node, "index"), json!([0, 1, 2, 3, 1]));
    assert_eq!(node["devices"][4]["vendor"], "amd");
}

#[test]
fn a_process_counts_where_it_has_memory_or_a_queue() {
    let (machine, pid) = (machine(&["", "", ""]), std::process::id());
    for (file, text) in [("vram_1000", "4096"), ("vram_2000", "0"), ("queues/0/gpuid", "3000")] {
        machine.write(&format!("sys/class/kfd/kfd/proc/{pid}/{file}"), text);
    }
    let node = machine.node(None);
    // KFD's pids mean nothing inside a container.
    let pid = (fs::read_link("/proc/self/ns/pid").unwrap().as_os_str() == "pid:[4026531836]").then_some(pid);
    assert_eq!(
        json!([0, 1, 2].map(|card| &node["devices"][card]["processes"][0]["pid"])),
        json!([pid, null, pid])
    );
}

#[test]
fn partitions_are_told_apart_where_sysfs_names_no_partition_mode() {
    let machine = machine(&["unique_id 11\nlocation_id 8448", "unique_id 11\nlocation_id 8449"]);
    let uuids = each(&machine.node(None), "uuid");
    assert_eq!(uuids, json!(["GPU-000000000000000b", "0000:21:00.0-129"]));
    // A container that has one partition must take the same lock for it.
    for kept in [0, 1] {
        let alone = self::machine(&["unique_id 11\nlocation_id 8448", "unique_id 11\nlocation_id 8449"]);
        fs::remove_file(alone.0.path().join(format!("{NODES}/{}/properties", 2 - kept))).unwrap();
        assert_eq!(each(&alone.node(None), "uuid"), json!([uuids[kept]]));
    }
}

#[test]
fn cards_with_one_serial_number_go_by_their_addresses() {
    let node = machine(&["unique_id 11", "unique_id 11", "unique_id 12"]).node(None);
    assert_eq!(each(&node, "uuid"), json!(["0000:01:00.0", "0000:02:00.0", "GPU-000000000000000c"]));
}

#[test]
fn a_gpu_that_cannot_be_read_does_not_shift_the_indices_of_the_others() {
    let machine = machine(&["", ""]);
    let properties = machine.0.path().join(format!("{NODES}/1/properties"));
    fs::remove_file(&properties).and_then(|()| fs::create_dir(&properties)).unwrap();
    assert!(machine.complaint(None).contains("nodes/1/properties"));
}

#[test]
fn an_accelerator_that_its_driver_does_not_list_is_an_error() {
    let machine = machine(&[]);
    machine.plug_in("0000:3b:00.0", "0x1002", "0x120000");
    let driver = machine.0.path().join("sys/bus/pci/devices/0000:3b:00.0/driver");
    std::os::unix::fs::symlink("../../drivers/amdgpu", driver).unwrap();
    assert!(machine.complaint(None).contains("lists no GPU"));
}

#[test]
fn memory_of_processes_that_cannot_be_seen_is_unlisted() {
    let (machine, gib) = (machine(&["", ""]), |count: u64| (count << 30).to_string());
    machine.write("sys/bus/pci/devices/0000:01:00.0/mem_info_vram_used", &gib(60));
    machine.write(&format!("sys/class/kfd/kfd/proc/{}/vram_1000", std::process::id()), &gib(10));
    machine.write("sys/class/kfd/kfd/proc/4194305/vram_1000", &gib(50));
    let node = machine.node(None);
    // In a container this process is not listed either.
    let unlisted = if node["devices"][0]["processes"].is_null() { 60 } else { 50 };
    assert_eq!(each(&node, "unlisted_memory_mib"), json!([unlisted << 10, null]));
}

#[test]
fn utilisation_is_read_when_asked_for_and_only_from_a_whole_card_that_is_awake() {
    let machine = machine(&["", "", "", ""]);
    let card = |bus: u32, file: &str, text| {
        machine.write(&format!("sys/bus/pci/devices/0000:0{bus}:00.0/{file}"), text)
    };
    for bus in 1..=3 {
        card(bus, "gpu_busy_percent", "87");
        card(bus, "mem_info_vram_used", "3221225472");
    }
    card(2, "power/runtime_status", "suspended");
    card(3, "current_compute_partition", "DPX");
    assert_eq!(each(&machine.node(None), "utilisation_percent"), json!([null, null, null, null]));
    let no_nvidia = Double::new("mixed");
    let mut probe = Command::new(program_under_test("gpulock-probe"));
    probe.arg("--utilisation").arg("--sysfs").arg(machine.0.path().join("sys"));
    let probed = probe.arg("--library").arg(no_nvidia.set("node cards 0").library()).finish();
    let node = serde_json::from_str(probed.ok()).unwrap();
    assert_eq!(each(&node, "utilisation_percent"), json!([87, 0, null, null]));
    assert_eq!(each(&node, "memory_used_mib"), json!([3072, 3072, null, null]));
}
