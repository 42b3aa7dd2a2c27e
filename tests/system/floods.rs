//! What users, or a full disk, can do to a pool. Root's hooks still answer, and users are told the fix.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, lacks, under};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

/// Job 7 gets three of the four GPUs, and gives them back.
#[track_caller]
fn job_runs(node: &Sandbox, run: impl Fn(Command) -> crate::support::Finished) -> String {
    run(node.root_hook("prolog", 7, 3)).ok();
    let devices = node.devices_of_job(7).unwrap();
    assert_eq!(devices.split(',').count(), 3);
    run(node.root_hook("epilog", 7, 3)).ok();
    assert_eq!(node.locks("jobs"), [""; 0]);
    devices
}

fn plainly(mut command: Command) -> crate::support::Finished {
    command.finish()
}

fn as_alice(node: &Sandbox) -> Command {
    let mut command = node.holder("--no-wait");
    command.user(ALICE);
    command
}

/// A private mount namespace with a tmpfs on one of a sandbox's folders.
struct Tmpfs {
    keeper: Running,
    /// The folder, as this process can reach it.
    path: PathBuf,
}

impl Tmpfs {
    fn on(node: &Sandbox, folder: &str, options: &str) -> Tmpfs {
        let mount =
            node.sh(&format!("mount --mkdir -t tmpfs -o {options} tmpfs {folder} && echo && exec cat"));
        let keeper = under(&["unshare", "--mount"], &mount).start();
        keeper.line();
        Tmpfs { path: format!("/proc/{}/root{}", keeper.pid(), node.path(folder).display()).into(), keeper }
    }

    fn enter(&self, user: u32, command: &Command) -> Command {
        let (keeper, user) = (self.keeper.pid().to_string(), user.to_string());
        under(&["nsenter", "--mount", "--target", &keeper, "--setuid", &user, "--setgid", &user], command)
    }

    fn fill(&self) {
        assert!(fs::write(self.path.join("filler"), vec![1; 1 << 20]).is_err());
    }
}

#[test]
fn a_full_users_pool_stops_no_job_and_tells_users_what_to_do() {
    if lacks(&["root"]) {
        return;
    }
    for limit in ["size=64k", "size=64k,nr_inodes=3"] {
        let node = Sandbox::new(4);
        let tmpfs = Tmpfs::on(&node, "lock", limit);
        tmpfs.fill();
        let ask = || tmpfs.enter(ALICE, &node.holder("--no-wait --gpus all")).finish();
        ask().fails(125, "free some space");
        job_runs(&node, |hook| tmpfs.enter(0, &hook).finish());
        assert_eq!(fs::read_dir(tmpfs.path.join("pool")).unwrap().count(), 0);
    }
}

#[test]
fn a_full_jobs_pool_drains_no_node_and_epilog_still_releases() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let tmpfs = Tmpfs::on(&node, "jobs", "size=64k,mode=755");
    let hook = |step, job| _ = tmpfs.enter(0, &node.root_hook(step, job, 2)).finish().ok();
    let grants = || tmpfs.enter(0, &node.gpulock("status")).finish().ok().to_owned();
    hook("prolog", 7);
    tmpfs.fill();
    hook("prolog", 8);
    assert!(grants().contains("job 7") && !grants().contains("job 8"));
    hook("epilog", 7);
    hook("prolog", 9);
    assert!(!grants().contains("job 7") && grants().contains("job 9"));
}

#[test]
fn a_full_disk_for_the_usage_log_fails_no_job() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let syslog = UnixDatagram::bind(node.path("syslog")).unwrap();
    let tmpfs = Tmpfs::on(&node, "log", "size=64k");
    symlink("log/usage.jsonl", node.path("usage.jsonl")).unwrap();
    tmpfs.fill();
    job_runs(&node, |hook| tmpfs.enter(0, &hook).finish());
    assert!(messages(&syslog).contains("No space left"));
    fs::remove_file(tmpfs.path.join("filler")).unwrap();
    job_runs(&node, |hook| tmpfs.enter(0, &hook).finish());
    assert_eq!(fs::read_to_string(tmpfs.path.join("usage.jsonl")).unwrap().lines().count(), 1);
}

fn messages(syslog: &UnixDatagram) -> String {
    syslog.set_nonblocking(true).unwrap();
    let mut buffer = [0; 4096];
    std::iter::from_fn(|| {
        syslog.recv(&mut buffer).ok().map(|length| buffer[..length].escape_ascii().to_string())
    })
    .collect()
}

#[test]
fn a_hundred_thousand_junk_entries_stop_no_job() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let tmpfs = Tmpfs::on(&node, "lock/pool", "mode=1777");
    for number in 0..100_000 {
        let entry = tmpfs.path.join(format!("{}n1.junk.{number}", if number % 4 == 0 { "." } else { "" }));
        if number % 2 == 0 { File::create(entry).map(drop) } else { fs::create_dir(entry) }.unwrap();
    }
    job_runs(&node, |hook| tmpfs.enter(0, &hook).finish());
    assert_eq!(tmpfs.enter(ALICE, &node.holder("--no-wait --gpus all")).finish().ok(), "0,1,2,3");
}

/// Bob's locks of `device`, each with its own record that takes long to turn down: more than can be read in time.
fn flood(pool: &std::path::Path, device: &str) {
    let bait = format!("{{\"x\":[{}", "1,".repeat(125_000));
    for lock in (0..4000).map(|number| pool.join(format!("n1.{device}.{number}"))) {
        fs::create_dir(&lock).unwrap();
        fs::write(lock.join("record"), &bait).unwrap();
        std::os::unix::fs::chown(lock.join("record"), Some(BOB), None).unwrap();
    }
}

#[test]
fn one_users_flood_hides_nobody_elses_hold() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let tmpfs = Tmpfs::on(&node, "lock/pool", "mode=1777,size=2g");
    let alice = tmpfs.enter(ALICE, &node.holder("--only 2")).start();
    alice.line();
    flood(&tmpfs.path, "junk");
    assert_eq!(job_runs(&node, |hook| tmpfs.enter(0, &hook).finish()), "0,1,3");
    assert_eq!(tmpfs.enter(ALICE, &node.holder("--no-wait --gpus 3")).finish().ok(), "0,1,3");
}

#[test]
fn locks_that_there_is_no_time_to_read_count_as_held() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let device = node.status()["devices"][1]["uuid"].as_str().unwrap().to_owned();
    let tmpfs = Tmpfs::on(&node, "lock/pool", "mode=1777,size=2g");
    flood(&tmpfs.path, &device);
    assert_eq!(job_runs(&node, |hook| tmpfs.enter(0, &hook).finish()), "0,2,3");
    tmpfs.enter(ALICE, &node.holder("--no-wait --only 1")).finish().fails(75, "remove what is not a lock");
}

#[test]
fn anybody_reclaims_the_space_of_a_users_many_dead_locks() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let tmpfs = Tmpfs::on(&node, "lock/pool", "mode=1777,size=400k");
    let hold = || Some(tmpfs.enter(BOB, &node.holder("--share 1/200")).start()).inspect(|it| drop(it.line()));
    let sweep: Vec<_> = (0..100).flat_map(|_| hold()).collect();
    tmpfs.enter(ALICE, &node.holder("--share 1/4")).finish().fails(125, "shows whose locks are there");
    sweep.into_iter().for_each(|holder| drop(holder.finish()));
    assert_eq!(tmpfs.enter(ALICE, &node.holder("--no-wait")).finish().ok(), "0");
    fs::write(tmpfs.path.join("another-programs-file"), vec![1; 200 << 10]).unwrap();
    tmpfs.enter(BOB, &node.holder("--no-wait")).finish().ok();
    assert!(fs::read_dir(&tmpfs.path).unwrap().count() <= 4, "Bob's next request removes the rest");
}

#[test]
fn a_root_hook_that_was_stalled_still_respects_users_holds() {
    if lacks(&["root", "strace"]) {
        return;
    }
    let node = Sandbox::with("simulate = 1\njob_wait = 0");
    let _holder = node.hold("");
    let pool = node.path("lock/pool").display().to_string();
    let stall = ["strace", "-o", "/dev/null", "-P", &pool, "--inject=getdents64:delay_exit=1200ms:when=1"];
    under(&stall, &node.root_hook("prolog", 7, 1)).finish().ok();
    assert!(node.told_to_job(7).starts_with("print gpulock: cannot get 1 GPU now: GPU 0 held by"));
}

#[test]
fn a_user_who_keeps_the_mutex_stops_no_job_and_is_pointed_at() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let _holder = node.hold("--only 0");
    let hog = node.sh("exec 3<lock/pool; flock 3; echo; exec cat").user(BOB).start();
    hog.line();
    assert_eq!(job_runs(&node, plainly), "1,2,3");
    as_alice(&node).finish().fails(125, "find it with lslocks");
    node.sh("flock -n jobs/.mutex true").user(BOB).finish().fails(66, "Permission denied");
}

#[test]
fn junk_links_and_fifos_among_the_locks_mislead_nobody() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    let _holder = node.hold("--only 0");
    // A true lock of all four GPUs, out of the pool, for the links to point at.
    let _elsewhere = node.hold("--pool elsewhere --gpus all");
    let bait = node.locks("elsewhere");
    let plant = format!(
        "cd lock/pool; bait=../../elsewhere/{lock}
         ln -s $bait {lock}0; mkfifo {lock}1; echo junk >{lock}2
         mkdir {lock}3 {lock}4 {lock}5 {lock}6 {lock}7 {lock}8 {lock}9
         ln -s ../$bait/record {lock}3/record; ln -s /dev/zero {lock}4/record; mkfifo {lock}5/record
         mkdir {lock}6/record; truncate -s 1T {lock}7/record; head -c 99 $bait/record >{lock}8/record
         chmod 0 {lock}9; mkdir -m 1777 queue; mkfifo queue/0.....; ln -s /dev/zero queue/1.....",
        lock = bait[0]
    );
    node.sh(&format!("set -e; {plant}")).user(BOB).finish().ok();
    assert_eq!(job_runs(&node, plainly), "1,2,3");
    for user in [ALICE, BOB, 0] {
        assert_eq!(node.holder("--no-wait --gpus 3").user(user).finish().ok(), "1,2,3");
    }
    assert!(bait.iter().all(|lock| node.path(&format!("elsewhere/{lock}/record")).exists()));
}

#[test]
fn a_users_pool_or_queue_that_is_no_open_folder_stops_no_job_and_users_get_the_fix() {
    if lacks(&["root"]) {
        return;
    }
    for damage in ["ln -s ../jobs", "touch", "mkfifo", "mkdir -m 700"] {
        for (preparation, path) in [("", "lock/pool"), ("mkdir -m 1777 lock/pool;", "lock/pool/queue")] {
            let node = Sandbox::new(4);
            node.sh(&format!("{preparation} {damage} {path}")).user(BOB).finish().ok();
            job_runs(&node, plainly);
            let refused = as_alice(&node).finish();
            refused.fails(125, "as root, ");
            let (advice, fix) = refused.err.split_once("run: ").unwrap();
            if advice.contains("remove it") {
                fs::remove_file(node.path(path)).unwrap();
            }
            node.sh(fix).finish().ok();
            as_alice(&node).finish().ok();
        }
    }
}

#[test]
fn root_believes_nothing_in_a_jobs_pool_that_others_can_change() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    node.write("roots", "");
    node.sh("mkdir -m 777 jobs").finish().ok();
    let originals = format!(r#"{{{:?}: {{"group": {BOB}, "mode": 438}}}}"#, node.path("roots"));
    node.write("jobs/.confined.json", &originals);
    node.root_hook("epilog", 7, 1).finish().ok();
    node.sh("echo >roots").user(BOB).finish().fails(2, "Permission denied");
}

#[test]
fn a_request_too_long_for_a_record_is_refused() {
    let (node, half) = (Sandbox::new(1), "0,".repeat(50_000) + "0");
    let ask =
        format!("prolog --gpus 1 --pid {} --only {half} --only {half} --only {half}", std::process::id());
    node.gpulock(&ask).finish().fails(1, "too large");
}
