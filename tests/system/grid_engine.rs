//! The real programs on what Open Cluster Scheduler printed and spooled, for machines that cannot run it.

use crate::support::{ALICE, Finished, Running, Sandbox, Start, lacks, under, wait_until};
use nix::sys::signal::Signal;
use std::io::Write;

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
        ("</VA_value>", ""),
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

#[test]
fn the_largest_array_is_read_in_little_memory() {
    const TASKS: u32 = 75_000;
    let node = Sandbox::new(4);
    let answer = capture("rsmap.xml");
    let (head, rest) = answer.split_once("<JB_ja_tasks>").unwrap();
    let (task, tail) = rest.split_once("</JB_ja_tasks>").unwrap();
    let mut file = std::fs::File::create(node.path("array")).unwrap();
    write!(file, "{head}<JB_ja_tasks>").unwrap();
    for number in 1..=TASKS {
        let task = task.replace("<JAT_task_number>1<", &format!("<JAT_task_number>{number}<"));
        let task = if number == TASKS { task.replace("<RESL_amount>1<", "<RESL_amount>2<") } else { task };
        file.write_all(task.as_bytes()).unwrap();
    }
    write!(file, "</JB_ja_tasks>{tail}").unwrap();
    assert!(file.metadata().unwrap().len() > 100 << 20);

    node.set(&format!("qstat = 'sh -c \"cat {}\"'\nquery_timeout = '10m'", node.path("array").display()));
    node.set("qconf = 'false'");
    let within_16_mib = |script: &str| node.sh(&format!("ulimit -d 16384; {script}")).finish();
    for source in ["", "--from array"] {
        let script = format!("$G booked --scheduler sge --node node1 --job 7.{TASKS} {source}");
        assert_eq!(within_16_mib(&script).ok(), "4");
    }
    let script = r#"export JOB_ID=7 SGE_TASK_ID=74999; eval "$($G prolog --node node1)" && echo $SGE_GPU"#;
    assert_eq!(within_16_mib(script).ok(), "1,2");
}

/// An execution host whose qstat and qconf replay captures.
fn execution_host(settings: &str) -> Sandbox {
    let node = Sandbox::new(4);
    let replay = |name| format!("{name} = 'sh -c \"cat {}\"'", node.path(name).display());
    let folder = node.path("dev");
    node.set(&format!("{}\n{}\ndevice_folder = {folder:?}\n{settings}", replay("qstat"), replay("qconf")));
    node.sh("cp /bin/sh sge_shepherd; mkdir dev; touch dev/nvidia0 dev/nvidia1 dev/nvidia2 dev/nvidia3")
        .finish()
        .ok();
    node.write("qconf", "complex_values gpu=4(0-3)\n");
    node
}

/// A job's folder, with a shell in the place of its shepherd.
struct SpooledJob<'a> {
    node: &'a Sandbox,
    folder: String,
    shepherd: Running,
}

impl<'a> SpooledJob<'a> {
    /// qstat gives `answer`, as if it were about job `number`.
    fn new(node: &'a Sandbox, number: u32, answer: &str, config: &str) -> Self {
        let answer = capture(answer);
        let numbered = answer.lines().find(|line| line.contains("<JB_job_number>")).unwrap();
        node.write("qstat", &answer.replace(numbered, &format!("<JB_job_number>{number}</JB_job_number>")));
        let folder = format!("active_jobs/{number}.1");
        node.sh(&format!("mkdir -p {folder}")).finish().ok();
        node.write(&format!("{folder}/config"), config);
        node.write(&format!("{folder}/environment"), "");
        node.write(&format!("{folder}/pe_hostfile"), "node1 1 all.q@node1 UNDEFINED\n");
        let mut shepherd = node.program(node.path("sge_shepherd"));
        shepherd.current_dir(node.path(&folder)).env("SGE_JOB_SPOOL_DIR", node.path(&folder));
        SpooledJob { node, folder, shepherd: shepherd.start() }
    }

    /// The status of a command that the shepherd runs, and after it what the command said.
    fn run(&mut self, command: &str) -> String {
        self.shepherd.send(&format!("{command} </dev/null >said 2>&1; echo $? $(cat said)"));
        self.shepherd.line()
    }

    /// Runs the prolog, and gives the job's `CUDA_VISIBLE_DEVICES`.
    #[track_caller]
    fn start(&mut self) -> String {
        assert_eq!(self.run("$G prolog"), "0");
        let environment = self.node.read(&format!("{}/environment", self.folder));
        environment.lines().find_map(|line| line.strip_prefix("CUDA_VISIBLE_DEVICES=")).unwrap().to_owned()
    }

    fn kill_shepherd(&mut self) {
        self.shepherd.signal(Signal::SIGKILL);
        self.shepherd.wait();
    }
}

/// Tests run side by side and see each other's processes, so each gives its jobs another group.
fn config_with_group(group: u32) -> String {
    capture("gpu2.config").replace("add_grp_id=65000", &format!("add_grp_id={group}"))
}

/// With the lines that execd adds under systemd, where its source has them. The capture is from a build without.
fn config_under_systemd(scope: &str, devices: &str) -> String {
    let lines = format!("enable_systemd=1\nsystemd_slice=ocs-jobs.slice\nsystemd_scope={scope}");
    config_with_group(0).replace("mail_list=", &format!("{lines}\ndevices_allow={devices}\nmail_list="))
}

/// `config`, had the owner put a newline and `lines` at the end of an output path and of an argument.
fn forged(config: &str, lines: &str) -> String {
    ["stdout_path=/home/alice\n", "job_arg1=int2\n"]
        .iter()
        .fold(config.to_owned(), |config, line| config.replace(line, &format!("{line}{lines}\n")))
}

/// A process of alice's, which lives until it is dropped.
fn work(node: &Sandbox, group: u32) -> Running {
    let mut command = node.program("setpriv");
    command.args(format!("--reuid {ALICE} --regid {ALICE} --groups {group}").split(' '));
    let work = command.args(["sh", "-c", "echo; exec cat"]).start();
    work.line();
    work
}

fn held(states: &str) -> usize {
    states.matches("held").count()
}

#[test]
fn a_hold_outlives_its_shepherd_while_a_process_has_the_jobs_group() {
    if lacks(&["root", "setpriv"]) {
        return;
    }
    let node = execution_host("");
    let mut job =
        SpooledJob::new(&node, 1, "gpu2.xml", &forged(&config_with_group(61001), "add_grp_id=61002"));
    job.start();
    let (own, _other) = (work(&node, 61001), work(&node, 61002));
    job.kill_shepherd();
    assert_eq!(held(&node.states()), 2);
    own.finish();
    assert_eq!(held(&node.states()), 0);
}

/// The devices' states, where a made-up file says that `process` is in `cgroup`.
fn states_with(node: &Sandbox, process: &Running, cgroup: &str) -> String {
    node.write("cgroup", &format!("0::{cgroup}\n"));
    let script = format!("mount --bind cgroup /proc/{}/cgroup && $G status", process.pid());
    under(&["unshare", "--mount"], &node.sh(&script)).finish().ok().to_owned()
}

#[test]
fn a_hold_outlives_its_shepherd_while_the_jobs_scope_has_a_process() {
    if lacks(&["root", "setpriv", "unshare"]) {
        return;
    }
    let node = execution_host("");
    let config = forged(&config_under_systemd("ocs.1.scope", ""), "systemd_scope=init.scope");
    let mut job = SpooledJob::new(&node, 1, "gpu2.xml", &config);
    job.start();
    let process = work(&node, ALICE);
    job.kill_shepherd();
    for (cgroup, count) in [
        ("/ocs.slice/ocs-jobs.slice/ocs.1.scope", 2),
        ("/ocs.slice/ocs-jobs.slice/ocs.1.scope/made-by-the-job", 2),
        ("/ocs.slice/ocs-jobs.slice/ocs.11.scope", 0),
        ("/init.scope", 0),
        ("/user.slice/user-20001.slice/user@20001.service/app.slice/ocs.1.scope", 0),
    ] {
        assert_eq!(held(&states_with(&node, &process, cgroup)), count, "{cgroup}");
    }
}

#[test]
fn a_prolog_that_is_not_roots_is_noticed() {
    if lacks(&["root", "setpriv"]) {
        return;
    }
    let node = execution_host("");
    for (number, config) in [(1, config_with_group(61003)), (2, config_under_systemd("ocs.2.scope", ""))] {
        let mut job = SpooledJob::new(&node, number, "gpu2.xml", &config);
        let said = job.run(&format!("setpriv --reuid {ALICE} --regid {ALICE} --clear-groups $G prolog"));
        assert!(said.starts_with("1 ") && said.contains("must run as root"), "{said}");
    }
}

#[test]
fn an_isolated_job_is_told_the_uuids_of_the_cards_that_it_can_open() {
    if lacks(&["root"]) {
        return;
    }
    // The device files are numbered against the order of the cards.
    let node = execution_host("");
    let card = |index| {
        let names = format!(r#""uuid":"GPU-{index}{index}","file":"nvidia{}""#, 3 - index);
        format!(r#"{{"index":{index},{names},"model":"A100"}}"#)
    };
    node.write("cards", &format!(r#"{{"devices":[{}]}}"#, [0, 1, 2, 3].map(card).join(",")));
    let simulate = format!("simulate = {:?}", node.path("cards"));
    node.write("gpulock.toml", &node.read("gpulock.toml").replace("simulate = 4", &simulate));

    let devices = "/dev/nvidia0=rw;/dev/nvidiactl=rw";
    for (number, config, told) in [
        (1, config_under_systemd("ocs.1.scope", devices), "GPU-33"),
        (2, config_under_systemd("ocs.2.scope", "/dev/nvidia0:rw;/dev/nvidiactl:rw"), "GPU-33"),
        (3, config_under_systemd("ocs.3.scope", ""), "0"),
        (4, forged(&config_with_group(61005), &format!("enable_systemd=1\ndevices_allow={devices}")), "0"),
    ] {
        let mut job = SpooledJob::new(&node, number, "repeated.xml", &config);
        assert_eq!(job.start(), told, "job {number}");
        assert_eq!(job.run("$G epilog"), "0");
    }
}

#[test]
fn jobs_share_a_card_only_if_the_map_repeats_its_id() {
    if lacks(&["root"]) {
        return;
    }
    let node = execution_host("job_wait = '0s'");
    let job = |number| SpooledJob::new(&node, number, "repeated.xml", &config_with_group(61010 + number));
    let mut whole = job(1);
    assert_eq!(whole.start(), "0");
    assert!(job(2).run("$G prolog").starts_with("99 "));
    assert_eq!(whole.run("$G epilog"), "0");

    node.write("qconf", &capture("repeated.qconf-se"));
    let mut first = job(3);
    assert_eq!(first.start(), "0");
    node.try_run("--only 0 --share 1/2").fails(75, "GPU 0");
    let mut second = job(4);
    assert_eq!(second.start(), "0");
}

#[test]
fn a_whole_listing_counts_however_qstat_ends_and_qstat_is_not_left_running() {
    for (ending, timeout) in [("exit 1", "10m"), ("exec sleep 600", "2s")] {
        let node = Sandbox::new(4);
        node.write("answer", include_str!("../captures/grid-engine/gpu2-h_rt.xml"));
        let script = format!("cd {}; echo $$ >pid; cat answer; {ending}", node.path("").display());
        node.set(&format!("qstat = ['sh', '-c', '{script}']\nquery_timeout = '{timeout}'"));
        let told = node.sh(r#"export JOB_ID=4; eval "$($G prolog)" && echo $SGE_GPU"#).finish();
        assert_eq!(told.ok().split(',').count(), 2);
        let stat = format!("/proc/{}/stat", node.read("pid").trim());
        wait_until(|| std::fs::read_to_string(&stat).ok().is_none_or(|it| it.contains(") Z ")));
    }
}

#[test]
fn a_task_on_another_host_learns_its_slots_from_qstat() {
    let node = execution_host("");
    // A job that names no GPU, and books the complex's default for each of its two slots on node2.
    node.write("qstat", &capture("per-host.xml").replace(">gpu<", ">other<"));
    node.write("qconf", "#name shortcut consumable default\ngpu gpu YES 1\n");
    node.sh("mkdir -p active_jobs/2.1/1.node2").finish().ok();
    let config = capture("gpu2.config").replace("host=node1", "host=node2");
    node.write("active_jobs/2.1/1.node2/config", &config.replace("host_slots=1", "host_slots=0"));
    let mut task = node.gpulock("starter -- printenv SGE_GPU");
    let told = task.env("SGE_JOB_SPOOL_DIR", node.path("active_jobs/2.1/1.node2")).finish();
    assert_eq!(told.ok().split(',').count(), 2);
}
