//! `gpulock usage`.

use crate::support::{Finished, Sandbox, Start, lacks};
use serde_json::{Value, json};

/// Every later release must read this line.
const VERSION_1: &str = include_str!("../formats/usage-v1.jsonl");
/// 2027-01-01T00:00Z, when that hold began. It lasted four hours.
const NEW_YEAR: u64 = 1_798_761_600;
const HOUR: u64 = 3600;

/// That line, with some fields changed.
fn line(changes: Value) -> String {
    let mut entry: Value = serde_json::from_str(VERSION_1).unwrap();
    entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{entry}\n")
}

fn jobs(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|job| line(json!({ "job": job }))).collect()
}

fn with_log(text: &str) -> Sandbox {
    let node = Sandbox::new(2);
    node.write("usage.jsonl", text);
    node
}

#[track_caller]
fn report(node: &Sandbox, options: &str) -> Value {
    let mut usage = node.gpulock(&format!("usage --json {options}"));
    serde_json::from_str(usage.env("TZ", "CET-1").finish().ok()).unwrap()
}

#[test]
fn reads_the_first_format_in_each_form() {
    let node = with_log(VERSION_1);
    let printed = |options| node.gpulock(options).finish().ok().to_owned();
    assert_eq!(
        printed("usage"),
        "USER     HOLDS  GPU-HOURS  KWH\nalice    1      4.00       >=0.500\n(total)  1      4.00       >=0.500"
    );
    assert_eq!(
        printed("usage --by device --csv"),
        "node,index,uuid,holds,gpu_hours,energy_kwh,metered_gpu_hours\nn1,0,GPU-a,1,2.0,0.5,2.0\nn1,2,GPU-c,1,2.0,,0.0"
    );
    assert_eq!(
        report(&node, "--by job")["rows"],
        json!([{"scheduler": "sge", "job": 4711, "id": "4711.3", "task": 3, "user": "alice", "name": "train",
            "holds": 1, "gpu_hours": 4.0, "energy_kwh": 0.5, "metered_gpu_hours": 2.0}])
    );
}

#[test]
fn reads_what_the_hooks_write() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(4);
    assert_eq!(report(&node, "")["rows"], json!([]));
    for step in ["prolog", "epilog"] {
        node.root_hook(step, 7, 2).finish().ok();
    }
    let row = &report(&node, "--by job --since 1h")["rows"][0];
    assert_eq!((&row["job"], &row["holds"], &row["energy_kwh"]), (&json!(7), &json!(1), &Value::Null));
    assert_eq!(report(&node, "--by device")["rows"].as_array().unwrap().len(), 2);
    assert_eq!(report(&node, "--until '1h ago'")["rows"], json!([]));
}

#[test]
fn a_job_adds_up_over_nodes() {
    let node = with_log(&(line(json!({"job": 1, "user": "bob"})) + VERSION_1));
    node.write("n2", &line(json!({"node": "n2", "share": 1})));
    let output = node.sh("$G usage --by job --csv usage.jsonl - <n2 | cut -d, -f2,6,7").finish();
    assert_eq!(output.ok().lines().skip(1).collect::<Vec<_>>(), ["1,1,4.0", "4711,2,12.0"]);
    let users = &report(&node, "n2 usage.jsonl")["rows"];
    assert_eq!([&users[0]["gpu_hours"], &users[1]["gpu_hours"]], [12.0, 4.0]);
}

#[test]
fn a_hold_that_crosses_an_edge_counts_in_proportion() {
    let node = with_log(VERSION_1);
    for (period, hours) in [
        ("--since '2027-01-01 02:00'", 3.0),
        ("--until '2027-01-01 02:00'", 1.0),
        ("--since 2027-01-01T01:00Z --until 2027-01-01T05:00+02:00", 2.0),
        ("--since 2027-01-01 --until 2027-01-02", 4.0),
    ] {
        let total = &report(&node, period)["total"];
        assert_eq!(
            (&total["gpu_hours"], &total["energy_kwh"]),
            (&json!(hours), &json!(hours / 8.0)),
            "{period}"
        );
    }
    let after = report(&node, "--since 2027-01-01T04:00Z");
    assert_eq!((&after["rows"], &after["since"]), (&json!([]), &json!("2027-01-01T05:00:00+01:00")));

    node.write("usage.jsonl", &line(json!({"end": NEW_YEAR - HOUR})));
    assert_eq!(report(&node, "")["total"]["gpu_hours"], 0.0);
}

#[test]
fn an_unclear_period_is_refused() {
    let node = with_log(VERSION_1);
    for time in ["01/02/2027", "2027-02-30", "7", "''"] {
        node.gpulock(&format!("usage --since {time}")).finish().fails(2, "give a date");
    }
    node.gpulock("usage --since 2027-01-01 --until 2027-01-01").finish().fails(2, "earlier than --until");
    node.gpulock("usage --since 2027-01-01").env("TZ", "Nowhere/Land").finish().fails(2, "time zone");
}

#[test]
fn users_text_stays_text() {
    let name = "=1+1,\"\n\u{1b}[2J\u{9b}\u{202e}";
    let node = with_log(&line(json!({"name": name, "user": " @bob;-1"})));
    for form in ["", "--csv", "--json"] {
        let output = node.gpulock(&format!("usage --by job {form}")).finish();
        assert!(output.ok().chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{output:?}");
    }
    let csv = node.gpulock("usage --by job --csv").finish();
    assert!(csv.ok().contains(r#",' @bob;'-1,"'=1+1,""\n"#), "{csv:?}");
    assert_eq!(report(&node, "--by job")["rows"][0]["name"], name);
}

#[test]
fn a_line_cut_off_anywhere_is_skipped_and_named() {
    let whole = line(json!({"job": 1, "name": "größe"}));
    let mut log = VERSION_1.as_bytes().to_vec();
    for length in 1..whole.len() - 1 {
        log.extend(whole.bytes().take(length).chain(*b"\n"));
    }
    log.extend(b"\0\0\0\n");
    let node = with_log("");
    std::fs::write(node.path("usage.jsonl"), [&log, whole.as_bytes()].concat()).unwrap();
    let output = node.gpulock("usage --csv").finish();
    assert!(output.ok().ends_with("alice,2,8.0,1.0,4.0"), "{output:?}");
    assert!(output.err.contains("usage.jsonl, line 2: skipped"), "{output:?}");
    assert!(output.err.ends_with(&format!("skipped {} lines in all\n", whole.len() - 1)), "{output:?}");
}

#[test]
fn what_it_cannot_count_is_an_error() {
    for (text, message) in [
        (line(json!({"version": 2})), "line 2: a newer gpulock wrote this in format 2"),
        ("{\"version\":3,\"node\":[]}".into(), "line 2: a newer gpulock"),
        ("user,hours".into(), "line 2: this is no line of a usage log"),
        ("{\"version\":1}".into(), "missing field `node`"),
        (line(json!({"share": 7})), "its share is 7"),
        (VERSION_1.replace("1800000.0", "-1"), "a device used -1.0 J"),
        (VERSION_1.replace("1800000.0", "1e308"), "a device used 1e308 J"),
    ] {
        let output = with_log(&(jobs(0..1) + &text)).gpulock("usage").finish();
        output.fails(1, message);
        assert_eq!(output.out, "");
    }
    with_log("").gpulock("usage /dev/zero").finish().fails(1, "too long");
    with_log("").gpulock("usage missing").finish().fails(1, "cannot read missing");
}

#[test]
fn a_log_given_twice_does_not_count_twice() {
    let node = with_log(&jobs(0..9));
    node.write("head", &jobs(0..4));
    node.write("tail", &jobs(6..12));
    for script in [
        "$G usage usage.jsonl usage.jsonl",
        "$G usage usage.jsonl head",
        "$G usage usage.jsonl tail",
        "$G usage tail usage.jsonl",
        "cat usage.jsonl usage.jsonl | $G usage -",
        "sort usage.jsonl tail | $G usage -",
    ] {
        node.sh(script).finish().fails(1, "would count twice");
    }
    assert!(node.sh("sort -u usage.jsonl head tail | $G usage --csv -").finish().ok().contains(",12,48.0,"));
}

/// Job `number`'s hour on one whole GPU. Each begins when the one before has ended.
fn hours(numbers: std::ops::Range<u64>) -> String {
    let hold = |job| {
        let (start, devices) = (NEW_YEAR + job * HOUR, json!([{"index": 0, "uuid": "GPU-a"}]));
        line(json!({"job": job, "devices": devices, "share": 1, "start": start, "end": start + HOUR}))
    };
    numbers.map(hold).collect()
}

#[test]
fn a_copy_of_any_part_is_refused_in_any_order_and_both_places_are_named() {
    let node = with_log(&hours(0..100));
    node.write("excerpt", &hours(30..71));
    node.write("early", &hours(0..60));
    node.write("late", &hours(40..100));
    node.write("one", &hours(50..51));
    node.write("renamed", &hours(50..51).replace("train", "hidden").replace(',', ", "));
    let copies = [["usage.jsonl", "excerpt"], ["early", "late"], ["excerpt", "one"], ["excerpt", "renamed"]];
    for files in
        copies.into_iter().flat_map(|[one, other]| [format!("{one} {other}"), format!("{other} {one}")])
    {
        node.gpulock(&format!("usage {files}")).finish().fails(1, "would count twice");
        for merge in ["cat", "tac", "shuf --random-source=gpulock", "sort"] {
            let output = node.sh(&format!("cat {files} | {merge} | $G usage -")).finish();
            output.fails(1, "would count twice");
            assert_eq!(output.out, "");
        }
    }
    node.gpulock("usage usage.jsonl excerpt")
        .finish()
        .fails(1, "excerpt, line 1: this repeats usage.jsonl, line 31,");
    let merged = node.sh("sort -u early late excerpt one | $G usage --csv -").finish();
    assert!(merged.ok().ends_with("alice,100,100.0,,0.0"), "{merged:?}");
}

#[test]
fn a_repeat_outside_the_period_does_not_matter() {
    let node = with_log(&(hours(0..2) + &hours(0..10)));
    assert_eq!(report(&node, "--since 2027-01-01T02:00Z")["total"]["gpu_hours"], 8.0);
}

#[test]
fn holds_that_differ_in_any_way_all_count() {
    let others = [
        json!({"ended": "reclaimed"}),
        json!({"scheduler": "slurm"}),
        json!({"user": "bob", "uid": 20002}),
        json!({"devices": [{"index": 0, "uuid": "GPU-a"}, {"index": 3, "uuid": "GPU-d"}]}),
        json!({"share": 0.25}),
        json!({"node": "n2"}),
        json!({"task": 4}),
        json!({"start": NEW_YEAR + 1}),
        json!({"end": NEW_YEAR + HOUR}),
    ];
    for other in others {
        let node = with_log(&(VERSION_1.to_owned() + &line(other.clone())));
        assert_eq!(report(&node, "")["total"]["holds"], 2, "{other}");
    }
}

#[test]
fn a_job_that_ran_twice_within_a_second_counts_twice_but_its_copy_does_not() {
    for seconds in [0, 1] {
        let end = NEW_YEAR + 2 * HOUR;
        let run = |joules: u32| {
            let devices = json!([{"index": 1, "uuid": "GPU-b", "energy_joules": joules}]);
            line(json!({"start": end - seconds, "end": end, "devices": devices}))
        };
        let node = with_log(&[hours(0..1), run(36), hours(1..2), run(36), run(36), hours(2..4)].concat());
        let total = &report(&node, "")["total"];
        assert_eq!((&total["holds"], &total["energy_kwh"]), (&json!(7), &json!(0.00003)), "{seconds} s");

        node.write("rotated", &run(72));
        assert_eq!(report(&node, "rotated usage.jsonl")["total"]["holds"], 8);
        node.write("copy", &run(36));
        for script in [
            "$G usage usage.jsonl copy",
            "cat usage.jsonl copy | $G usage -",
            "cat copy usage.jsonl | $G usage -",
        ] {
            node.sh(script).finish().fails(1, "would count twice");
        }
    }
}

#[test]
fn files_that_were_joined_lose_no_line_at_the_joint() {
    let node = with_log("");
    let (first, second) = (hours(0..2), hours(2..4));
    for (joined, holds, warning) in [
        (format!("{}{second}", first.trim_end()), 4, ""),
        (format!("\u{feff}{first}\u{feff}{second}"), 4, ""),
        (format!("{}{second}", &first[..first.len() - 40]), 3, "line 2: skipped"),
        (format!("{first}\0\0\0{second}"), 4, "line 3: skipped"),
    ] {
        // The order of the fields is the hooks' own here, since a record is found by how it starts.
        let joined =
            joined.replace(r#"{"devices""#, r#"{"version":1,"devices""#).replace(r#","version":1"#, "");
        node.write("usage.jsonl", &joined);
        let output = node.gpulock("usage --csv").finish();
        assert!(output.ok().ends_with(&format!("alice,{holds},{holds}.0,,0.0")), "{output:?}");
        assert!(output.err.contains(warning) && output.err.is_empty() == warning.is_empty(), "{output:?}");
    }
}

#[test]
fn a_rotated_log_that_cannot_be_unpacked_is_not_left_out() {
    for name in ["usage.jsonl.2.xz", "usage.jsonl-20270101.zst", "usage.jsonl.1.bz2"] {
        let node = with_log(VERSION_1);
        node.write(name, "packed");
        node.gpulock("usage").finish().fails(1, &format!("{name}: only gzip can be unpacked"));
    }
}

/// Feeds `usage` so many copies of `template`, with `@N@` counting up, under a limit on its memory.
fn under_memory_limit(megabytes: u32, options: &str, template: &str, lines: u32) -> Finished {
    let node = with_log(template);
    let feed = format!(
        r#"awk '{{n = split($0, part, "@N@"); for (i = 0; i < {lines}; i++) {{
            for (k = 1; k < n; k++) printf "%s%d", part[k], i; print part[n] }} }}' usage.jsonl 2>/dev/null"#
    );
    node.sh(&format!("{feed} | (ulimit -v {}; exec $G usage {options} -)", megabytes * 1024)).finish()
}

#[test]
fn a_report_that_does_not_fit_in_memory_is_refused() {
    let long = "x".repeat(900_000) + "@N@";
    let many_devices: Vec<_> = (0..2000).map(|it| json!({"index": 0, "uuid": it.to_string()})).collect();
    for (by, fields, lines) in [
        ("job", json!({"name": long}), 1000),
        ("user", json!({"user": long}), 1000),
        ("device", json!({"node": long, "devices": many_devices}), 1),
        ("device", json!({"node": "n@N@", "devices": many_devices}), 1000),
    ] {
        let output =
            under_memory_limit(160, &format!("--by {by}"), &line(fields).replace("4711", "@N@"), lines);
        output.fails(1, "not enough memory");
        assert_eq!(output.out, "");
    }
}

#[test]
fn long_names_that_fit_are_reported_and_cut_only_in_the_table() {
    // Each character grows most when it is escaped or guarded.
    for name in ["\u{7f}".repeat(900_000), ";=".repeat(450_000)] {
        let template = line(json!({"name": name})).replace("4711", "@N@");
        let table = under_memory_limit(160, "--by job", &template, 3);
        assert!(table.ok().len() < 5000 && table.out.matches("...  1").count() == 3, "{}", table.out.len());
        assert!(under_memory_limit(160, "--by job --csv", &template, 1).ok().len() > name.len());
        let json = under_memory_limit(160, "--by job --json", &template, 1);
        assert!(serde_json::from_str::<Value>(json.ok()).unwrap()["rows"][0]["name"] == name);
    }
}

#[test]
fn a_log_saved_on_windows_reads_the_same() {
    let node = with_log(&jobs(0..3));
    let saved = format!("\u{feff}{}\r\n", jobs(0..3).replace('\n', "\r\n"));
    node.write("utf8", &saved);
    std::fs::write(node.path("utf16"), saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    assert_eq!([report(&node, "utf8"), report(&node, "utf16")], [report(&node, ""), report(&node, "")]);
}

#[test]
fn nothing_is_lost_to_the_shipped_rotation() {
    if lacks(&["logrotate", "gzip"]) {
        return;
    }
    let node = with_log("");
    let rules = include_str!("../../packaging/logrotate");
    node.write("rules", &rules.replace("/var/log/gpulock", &node.path("").display().to_string()));
    for month in 0..3 {
        node.write("usage.jsonl", &jobs(month..month + 1));
        node.sh("logrotate --force --state state rules").finish().ok();
    }
    node.write("usage.jsonl", VERSION_1);
    node.write("usage.jsonl.bak", VERSION_1);
    assert!(node.path("usage.jsonl.3.gz").exists());
    assert_eq!(report(&node, "")["total"]["holds"], 4);

    node.sh("truncate -s -9 usage.jsonl.3.gz").finish().ok();
    node.gpulock("usage").finish().fails(1, "usage.jsonl.3.gz");
}

#[test]
fn a_long_table_has_every_row_under_a_heading_that_lines_up() {
    let node = with_log(&jobs(0..10_002));
    let table = node.gpulock("usage --by job").finish().ok().to_owned();
    let blocks: Vec<Vec<_>> = table.split("SCHEDULER").skip(1).map(|block| block.lines().collect()).collect();
    assert_eq!(blocks.iter().map(|lines| lines.len() - 1).collect::<Vec<_>>(), [10_000, 3]);
    for lines in blocks {
        assert_eq!(lines[0].find("USER").unwrap() + "SCHEDULER".len(), lines[1].find("alice").unwrap());
    }
}
