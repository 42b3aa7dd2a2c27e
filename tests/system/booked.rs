//! `booked`, on saved answers of the real schedulers, and a prolog on the answers of those that cannot run here.

use crate::support::{Finished, Sandbox, Start};
use std::path::{Path, PathBuf};

/// `GPULOCK_TEST_CAPTURES` names a larger collection in the same layout.
fn captures(scheduler: &str) -> PathBuf {
    let own = || concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures").into();
    Path::new(&std::env::var("GPULOCK_TEST_CAPTURES").unwrap_or_else(|_| own())).join(scheduler)
}

fn index(scheduler: &str) -> Vec<Vec<String>> {
    let index = std::fs::read_to_string(captures(scheduler).join("index.tsv")).unwrap();
    index.lines().skip(1).map(|row| row.split('\t').map(String::from).collect()).collect()
}

fn booked(node: &Sandbox, options: &str, file: impl AsRef<Path>) -> Finished {
    node.gpulock(&format!("booked {options} --from")).arg(file.as_ref()).finish()
}

#[test]
fn the_task_tags_of_a_restarted_qmaster_are_read() {
    let node = Sandbox::new(0);
    let answer = std::fs::read_to_string(captures("grid-engine").join("gpu2-h_rt.xml")).unwrap();
    let restarted = answer.replace("ulong_sublist>", "JATASK:       4.>");
    assert_ne!(answer, restarted);
    node.write("answer", &restarted);
    assert_eq!(booked(&node, "--scheduler sge --job 4", "answer").ok(), "2");
}

#[test]
fn every_grid_engine_capture_is_read_right_or_refused_as_ambiguous() {
    let node = Sandbox::new(0);
    for row in index("grid-engine") {
        let [capture, job, slots, count, complex, ..] = &row[..] else { panic!("{row:?}") };
        node.write(
            "complexes",
            &format!("#name shortcut type relop requestable consumable default urgency\n{complex}\n"),
        );
        for form in ["xml", "txt"] {
            let options = format!("--scheduler sge --job {job} --slots {slots}");
            let file = captures("grid-engine").join(format!("{capture}.{form}"));
            let [alone, informed] =
                ["", "--complexes complexes"].map(|more| booked(&node, &format!("{options} {more}"), &file));
            if form == "txt" && capture.starts_with("newline") {
                informed.fails(1, "ambiguous");
                continue;
            }
            assert_eq!(informed.ok(), count, "{capture}.{form}");
            // No listing shows the complex's default, and the plain one does not say whether it is per slot.
            let answer = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
            if alone.err.contains("asks for no gpu") {
                assert!(!answer.contains("<CE_name>gpu<"), "{capture}.{form}");
                assert!(count == "0" || capture.starts_with("complex-default"), "{capture}.{form}");
                assert_eq!(alone.out.trim(), "0", "{capture}.{form}");
            } else if form == "txt" && slots != "1" && count != "0" {
                alone.fails(1, "--complexes");
            } else {
                assert_eq!(alone.ok(), count, "{capture}.{form}");
            }
        }
    }
}

#[test]
fn every_slurm_capture_is_read_right() {
    let node = Sandbox::new(0);
    for row in index("slurm") {
        let [capture, job, resource, counts, ..] = &row[..] else { panic!("{row:?}") };
        let files = ["txt", "json"].map(|form| captures("slurm").join(format!("{capture}.{form}")));
        assert!(files.iter().any(|file| file.exists()), "{capture}");
        for file in files.iter().filter(|file| file.exists()) {
            for (name, count) in counts.split(' ').filter_map(|count| count.split_once('=')) {
                let options = format!("--scheduler slurm --job {job} --resource {resource} --node {name}");
                assert_eq!(booked(&node, &options, file).ok(), count, "{}", file.display());
            }
        }
    }
}

#[test]
fn errors_cut_off_and_oversized_answers_are_never_zero() {
    let node = Sandbox::new(0);
    node.write("empty", "");
    node.write("cut", &include_str!("../captures/grid-engine/gpu2-h_rt.xml")[..900]);
    node.write("down", include_str!("../captures/grid-engine/no-qmaster.xml"));
    node.write("unknown", include_str!("../captures/grid-engine/unknown-job.xml"));
    node.write("cut-slurm", &include_str!("../captures/slurm/22.05/named-2.txt")[..600]);
    node.sh("truncate -s 17M large").finish().ok();
    for (scheduler, file, complaint) in [
        ("sge --job 4", "empty", "is empty"),
        ("sge --job 4", "cut", "cut off"),
        ("sge --job 4", "down", "qstat failed"),
        ("sge --job 4", "unknown", "knows no job"),
        ("sge --job 4", "large", "larger than 16 MiB"),
        ("sge --job 4", "missing", "No such file"),
        ("slurm --job 3", "empty", "is empty"),
        ("slurm --job 3", "cut-slurm", "cut off"),
        ("slurm --job 3", "/dev/zero", "larger than 16 MiB"),
    ] {
        let finished = booked(&node, &format!("--scheduler {scheduler}"), file);
        finished.fails(1, complaint);
        assert_eq!(finished.out, "");
    }
    node.set("qstat = 'sh -c yes'\nquery_timeout = '10m'");
    node.gpulock("booked --scheduler sge --job 4").finish().fails(1, "more than 1024 MiB");
}

/// What a job's script gets when qstat answers as Open Cluster Scheduler would.
fn prolog_in_open_cluster_scheduler(consumable: u32, tasks: &str) -> Finished {
    let node = Sandbox::new(4);
    node.set(&format!("qconf = 'false'\nqstat = 'sh -c \"cat {}\"'", node.path("answer").display()));
    node.write(
        "answer",
        &format!(
            "<?xml version='1.0'?>\n<detailed_job_info><djob_info><element><JB_job_number>9</JB_job_number>\
             <JB_owner>alice</JB_owner><JB_job_name>x</JB_job_name><JB_request_set_list><ulong_sublist>\
             <JRS_scope>0</JRS_scope><JRS_hard_resource_list><qstat_l_requests><CE_name>gpu</CE_name>\
             <CE_valtype>1</CE_valtype><CE_stringval>2</CE_stringval><CE_doubleval>2.000000</CE_doubleval>\
             <CE_consumable>{consumable}</CE_consumable></qstat_l_requests></JRS_hard_resource_list>\
             </ulong_sublist></JB_request_set_list>{tasks}</element></djob_info></detailed_job_info>\n"
        ),
    );
    node.sh(r#"eval "$($G prolog)" && echo $SGE_GPU"#).env("JOB_ID", "9").env("NSLOTS", "2").finish()
}

#[test]
fn open_cluster_schedulers_host_consumable_counts_once() {
    assert_eq!(prolog_in_open_cluster_scheduler(1, "").ok(), "0,1,2,3");
    assert_eq!(prolog_in_open_cluster_scheduler(3, "").ok().split(',').count(), 2);
}

#[test]
fn ids_that_an_rsmap_picked_are_given_as_they_are() {
    let granted = |ids: [&str; 2]| {
        let ids = ids.map(|id| {
            format!("<element><RESL_value>{id}</RESL_value><RESL_amount>1</RESL_amount></element>")
        });
        let tasks = format!(
            "<JB_ja_tasks><element><JAT_task_number>1</JAT_task_number><JAT_granted_resources_list><element>\
             <GRU_name>gpu</GRU_name><GRU_resource_map_list>{}</GRU_resource_map_list><GRU_host>n1.example.org\
             </GRU_host></element></JAT_granted_resources_list></element></JB_ja_tasks>",
            ids.concat()
        );
        prolog_in_open_cluster_scheduler(3, &tasks)
    };
    assert_eq!(granted(["3", "gpu1"]).ok(), "1,3");
    granted(["0", "7"]).fails(1, "the scheduler picked GPU 7");
}
