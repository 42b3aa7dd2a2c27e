use super::*;
use crate::model::booking::Picked;
use crate::scheduler::answer::samples::{as_saved, capture, index, text};
use qmaster::complex::{Complex, read_complex};

const JOB_1: TaskOnHost = TaskOnHost { job: 1, task: None, host: "node1", slots: 1, is_master: true };

fn complex(row: &str) -> Complex {
    let table = format!("#name shortcut type relop requestable consumable default urgency\n{row}\n# >#<");
    read_complex(table.as_bytes(), "gpu").unwrap()
}

fn booking(answer: impl AsRef<[u8]>, task_on_host: TaskOnHost) -> Result<Option<Booking>, AnswerError> {
    booking_by(None, answer.as_ref(), task_on_host)
}

fn booking_by(
    complex: Option<&Complex>,
    mut answer: &[u8],
    task: TaskOnHost,
) -> Result<Option<Booking>, AnswerError> {
    read(&mut answer, &task, "gpu")?.booking("gpu", &task, complex)
}

fn amount(answer: impl AsRef<[u8]>, task_on_host: TaskOnHost) -> Option<f64> {
    booking(answer, task_on_host).unwrap().map(|booking| booking.amount)
}

fn plain(requests: &str, rest: &str) -> String {
    format!(
        "=====\njob_number: 1\nowner: alice\n{requests}\nnotify: FALSE\njob_name: a\n{rest}\nscheduling info: -\n"
    )
}

fn xml(fields: &str) -> String {
    let job = format!("<element><JB_job_number>1</JB_job_number>{fields}</element>");
    format!("<?xml version='1.0'?>\n<detailed_job_info><djob_info>{job}</djob_info></detailed_job_info>")
}

/// Laid out as in Open Cluster Scheduler's source, like `task`.
fn request_set(scope: u8, amount: u8, consumable: u8) -> String {
    format!(
        "<ulong_sublist><JRS_scope>{scope}</JRS_scope><JRS_hard_resource_list><qstat_l_requests>\
         <CE_name>gpu</CE_name><CE_doubleval>{amount}.000000</CE_doubleval>\
         <CE_consumable>{consumable}</CE_consumable></qstat_l_requests></JRS_hard_resource_list></ulong_sublist>"
    )
}

fn task(number: u32, host: &str, id: &str, times: u64) -> String {
    format!(
        "<ulong_sublist><JAT_task_number>{number}</JAT_task_number><JAT_granted_resources_list><element>\
         <GRU_name>gpu</GRU_name><GRU_resource_map_list><element><RESL_value>{id}</RESL_value>\
         <RESL_amount>{times}</RESL_amount></element></GRU_resource_map_list><GRU_host>{host}</GRU_host>\
         </element></JAT_granted_resources_list></ulong_sublist>"
    )
}

fn ids(ids: &[&str]) -> Result<Option<Booking>, AnswerError> {
    let picked = Some(Picked::Ids(ids.iter().map(|&id| id.to_owned()).collect()));
    Ok(Some(Booking { amount: ids.len() as f64, picked, ..Booking::default() }))
}

#[test]
fn captures_read_right_however_saved_and_never_wrong_when_cut() {
    for row in index("grid-engine") {
        let task_on_host =
            TaskOnHost { job: row[1].parse().unwrap(), slots: row[2].parse().unwrap(), ..JOB_1 };
        let (booked, complex) = (row[3].parse().unwrap(), complex(&row[4]));
        let count =
            |answer: &[u8]| booking_by(Some(&complex), answer, task_on_host).map(|it| it.unwrap().amount);
        for name in ["xml", "txt"].map(|form| format!("grid-engine/{}.{form}", row[0])) {
            let answer = capture(&name);
            match count(&answer) {
                Err(AnswerError::Ambiguous(_)) if name.ends_with("newline-in-env-gpu1.txt") => {}
                result => assert_eq!(result, Ok(booked), "{name}"),
            }
            for saved in as_saved(&answer) {
                assert_eq!(count(&saved), count(&answer), "{name}");
            }
            for length in
                (0..answer.len()).step_by(if row[0] == "gpu2-h_rt" || name.ends_with("txt") { 1 } else { 97 })
            {
                assert_eq!(count(&answer[..length]).unwrap_or(booked), booked, "{name} cut at {length}");
            }
        }
    }
}

#[test]
fn markup_in_an_owners_text_stays_text() {
    let (answer, task) = (capture("grid-engine/markup.xml"), TaskOnHost { job: 7, ..JOB_1 });
    let report = read(&mut &answer[..], &task, "gpu").unwrap();
    assert!(report.name.starts_with("<a>&"), "{report:?}");
    assert_eq!((report.owner.as_str(), report.owner_uid), ("alice", Some(20001)));
    assert_eq!(amount(answer, task), Some(2.0));
}

#[test]
fn every_hard_request_is_kept_with_its_text_and_so_is_the_project() {
    let request = |name, text| format!("<a><CE_name>{name}</CE_name><CE_stringval>{text}</CE_stringval></a>");
    let requests = request("gpu_type", "a100") + &request("gpu_mem", "32G");
    for answer in [
        xml(&format!("<JB_hard_resource_list>{requests}</JB_hard_resource_list><JB_project>p</JB_project>")),
        plain("hard resource_list: gpu_type=a100,gpu_mem=32G\nsoft resource_list: fast=1", "project: p"),
    ] {
        let listing = read(&mut answer.as_bytes(), &JOB_1, "gpu").unwrap();
        let texts: Vec<_> =
            listing.requests.iter().map(|it| format!("{}={}", it.resource, it.text)).collect();
        assert_eq!(texts, ["gpu_type=a100", "gpu_mem=32G"]);
        assert_eq!(listing.project.as_deref(), Some("p"));
    }
}

#[test]
fn failures_are_never_zero() {
    assert_eq!(booking(capture("grid-engine/unknown-job.xml"), JOB_1), Err(AnswerError::UnknownJob(1)));
    assert_eq!(booking("Following jobs do not exist: \n1\n", JOB_1), Err(AnswerError::UnknownJob(1)));
    let refusal = booking(capture("grid-engine/no-qmaster.xml"), JOB_1);
    assert!(matches!(refusal, Err(AnswerError::Refused(why)) if why.contains("host \"node1\"")));
    assert_eq!(booking(" \n", JOB_1), Err(AnswerError::Empty("qstat")));
    assert!(matches!(booking("error: commlib error", JOB_1), Err(AnswerError::NotAListing(_))));
    assert!(matches!(booking(xml(&"<a>".repeat(100_000)), JOB_1), Err(AnswerError::Damaged(_))));
    for answer in [xml(""), plain("", "")] {
        let other = booking(answer, TaskOnHost { job: 2, ..JOB_1 });
        assert_eq!(other, Err(AnswerError::OtherJob { asked: 2, found: "1".to_owned() }));
    }
}

#[test]
fn asks_for_the_complex_only_when_it_matters() {
    let requesting = plain("hard resource_list: gpu=2", "");
    assert_eq!(amount(&requesting, JOB_1), Some(2.0));
    for (answer, task_on_host, requested) in [
        (&requesting, TaskOnHost { slots: 2, ..JOB_1 }, true),
        (&requesting, TaskOnHost { is_master: false, ..JOB_1 }, true),
        (&xml(""), JOB_1, false),
    ] {
        assert_eq!(booking(answer, task_on_host), Ok(None));
        let listing = read(&mut answer.as_bytes(), &task_on_host, "gpu").unwrap();
        assert_eq!(listing.requests_for("gpu").next().is_some(), requested);
    }
}

#[test]
fn each_kind_of_consumable_and_scope_books_its_own_way() {
    let sets = |sets: String| xml(&format!("<JB_request_set_list>{sets}</JB_request_set_list>"));
    for (answer, on_master, elsewhere) in [
        (sets(request_set(0, 2, 0)), 0.0, 0.0),
        (sets(request_set(0, 2, 1)), 6.0, 6.0),
        (sets(request_set(0, 2, 2)), 2.0, 0.0),
        (sets(request_set(0, 2, 3)), 2.0, 2.0),
        (sets(request_set(1, 4, 1) + &request_set(2, 1, 1)), 6.0, 3.0),
    ] {
        assert_eq!(amount(&answer, TaskOnHost { slots: 3, ..JOB_1 }), Some(on_master));
        assert_eq!(amount(&answer, TaskOnHost { slots: 3, is_master: false, ..JOB_1 }), Some(elsewhere));
    }
    let scoped = plain("master_hard_resource_list: gpu=4\nslave_hard_resource_list: gpu=1", "");
    let per_slot = complex("gpu g INT <= YES YES 0 0");
    let booked = booking_by(Some(&per_slot), scoped.as_bytes(), TaskOnHost { slots: 3, ..JOB_1 });
    assert_eq!(booked.unwrap().unwrap().amount, 6.0);
}

#[test]
fn resource_maps_are_read_for_this_task_and_host() {
    let tasks: String =
        (1..=10_000).map(|number| task(number, "NODE1.example.org", &format!("gpu{number}"), 1)).collect();
    let array =
        xml(&format!("<JB_env_list>{}</JB_env_list><JB_ja_tasks>{tasks}</JB_ja_tasks>", "x".repeat(1 << 20)));
    assert_eq!(booking(array, TaskOnHost { task: Some(9_999), ..JOB_1 }), ids(&["gpu9999"]));

    let one = |host, times| xml(&format!("<JB_ja_tasks>{}</JB_ja_tasks>", task(1, host, "0", times)));
    assert_eq!(booking(one("node1", 2), JOB_1), ids(&["0", "0"]));
    assert_eq!(booking(one("node10", 2), JOB_1), Ok(None));
    assert!(booking(one("node1", u64::MAX), JOB_1).is_err());

    let maps =
        "binding: NONE\nresource_map  1: gpu=node1=(0)\nresource_map  2: gpu=node2=(1),gpu=node1=(2 3)";
    assert_eq!(booking(plain("", maps), TaskOnHost { task: Some(2), ..JOB_1 }), ids(&["2", "3"]));
}

#[test]
fn forged_plain_lines_are_refused() {
    for forged in [
        plain("cwd: /a\nhard resource_list: gpu=3\nhard resource_list: h_rt=1", ""),
        plain("hard resource_list: arch=a\nb,gpu=2", ""),
        plain("cwd: /a\njob_name: b\nhard resource_list: gpu=2", ""),
        plain("", "env_list: X=a\nhard resource_list: gpu=3"),
        plain("", "env_list: X=a\nresource_map 1: gpu=node1=(0 1)\nbinding: NONE"),
    ] {
        assert!(matches!(booking(&forged, JOB_1), Err(AnswerError::Ambiguous(_))), "{forged}");
    }
}

#[test]
fn numbers_are_read_as_grid_engine_reads_them() {
    for (typed, meant) in [
        ("1K", 1024.0),
        ("1k", 1000.0),
        ("0x10", 16.0),
        ("08", 8.0),
        ("+2", 2.0),
        ("0:1:2", 62.0),
        (".5", 0.5),
    ] {
        assert_eq!(qmaster::value::amount(typed), Some(meant));
    }
    for typed in ["", "-1", "INFINITY", "nan", "a100", "1é", "1:2"] {
        assert!(qmaster::value::amount(typed).is_none(), "{typed}");
    }
}

#[test]
fn the_table_of_complexes_is_read_by_its_heading() {
    let table = text("grid-engine/qconf-sc.txt");
    for saved in as_saved(table.as_bytes()) {
        assert_eq!(read_complex(&saved, "gpu"), Ok(complex("gpu g INT <= YES YES 0 0")));
    }
    assert!(!read_complex(table.as_bytes(), "ngpus").unwrap().is_consumable());
    assert!(!read_complex(table.as_bytes(), "arch").unwrap().is_consumable());
    assert!(
        matches!(read_complex(table.as_bytes(), "s"), Err(AnswerError::Shortcut { name, .. }) if name == "slots")
    );
    for length in 0..table.find("\ngpu").unwrap() + 40 {
        assert!(read_complex(&table.as_bytes()[..length], "gpu").is_err(), "cut at {length}");
    }
    let reordered = b"#name shortcut default aapre consumable\ngpu g 2 NO HOST\n";
    assert_eq!(read_complex(reordered, "gpu"), Ok(complex("gpu g RSMAP <= YES HOST 2 0")));
}
