//! `status` on a terminal, which tmux provides.

use crate::support::{PATIENCE, Sandbox, Start, lacks, nvml::Double, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::time::Instant;

/// A shell in a tmux server of its own. It is dash, which repairs no terminal that a program leaves broken.
struct Window<'a>(&'a Sandbox);

impl Window<'_> {
    fn open(node: &Sandbox, columns: usize, rows: usize) -> Window<'_> {
        let window = Window(node);
        window.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
            "PS1='ready> ' exec dash",
        ]);
        window.shows("ready>");
        window
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.program("tmux").args(["-u", "-S", "socket", "-f", "/dev/null"]).args(arguments).finish().out
    }

    fn type_line(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// The screen, once it has `text`.
    #[track_caller]
    fn shows(&self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} in\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// The screen that `command` leaves, with the sequences for its colours.
    fn after(&self, command: &str) -> String {
        self.type_line(&format!("clear; {command}; printf 'the %s' end"));
        self.shows("the end");
        let screen = self.tmux(&["capture-pane", "-p", "-e"]);
        self.type_line("clear");
        wait_until(|| !self.tmux(&["capture-pane", "-p"]).contains("the end"));
        screen
    }

    fn modes(&self) -> String {
        let terminal = self.tmux(&["display-message", "-p", "#{pane_tty}"]);
        self.0.program("stty").args(["-g", "-F", terminal.trim()]).finish().ok().to_owned()
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn a_full_node_and_a_long_queue_fit_a_small_window_and_use_a_large_one() {
    if lacks(&["tmux", "dash"]) {
        return;
    }
    let double = Double::new("nvswitch");
    let node = Sandbox::on(&double);
    let name = "実験-with-a-name-that-is-too-long";
    let holders: Vec<_> = (0..32).map(|_| node.hold(&format!("--share 1/4 --name {name}")).0).collect();
    let waiters: Vec<_> = (0..30).map(|_| node.wait_for("")).collect();
    let id = node.status()["devices"][0]["holds"][0]["id"].as_str().unwrap().to_owned();

    let small = Window::open(&node, 80, 24);
    for command in ["NO_COLOR=1 $G status", "clear; NO_COLOR=1 $G status --watch & sleep 600"] {
        small.type_line(command);
        let screen = small.shows("more waiters");
        assert!(screen.starts_with("n1: 8 GPUs, NVIDIA"), "{screen}");
        let count = |text: &str| screen.matches(text).count();
        let more = |noun: &str| -> usize {
            let (before, _) = screen.split_once(&format!(" more {noun}")).expect(&screen);
            before.split_whitespace().last().unwrap().parse().unwrap()
        };
        assert_eq!(count(" held "), 8, "{screen}");
        // Every row that is shown has its pid whole, and every other is counted.
        for (processes, noun) in [(&holders, "GPU rows"), (&waiters, "waiters")] {
            let shown: usize = processes.iter().map(|it| count(&format!("(pid {})\n", it.pid()))).sum();
            assert_eq!(shown + more(noun), processes.len(), "{screen}");
        }
        assert_eq!(count(&format!("(pid {})", waiters[0].pid())), 1, "{screen}");
        small.type_line("clear");
    }
    small.tmux(&["resize-window", "-x", "200", "-y", "80"]);
    let screen = small.shows(&format!("(pid {})", waiters[29].pid()));
    assert!(
        [name, &id, "0000:10:00.0"].iter().all(|it| screen.contains(it)) && !screen.contains("more"),
        "{screen}"
    );
}

#[test]
fn colour_is_for_terminals_unless_no_color_is_set() {
    if lacks(&["tmux", "dash"]) {
        return;
    }
    let node = Sandbox::new(1);
    let window = Window::open(&node, 80, 24);
    for command in ["$G status", "NO_COLOR= $G status"] {
        assert!(window.after(command).contains("\x1b[32mfree"), "{command}");
    }
    for command in ["NO_COLOR=1 $G status", "TERM=dumb $G status", "$G status | cat"] {
        let screen = window.after(command);
        assert!(screen.contains("free") && !screen.contains('\x1b'), "{command}: {screen:?}");
    }
}

#[test]
fn watch_ends_with_q_and_leaves_the_terminal_as_it_was_however_it_ends() {
    if lacks(&["tmux", "dash"]) {
        return;
    }
    let double = Double::new("mixed");
    let node = Sandbox::on(&double);
    let window = Window::open(&node, 80, 24);
    let (usual, settings) = (window.modes(), node.read("gpulock.toml"));
    let watch = || {
        window.type_line("clear; sh -c 'ulimit -c 0; echo $$ >pid; exec $G status --watch'");
        wait_until(|| window.modes() != usual);
    };
    let ends_with = |code: i32| {
        wait_until(|| window.modes() == usual);
        window.type_line("echo code $?.");
        window.shows(&format!("code {code}."));
    };
    let press = |key| window.tmux(&["send-keys", key]);
    for (key, code) in [("q", 0), ("C-c", 130), ("C-\\", 131)] {
        watch();
        press(key);
        ends_with(code);
    }
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        watch();
        kill(Pid::from_raw(node.read("pid").trim().parse().unwrap()), signal).unwrap();
        ends_with(128 + signal as i32);
    }
    watch();
    for _ in 0..2 {
        press("C-z");
        ends_with(148);
        window.type_line("clear; fg");
        wait_until(|| window.modes() != usual);
    }
    node.set("no_such_setting = 1");
    ends_with(1);
    node.write("gpulock.toml", &format!("{settings}probe_timeout = '10m'"));

    watch();
    let inits = double.set("node hang 1").inits().len();
    wait_until(|| double.inits().len() > inits);
    press("q");
    ends_with(0);
    double.set("node hang 0");
}
