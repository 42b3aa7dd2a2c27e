//! The real programs on what Open Cluster Scheduler printed and spooled, for machines that cannot run it.

use crate::support::{Finished, Sandbox, Start};

fn capture(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/open-cluster-scheduler");
    std::fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

fn booked(node: &Sandbox, job: &str, answer: &str) -> Finished {
    node.write("answer", answer);
    node.gpulock(&format!("booked --scheduler sge --node node1 --job {job} --from answer")).finish()
}

#[test]
fn every_capture_is_read_right() {
    let node = Sandbox::new(0);
    for row in capture("index.tsv").lines().skip(1) {
        let [name, job, slots, count, complex, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let heading = "#name shortcut type relop requestable consumable default urgency";
        node.write("complexes", &format!("{heading}\n{complex}\n"));
        let job = format!("{job} --slots {slots}");
        assert_eq!(booked(&node, &job, &capture(&format!("{name}.xml"))).ok(), count, "{name}");
        let job = format!("{job} --complexes complexes");
        assert_eq!(booked(&node, &job, &capture(&format!("{name}.txt"))).ok(), count, "{name}");
    }
    booked(&node, "99", &capture("unknown-job.xml")).fails(1, "knows no job 99");
}

#[test]
fn damage_refuses_a_job_only_where_it_hides_the_booking() {
    let node = Sandbox::new(0);
    let answer = capture("rsmap.xml");
    let with = |old: &str, new: &str| {
        assert!(answer.contains(old), "{old}");
        booked(&node, "7", &answer.replace(old, new))
    };
    for (old, new) in [
        ("element>", "mail list>"),
        ("element>", ">"),
        ("</MR_host>", "</other>"),
        ("<VA_value>", "<VA_value><unclosed attribute='>"),
        ("<VA_value>", "<VA_value>a & b < c <!-- "),
        ("</JG_slots>", ""),
        ("</djob_info>", "</djob_info></never_opened><"),
    ] {
        assert_eq!(with(old, new).ok(), "2", "{new}");
    }
    with("</JRS_hard_resource_list>", "").fails(1, "damaged");
    with("RESL_value", "RESL_other").fails(1, "damaged");
}

#[test]
fn a_soft_request_books_nothing() {
    let soft = include_str!("../captures/grid-engine/soft-request.txt");
    assert_eq!(booked(&Sandbox::new(0), "77", soft).ok(), "0");
    assert_eq!(booked(&Sandbox::new(0), "77", &soft.replace("h_rt=600", "gpu=2")).ok(), "2");
}
