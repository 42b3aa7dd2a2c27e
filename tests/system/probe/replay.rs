//! `--simulate` on the probe's answer, when that comes through a pipe.

use super::nvml::Double;
use crate::support::{Sandbox, Start, lacks};

#[test]
fn a_pipe_from_the_probe_serves_a_request_for_as_long_as_it_waits() {
    let (node, double) = (Sandbox::with(""), Double::new("mixed"));
    let library = double.set("node start_ms 300").library();
    let run = |command: &str| {
        let script = format!(
            "$G --simulate <(./gpulock-probe --library {}) run --model t4 {command}",
            library.display()
        );
        node.program("bash").args(["-c", &script]).start()
    };
    let holder = run("sh -c 'echo $CUDA_VISIBLE_DEVICES; exec cat'");
    assert_eq!(holder.line(), "1");
    let waiter = run("printenv CUDA_VISIBLE_DEVICES");
    assert!(waiter.error_line().contains("waiting for"));
    holder.finish();
    assert_eq!(waiter.finish().ok(), "1");
}

#[test]
fn a_fifo_in_the_settings_cannot_hang_a_hook() {
    if lacks(&["root"]) {
        return;
    }
    let node = Sandbox::with("probe_timeout = '1s'");
    node.set(&format!("simulate = {:?}", node.path("fifo")));
    node.sh("mkfifo fifo").finish().ok();
    // A hook that hangs fails the test in `finish`.
    node.root_hook("prolog", 1, 1).finish();
    node.try_run("").fails(125, "cannot replay");
    let silent_writer = node.sh("exec 3<>fifo; echo; read line").start();
    silent_writer.line();
    node.root_hook("prolog", 2, 1).finish();
    node.try_run("").fails(125, "timed out");
}
