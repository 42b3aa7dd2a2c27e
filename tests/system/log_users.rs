//! `log_users`: holds that no root hook sees, from the grant to the report.

use crate::support::{ALICE, BOB, Sandbox, Start, lacks, under, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::time::SystemTime;

fn logging(gpus: usize) -> Sandbox {
    let node = Sandbox::with(&format!("simulate = {gpus}\nlog_users = true"));
    node.sh("mkdir -m 1777 users").finish().ok();
    node
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn lines(node: &Sandbox) -> Vec<Value> {
    node.sh("cat users/*").finish().out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn last_end(node: &Sandbox) -> u64 {
    lines(node).last().unwrap()["end"].as_u64().unwrap()
}

/// Waits until the last line has been kept current for `seconds` from now.
fn let_it_run(node: &Sandbox, seconds: u64) {
    let from = now();
    wait_until(|| last_end(node) >= from + seconds);
}

/// The processes that keep this node's lines current.
fn recorders(node: &Sandbox) -> Vec<Pid> {
    let settings = node.path("gpulock.toml").display().to_string();
    let has = |pid: &Pid, file: &str, text: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|it| it.contains(text))
    };
    let names = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw);
    pids.filter(|pid| has(pid, "comm", "gpu-usage-log") && has(pid, "cmdline", &settings)).collect()
}

/// Calls `end`, and checks that the last line ends then and that no process stays.
fn ends_with(node: &Sandbox, end: impl FnOnce()) {
    let_it_run(node, 3);
    let before = last_end(node);
    end();
    let after = now();
    wait_until(|| recorders(node).is_empty());
    assert!((before..=after + 2).contains(&last_end(node)), "{before} {after} {:?}", lines(node));
}

fn rows(node: &Sandbox, arguments: &str, columns: &[&str]) -> Value {
    let report = node.gpulock(&format!("usage --json {arguments}")).finish();
    let report: Value = serde_json::from_str(report.ok()).unwrap();
    let cells = |row: &Value| Value::from_iter(columns.iter().map(|column| row[column].clone()));
    report["rows"].as_array().unwrap().iter().map(cells).collect()
}

#[test]
fn a_command_is_logged_under_its_name_until_its_last_heir_ends() {
    let node = logging(2);
    let script = "sh -c 'echo $$; sleep 600 >&- 2>&- & echo $!'";
    let running = node.gpulock(&format!("run --gpus 2 --share 1/2 --name '=sweep 1' {script}")).start();
    assert_eq!(running.line(), running.pid().to_string());
    let heir = Pid::from_raw(running.line().parse().unwrap());
    running.finish().ok();
    let_it_run(&node, 1);
    recorders(&node).into_iter().for_each(|recorder| kill(recorder, Signal::SIGTERM).unwrap());
    ends_with(&node, || kill(heir, Signal::SIGKILL).unwrap());

    let seconds = last_end(&node) - lines(&node)[0]["start"].as_u64().unwrap();
    let hours = rows(&node, "", &["gpu_hours"])[0][0].as_f64().unwrap();
    assert_eq!((hours * 3600.0).round() as u64, seconds);
    for words in ["run --gpus 2 --name '=sweep 1' true", "launch -n 2 true", "run --gpus 0 env"] {
        node.gpulock(words).finish().ok();
    }
    assert_eq!(rows(&node, "--by name", &["name", "holds"]), json!([["=sweep 1", 2], ["true", 1]]));
    assert!(node.gpulock("usage --by job --csv").finish().ok().contains(",'=sweep 1,2,"));
}

#[test]
fn a_shell_is_logged_once_until_its_epilog_or_its_death() {
    for is_killed in [false, true] {
        let node = logging(1);
        let take = r#"eval "$($G prolog --gpus 1)""#;
        let script = format!(r#"{take}; {take}; $G run echo; read go; eval "$($G epilog)"; echo; read go"#);
        let mut shell = node.sh(&script).start();
        shell.line();
        ends_with(&node, || match is_killed {
            true => shell.signal_group(Signal::SIGKILL),
            false => drop((shell.send("go"), shell.line())),
        });
        assert_eq!(lines(&node).len(), 1);
    }
}

#[test]
fn work_that_outlives_its_shell_is_charged_for_its_own_gpus() {
    let node = logging(4);
    let script = r#"eval "$($G prolog --gpus 4)"; $G run sh -c 'echo $$; exec sleep 600 >&- 2>&-' & read go"#;
    let shell = node.sh(script).start();
    let work = Pid::from_raw(shell.line().parse().unwrap());
    shell.finish();
    wait_until(|| lines(&node).len() == 2);
    ends_with(&node, || kill(work, Signal::SIGKILL).unwrap());
    assert_eq!(Vec::from_iter(lines(&node).iter().map(|it| it["devices"].as_array().unwrap().len())), [4, 1]);
}

#[test]
fn a_container_that_is_killed_whole_loses_no_time() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = logging(1);
    let container = under(&["unshare", "--pid", "--kill-child", "--mount-proc"], &node.holder("")).start();
    container.line();
    ends_with(&node, || container.signal(Signal::SIGKILL));
}

#[test]
fn a_job_without_root_hooks_is_logged() {
    let node = logging(2);
    // This only sets the stand-in for scontrol up.
    node.root_hook("prolog", 7, 2);
    let job = node.sh(r#"eval "$($G prolog)"; echo; read go"#).env("SLURM_JOB_ID", "7").start();
    job.line();
    ends_with(&node, || drop(job.finish()));
    assert_eq!(rows(&node, "--by job", &["scheduler", "job", "holds"]), json!([["slurm", 7, 1]]));
}

#[test]
fn nobody_writes_in_anothers_name_or_spoils_the_report() {
    if lacks(&["root"]) {
        return;
    }
    let node = logging(1);
    let forged = json!({
        "version": 1, "node": "n1", "hold": "a", "name": "x", "user": "alice", "uid": ALICE, "project": "hers",
        "devices": [{"index": 0, "uuid": "GPU-a"}], "share": 1.0, "start": 1000, "end": 4600,
    });
    let junk = format!(
        r#"cd users; printf '%s\n' '{forged}' '{forged}' junk '{{"version":9}}' >{ALICE}.$(date -u +%Y-%m).jsonl
        echo '{forged}' | sed s/4600/99999999999999/ >future.jsonl; echo junk | gzip >packed.jsonl
        mkfifo pipe.jsonl; mkdir folder.jsonl; ln -s /dev/zero link.jsonl; truncate -s 100G sparse.jsonl"#
    );
    node.sh(&junk).user(BOB).finish().ok();
    assert_eq!(node.gpulock("run true").user(ALICE).finish().err, "");
    let name = |uid| {
        node.sh(&format!("id -nu {uid} 2>/dev/null || echo {uid}"))
            .finish()
            .ok()
            .lines()
            .last()
            .unwrap()
            .to_owned()
    };

    let files = node.sh("echo users/*").finish();
    for files in ["", "users users", files.ok()] {
        assert_eq!(rows(&node, files, &["user", "holds"]), json!([[name(BOB), 1], [name(ALICE), 1]]));
    }
    assert_eq!(rows(&node, "--by project", &["project"]), json!([[""]]));
    let warnings = node.gpulock("usage").user(ALICE).finish().err;
    assert!(
        warnings.lines().count() == 1 && warnings.contains(&format!("{}'s log", name(BOB))),
        "{warnings}"
    );
}

#[test]
fn copies_made_while_a_hold_ran_count_its_time_once_in_any_order() {
    let node = logging(1);
    let line = |end| {
        let devices = json!([{"index": 0, "uuid": "GPU-a"}]);
        json!({
            "version": 1, "node": "n1", "hold": "a", "name": "x", "user": "", "uid": 0,
            "devices": devices, "share": 1.0, "start": 3600, "end": end,
        })
    };
    for (copy, end) in [("early", 3600), ("late", 10_800)] {
        node.sh(&format!("mkdir -p {copy}/users; echo '{}' >{copy}/users/a.jsonl", line(end))).finish().ok();
    }
    for copies in ["early/users late/users", "late/users early/users late/users"] {
        assert_eq!(rows(&node, copies, &["gpu_hours"]), json!([[2.0]]));
    }
    node.gpulock("usage late").finish().fails(1, "Is a directory");
}

#[test]
fn a_full_disk_fails_no_command_and_the_line_follows_when_there_is_room() {
    if lacks(&["root", "unshare"]) {
        return;
    }
    let node = logging(1);
    node.write(
        "script",
        r#"mount -t tmpfs -o size=8k full users; head -c 8k /dev/zero >users/filler
        $G run sh -c 'rm users/filler; until grep -qs hold users/*; do sleep 0.1; done' && $G usage --csv"#,
    );
    let finished = node.sh("unshare --mount sh script").finish();
    finished.fails(0, "not in the usage log");
    assert!(finished.out.contains("\nroot,1,"), "{finished:?}");
}

#[test]
fn a_new_month_removes_only_ones_own_files_of_three_years_ago() {
    let node = logging(1);
    let file =
        |age| format!("users/$(id -u).$(date -u -d \"$(date -u +%Y-%m-15) {age} months ago\" +%Y-%m).jsonl");
    let (old, kept) = (file(37), format!("{} users/987654.2001-01.jsonl", file(36)));
    node.sh(&format!("touch {old} {kept}; $G run true && ls {kept} && ! test -e {old}")).finish().ok();
}

#[test]
fn doctor_says_how_to_turn_it_on_and_until_then_nothing_stays_behind() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(1);
    let (holder, _) = node.hold("");
    assert!(recorders(&node).is_empty() && !node.path("users").exists());
    holder.finish();
    let report = node.gpulock("doctor --scheduler none").finish().out;
    let mut fix = report.lines().skip_while(|line| !line.contains("holds are not logged")).skip(1);
    node.sh(fix.next().unwrap().trim().strip_prefix("$ ").unwrap()).finish().ok();
    node.set(fix.next().unwrap().split_once("set: ").unwrap().1);
    assert_eq!(node.gpulock("run true").user(ALICE).finish().err, "");
    assert_eq!(rows(&node, "", &["holds"]), json!([[1]]));
}
