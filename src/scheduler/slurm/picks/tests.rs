//! What the clusters in `tests/scenarios` cannot show: Slurm's `AutoDetect` needs the vendors' drivers.

use super::numbering::{GresNumbering, NumberingSource, mig_files};
use crate::model::node::{Device, Node};

/// In PCI order: a display card and three others, with minor numbers in another order.
fn cards() -> Node {
    let card = |((model, minor), index): ((&str, u32), u32)| Device {
        index,
        uuid: index.to_string(),
        model: model.into(),
        file: Some(format!("nvidia{minor}")),
        ..Device::default()
    };
    let cards = [("NVIDIA T400", 10), ("NVIDIA A100", 2), ("NVIDIA A10", 3), ("NVIDIA A100", 0)];
    Node { devices: cards.into_iter().zip(0..).map(card).collect(), ..Node::default() }
}

/// The UUID at each `IDX` on n1.
fn numbered(node: &Node, slurm_conf: &str, gres_conf: &str) -> (String, NumberingSource) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("slurm.conf"), slurm_conf).unwrap();
    std::fs::write(folder.path().join("gres.conf"), gres_conf).unwrap();
    let numbering = GresNumbering::read(&folder.path().join("slurm.conf"), "n1", "gpu", node).unwrap();
    (super::order(&numbering.units), numbering.source)
}

#[test]
fn detected_gpus_are_chosen_and_sorted_as_slurmd_does() {
    for (gres, gres_conf, order) in [
        ("gpu:4", "AutoDetect=nvml", "0,1,2,3"),
        ("gpu:4", "AutoDetect=nvidia", "3,1,2,0"),
        ("gpu:4", "NodeName=n1 AutoDetect=nvidia\nAutoDetect=nvml", "3,1,2,0"),
        ("gpu:3", "AutoDetect=nvml", "1,2,3"),
        ("gpu:a10:1,gpu:a100:2", "AutoDetect=nvml", "1,2,3"),
        ("gpu:2", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[3,10]", "0,2"),
        ("gpu:2", "AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu File=/dev/nvidia[3,10]", "2,0"),
        ("gpu:2", "Name=gpu MultipleFiles=/dev/null,/dev/nvidia3\nName=gpu File = /dev/nvidia0", "2,3"),
    ] {
        let slurm_conf =
            format!("NodeName=DEFAULT Gres={gres}\nNodeName=n0 Gres=gpu:1\nNodeName=n[1-2] CPUs=4");
        let expected = (order.to_owned(), NumberingSource::GresConf);
        assert_eq!(numbered(&cards(), &slurm_conf, gres_conf), expected, "{gres} {gres_conf}");
    }
}

#[test]
fn says_when_the_numbers_cannot_be_read_off() {
    let source = |slurm_conf, gres_conf| numbered(&cards(), slurm_conf, gres_conf).1;
    assert_eq!(source("NodeName=n1 Gres=gpu:8", "AutoDetect=nvml"), NumberingSource::PartlyDetected);
    assert_eq!(source("", "Name=gpu File=/dev/null,/dev/zero"), NumberingSource::DriverOrder);
}

#[test]
fn mig_instances_go_by_their_slots_and_files() {
    let mut node = cards();
    for (device, slot) in node.devices.iter_mut().zip(["13/0", "2/1", "2/0"]) {
        (device.index, device.file, device.mig_slot) = (0, Some("nvidia1".into()), Some(slot.into()));
    }
    assert_eq!(numbered(&node, "", "AutoDetect=nvml").0, "2,1,0,3");
    let minors =
        "gpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\ngpu1/gi2/ci1/access 158\ngpu11/gi2/access 1506\n";
    assert_eq!(
        mig_files(minors, "nvidia1", (2, 1)),
        ["nvidia-caps/nvidia-cap156", "nvidia-caps/nvidia-cap158"]
    );
}
