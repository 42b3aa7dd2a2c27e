//! What root's hooks do on either scheduler, with a stand-in for its answer.

use crate::support::nvml::Double;
use crate::support::{Sandbox, Start, lacks};
use std::os::unix::net::UnixDatagram;

fn logged(syslog: &UnixDatagram) -> String {
    let mut buffer = [0; 4096];
    syslog.set_nonblocking(true).unwrap();
    let line = || {
        syslog
            .recv(&mut buffer)
            .ok()
            .map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned() + "\n")
    };
    std::iter::from_fn(line).collect()
}

#[test]
fn a_node_without_gpus_fails_no_job_whatever_its_settings() {
    if lacks(&["root"]) {
        return;
    }
    for damage in
        ["echo resorce = 1 >>gpulock.toml", "echo 'job_wait = [' >>gpulock.toml", "chmod 666 gpulock.toml"]
    {
        let node = Sandbox::new(0);
        let mut prolog = node.root_hook("prolog", 7, 0);
        node.sh(damage).finish().ok();
        // With a file that it cannot believe, the hook falls back on the default pools, which must not be this machine's.
        let private =
            ["unshare", "--mount", "sh", "-c", "mount -t tmpfs -o mode=755 tmpfs /run && exec \"$@\"", "-"];
        for context in ["prolog_slurmd", "prolog_task", "epilog_slurmd"] {
            let hook = crate::support::under(&private, prolog.env("SLURM_SCRIPT_CONTEXT", context)).finish();
            assert_eq!((hook.ok(), &*hook.err), ("", ""), "{damage}, {context}");
        }
    }
}

#[test]
fn settings_that_break_under_a_job_stop_neither_its_tasks_nor_its_epilog() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    node.root_hook("prolog", 7, 2).finish().ok();
    node.set("resorce = 1");
    assert_eq!(node.devices_of_job(7).as_deref(), Some("0,1"));
    node.root_hook("epilog", 7, 2).finish().ok();
    assert_eq!((node.locks("jobs").len(), node.read("usage.jsonl").lines().count()), (0, 1));
    node.root_hook("prolog", 8, 2).finish().ok();
    assert!(node.told_to_job(8).contains("unknown key `resorce`"));
}

#[test]
fn a_shortage_names_every_gpu_in_the_way_and_failed_ones_first() {
    let double = Double::new("nvswitch");
    double.set("7 ecc_errors 2");
    let node = Sandbox::on(&double);
    let _holders: Vec<_> = (0..7).map(|_| node.hold("")).collect();
    let refused = node.try_run("");
    refused.fails(75, "now: GPU 7: uncorrected memory errors");
    for gpu in 0..7 {
        refused.fails(75, &format!("; GPU {gpu} held by"));
    }
}

#[test]
fn an_observing_hook_logs_what_it_would_do_and_touches_nobody() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("simulate = 2\nobserve = true");
    let syslog = UnixDatagram::bind(node.path("syslog")).unwrap();
    node.gpulock("drain 1").finish().ok();
    logged(&syslog);
    for job in [7, 8] {
        node.root_hook("prolog", job, 1).finish().ok();
        assert_eq!(node.told_to_job(job), "");
    }
    let log = logged(&syslog);
    assert!(log.contains("observing: granted job=7 node=n1 user=") && log.contains(" gpus=0 "), "{log}");
    assert!(log.contains("observing: refused job=8 node=n1: cannot get 1 GPU now: GPU 1: drained"), "{log}");
    assert_eq!(node.try_run("").ok(), "0");
    assert_eq!(node.sh("echo | $G load-sensor").finish().ok(), "begin\nend");

    // The trial ends while its job runs.
    node.write("gpulock.toml", &node.read("gpulock.toml").replace("observe = true", ""));
    [7, 8].into_iter().for_each(|job| _ = node.root_hook("epilog", job, 1).finish().ok());
    assert!(logged(&syslog).contains("observing: ended job=7"));
    assert_eq!((node.locks("jobs/.observed").len(), node.read("usage.jsonl").lines().count()), (0, 1));
}

#[test]
fn usage_sums_by_project_and_queue_and_names_jobs_as_their_scheduler_does() {
    let line = |job: u32, hours: u32, more: &str| {
        let devices = r#""devices":[{"index":0,"uuid":"GPU-a"}],"share":1.0"#;
        let times =
            format!(r#""start":{},"end":{},"ended":"epilog""#, job * 36000, job * 36000 + hours * 3600);
        format!(
            r#"{{"version":1,"node":"n1","scheduler":"slurm","job":{job},{more}"name":"x","user":"alice","uid":1,{devices},{times}}}"#
        )
    };
    let node = Sandbox::new(0);
    let lines = [
        line(8, 1, r#""id":"7_5","project":"=lab","queue":"long","#),
        line(9, 2, r#""project":"=lab","#),
        line(10, 4, ""),
    ];
    node.write("usage.jsonl", &(lines.join("\n") + "\n"));
    let report = |options: &str| node.gpulock(&format!("usage {options}")).finish().ok().to_owned();
    let rows = |options: &str| report(options).split_once('\n').unwrap().1.to_owned();
    assert_eq!(rows("--by account --csv"), ",1,4.0,,0.0\n'=lab,2,3.0,,0.0");
    assert_eq!(rows("--by partition --csv"), ",2,6.0,,0.0\nlong,1,1.0,,0.0");
    assert!(rows("--by job").starts_with("slurm      7_5 "), "{}", rows("--by job"));
    assert!(rows("--by job --csv").starts_with("slurm,8,,alice,x,1,1.0,,0.0,7_5\n"));
    assert!(report("--by job --json").contains(r#""id":"7_5""#));
}

#[test]
fn dcgm_finds_a_mig_job_under_its_gpu_instance() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(0);
    let instance = |slot: &str| {
        format!(
            r#"{{"uuid":"MIG-{}","index":0,"mig_parent":"GPU-a","mig_slot":"{slot}"}}"#,
            slot.replace('/', "-")
        )
    };
    let devices = ["2/0", "2/1", "7/0"].map(instance).join(",");
    node.write("node.json", &format!(r#"{{"devices":[{devices},{{"uuid":"GPU-b","index":1}}]}}"#));
    let settings = node
        .read("gpulock.toml")
        .replace("simulate = 0", &format!("simulate = {:?}", node.path("node.json")));
    node.write("gpulock.toml", &settings);
    node.set(&format!("dcgm_folder = {:?}", node.path("dcgm")));
    let mapping = || node.sh("cd dcgm && for name in $(ls); do echo $name:$(cat $name); done").finish().out;
    node.root_hook("prolog", 7, 4).finish().ok();
    assert_eq!(mapping(), "0.2:7\n0.7:7\n1:7\n");
    node.root_hook("epilog", 7, 4).finish().ok();
    assert_eq!(mapping(), "");
}
