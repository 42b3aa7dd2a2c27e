//! `prolog --gpus` and `epilog`, evaluated by real shells.

use crate::support::{ALICE, Finished, Sandbox, Start, lacks};
use std::collections::BTreeSet;
use std::process::Command;

const POSIX: [&str; 4] = ["dash", "bash", "zsh", "ksh"];
const ALL: [&str; 6] = ["dash", "bash", "zsh", "ksh", "tcsh", "fish"];
const SHOW: &str = "sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'";

/// A script file for `shell`. A line `EVAL arguments` is the documented way to evaluate gpulock's output.
fn script(node: &Sandbox, shell: &str, text: &str) -> Command {
    let gpulock = format!("./gpulock --config {}", node.path("gpulock.toml").display());
    let line = |line: &str| match (line.trim().strip_prefix("EVAL "), shell) {
        (Some(arguments), "tcsh") => format!("eval \"`$G {arguments}`\"\n"),
        (Some(arguments), "fish") => format!("$G {arguments} | source\n"),
        (Some(arguments), _) => format!("eval \"$($G {arguments})\"\n"),
        (None, _) => format!("{line}\n"),
    };
    let status = if matches!(shell, "tcsh" | "fish") { "$status" } else { "$?" };
    let text = text.lines().map(line).collect::<String>().replace("$G", &gpulock).replace("$?", status);
    // The last line keeps the shell from becoming its last command.
    node.write("script", &(text.replace("SHOW", SHOW) + "true\n"));
    let mut command = node.program(shell);
    command.args((shell == "fish").then_some("--no-config")).arg("script");
    command
}

fn lines(finished: &Finished) -> Vec<&str> {
    finished.out.lines().collect()
}

#[test]
fn every_shell_holds_asks_again_and_gives_back() {
    for shell in ALL.into_iter().filter(|shell| !lacks(&[shell])) {
        let node = Sandbox::new(4);
        let text = "EVAL prolog --gpus 2\nSHOW\nEVAL prolog --gpus 2\nSHOW\nhead -n 1\nEVAL epilog\necho $?\nSHOW\ncat";
        let mut running = script(&node, shell, text).start();
        let devices = running.line();
        assert_eq!((devices.len(), running.line()), (3, devices), "{shell}");
        let status = node.status();
        let holds = status["devices"].as_array().unwrap().iter().filter_map(|device| device["holds"].get(0));
        assert_eq!(holds.map(|hold| hold["pid"].clone()).collect::<Vec<_>>(), [running.pid(); 2], "{shell}");
        running.send("go");
        assert_eq!([running.line(), running.line(), running.line()], ["go", "0", "unset"], "{shell}");
        assert_eq!(node.states(), "free free free free", "{shell}");
        assert_eq!(running.finish().err, "", "{shell}");

        assert_eq!(script(&node, shell, "EVAL prolog --gpus 4\nSHOW").finish().ok(), "0,1,2,3", "{shell}");
        assert_eq!(node.states(), "free free free free", "{shell}");
    }
}

#[test]
fn a_failure_hides_every_gpu_and_a_retry_has_the_earlier_list() {
    for shell in ALL.into_iter().filter(|shell| !lacks(&[shell])) {
        let node = Sandbox::new(4);
        let text = "EVAL prolog --gpus 3\necho $?\nSHOW\nEVAL prolog --gpus lots\necho $?\nEVAL prolog --gpus 2\nSHOW\n\
                    EVAL prolog --gpus 1\necho $?\nSHOW\nEVAL epilog\nSHOW";
        let finished = script(&node, shell, text).env("CUDA_VISIBLE_DEVICES", "3,1").finish();
        assert_eq!(lines(&finished), ["1", "", "1", "1,3", "1", "", "3,1"], "{shell}: {finished:?}");
        assert!(finished.err.contains("already holds 2 GPUs; evaluate `gpulock epilog`"), "{finished:?}");
    }
}

#[test]
fn earlier_values_come_back_as_text() {
    let value = "a'b\"c $(touch x) `touch x` !! *  \\ {1,2} ~ ; % é";
    for shell in ALL.into_iter().filter(|shell| !lacks(&[shell])) {
        let node = Sandbox::new(1);
        let mut command =
            script(&node, shell, "EVAL prolog --gpus 1\nEVAL epilog\nprintenv CUDA_DEVICE_ORDER");
        assert_eq!(
            command.env("CUDA_DEVICE_ORDER", value).env("LANG", "C.UTF-8").finish().ok(),
            value,
            "{shell}"
        );
        assert!(!node.path("x").exists());
    }
}

#[test]
fn background_subshells_get_different_gpus_even_when_their_output_is_captured() {
    let loop_ = r#"exec 3<&0; for n in 1 2 3 4; do ( eval "$($G prolog --gpus 1 --no-wait)"; SHOW >&2; cat <&3 ) & done; wait"#;
    for shell in POSIX.into_iter().filter(|shell| !lacks(&[shell])) {
        for text in [loop_.to_owned(), format!("x=$({loop_})"), format!("EVAL prolog --gpus 4\n{loop_}")] {
            let node = Sandbox::new(4);
            let running = script(&node, shell, &text).start();
            let devices: BTreeSet<_> = (0..4).map(|_| running.error_line()).collect();
            assert_eq!(Vec::from_iter(devices), ["0", "1", "2", "3"], "{shell}: {text}");
            running.finish().ok();
        }
    }
}

#[test]
fn no_form_loses_its_hold() {
    let posix = [
        r#"eval "$($G STEP | cat)""#,
        r#"eval "$(timeout 60 $G STEP)""#,
        r#"f() { x=$($G STEP); echo "$x"; }; eval "$(f)""#,
        r#"f() { x=$($G STEP); echo "$x"; }; eval "$( (f) | cat)""#,
        r#"eval "$(sh -c 'x=$($G STEP); echo "$x"')""#,
        r#"eval "$(sh -c '$G STEP; true')""#,
        r#"x=$($G STEP); eval "$x""#,
        "eval `$G STEP`",
        "$G STEP >lines; . ./lines",
    ];
    let others = [
        ("bash", "source <($G STEP)"),
        ("zsh", "source <($G STEP)"),
        ("tcsh", "eval `$G STEP`"),
        ("tcsh", "eval \"`$G STEP | cat`\""),
        ("fish", "$G STEP | cat | source"),
        ("fish", "eval ($G STEP | string collect)"),
    ];
    let forms = POSIX.into_iter().flat_map(|shell| posix.map(|form| (shell, form))).chain(others);
    for (shell, form) in forms.filter(|(shell, _)| !lacks(&[shell])) {
        let node = Sandbox::new(2);
        let [prolog, epilog] = ["prolog --gpus 2", "epilog"].map(|step| form.replace("STEP", step));
        let mut running =
            script(&node, shell, &format!("{prolog}\nSHOW\nhead -n 1\n{epilog}\nSHOW\ncat")).start();
        assert_eq!(running.line(), "0,1", "{shell}: {form}");
        assert_eq!(node.status()["devices"][0]["holds"][0]["pid"], running.pid(), "{shell}: {form}");
        running.send("go");
        assert_eq!([running.line(), running.line()], ["go", "unset"], "{shell}: {form}");
        assert_eq!(node.states(), "free free", "{shell}: {form}");
    }
}

#[test]
fn a_grant_is_plain_lines_and_pid_names_the_holder() {
    let node = Sandbox::new(1);
    let holder = node.program("cat").start();
    let grant = node.gpulock(&format!("prolog --gpus 1 --pid {}", holder.pid())).finish();
    assert_eq!(lines(&grant)[..2], ["export CUDA_VISIBLE_DEVICES=0", "export CUDA_DEVICE_ORDER=PCI_BUS_ID"]);
    assert!(lines(&grant).iter().all(|line| line.starts_with("export ")), "{grant:?}");
    node.sh(&format!("{}\neval \"$($G epilog)\"", grant.out)).finish().ok();
    assert_eq!(node.states(), "held", "another shell's variables release nothing");
    node.gpulock(&format!("epilog --pid {}", holder.pid())).finish().ok();
    assert_eq!(node.states(), "free");
    node.gpulock("prolog --gpus 1 --pid 4194304").finish().fails(1, "there is no process 4194304");
    node.gpulock("prolog").finish().fails(1, "add --gpus N");
}

#[test]
fn a_grant_that_cannot_be_printed_is_not_kept() {
    let node = Sandbox::new(1);
    let finished = node.sh("$G prolog --gpus 1 >/dev/full; $G status").finish();
    assert!(finished.err.contains("cannot write") && finished.ok().contains("free"), "{finished:?}");
}

#[test]
fn as_root_prolog_takes_no_setting_from_the_environment() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::new(2);
    let prolog = || {
        let mut prolog = node.sh("$G prolog --gpus 3; exit $?");
        prolog.env("GPULOCK_SIMULATE", "3");
        prolog
    };
    prolog().user(ALICE).finish().ok();
    prolog().finish().fails(1, "this node has 2 GPUs");
}

#[test]
fn a_go_between_that_has_ended_but_is_not_reaped_counts_as_gone() {
    let node = Sandbox::new(2);
    // Its parent is stopped, and so cannot reap it.
    node.write(
        "go-between",
        r#"until grep -q stopped /proc/$PPID/status; do :; done; x=$($G prolog --gpus 2); echo "$x""#,
    );
    let script = r#"eval "$(sh -c 'sh go-between & exec >/dev/null 2>&1; kill -STOP $$' &)"
        echo "$CUDA_VISIBLE_DEVICES"; cat"#;
    let shell = node.sh(script).start();
    assert_eq!(shell.line(), "0,1");
    assert_eq!(node.status()["devices"][0]["holds"][0]["pid"], shell.pid());
}
