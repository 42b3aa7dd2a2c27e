//! A node of a test's own: programs, settings and pools in a scratch folder.

use super::nvml::Double;
use super::{Finished, Running, folder_with_programs};
use serde_json::Value;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// Prints its devices, and lives until its input is closed.
const HOLDER: &str = r#"-- sh -c 'echo "$CUDA_VISIBLE_DEVICES"; exec cat'"#;

pub struct Sandbox {
    folder: TempDir,
}

impl Sandbox {
    /// With so many simulated GPUs.
    pub fn new(gpus: usize) -> Sandbox {
        Sandbox::with(&format!("simulate = {gpus}"))
    }

    /// With simulated GPUs of so many GiB each.
    pub fn with_cards(sizes: &[u64]) -> Sandbox {
        let card = |(index, gib): (usize, &u64)| {
            let (uuid, model) = (format!("GPU-{index}"), format!("Card {gib}"));
            serde_json::json!({"index": index, "uuid": uuid, "model": model, "memory_mib": gib << 10})
        };
        let (sandbox, devices) = (Sandbox::with(""), Vec::from_iter(sizes.iter().enumerate().map(card)));
        sandbox.write("node.json", &serde_json::json!({"devices": devices}).to_string());
        sandbox.set(&format!("simulate = {:?}", sandbox.path("node.json")));
        sandbox
    }

    pub fn on(double: &Double) -> Sandbox {
        Sandbox::with(&format!("nvml_library = {:?}", double.library()))
    }

    /// With these lines in `gpulock.toml`. The node is n1, and the pools are `lock/pool` and `jobs`.
    pub fn with(settings: &str) -> Sandbox {
        let sandbox = Sandbox { folder: folder_with_programs() };
        fs::create_dir(sandbox.path("lock")).unwrap();
        fs::set_permissions(sandbox.path("lock"), Permissions::from_mode(0o1777)).unwrap();
        let paths =
            [("pool", "lock/pool"), ("job_pool", "jobs"), ("usage_log", "usage.jsonl"), ("syslog", "syslog")];
        let paths = paths.map(|(key, name)| format!("{key} = {:?}\n", sandbox.path(name)));
        sandbox.write("gpulock.toml", &format!("{}node = 'n1'\n{settings}\n", paths.concat()));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o644)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Adds lines to the settings.
    pub fn set(&self, settings: &str) {
        self.write("gpulock.toml", &format!("{}{settings}\n", self.read("gpulock.toml")));
    }

    /// Any program, in the folder and with a clean environment. There `$G` is gpulock with these settings.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let gpulock =
            format!("{} --config {}", self.path("gpulock").display(), self.path("gpulock.toml").display());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin").env("G", gpulock);
        command.env("HOME", self.folder.path()).current_dir(self.folder.path());
        command
    }

    /// `arguments` are split as a shell would.
    pub fn gpulock(&self, arguments: &str) -> Command {
        let mut command = self.program(self.path("gpulock"));
        command.arg("--config").arg(self.path("gpulock.toml")).args(shell_words::split(arguments).unwrap());
        command
    }

    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.program("sh");
        command.args(["-c", script]);
        command
    }

    /// A `run` that prints its devices, and holds them until it is finished or dropped.
    pub fn holder(&self, options: &str) -> Command {
        self.gpulock(&format!("run {options} {HOLDER}"))
    }

    /// A started holder, and its devices.
    #[track_caller]
    pub fn hold(&self, options: &str) -> (Running, String) {
        let holder = self.holder(&format!("--no-wait {options}")).start();
        let devices = holder.line();
        (holder, devices)
    }

    /// A holder that has joined the queue.
    #[track_caller]
    pub fn wait_for(&self, options: &str) -> Running {
        let waiter = self.holder(options).start();
        let message = waiter.error_line();
        assert!(message.contains("waiting for"), "{message}");
        waiter
    }

    /// What `run` would give now, given back at once.
    pub fn try_run(&self, options: &str) -> Finished {
        self.holder(&format!("--no-wait {options}")).finish()
    }

    /// Slurm's root hook for `job`, with a stand-in for scontrol that says it booked `cards` of a count-only GRES.
    pub fn root_hook(&self, step: &str, job: u32, cards: usize) -> Command {
        if !self.path("scontrol").exists() {
            self.write("scontrol", "for job; do :; done; exec cat \"$0.$job\"");
            self.set(&format!("resource = 'cards'\nscontrol = 'sh {}'", self.path("scontrol").display()));
        }
        let answer = include_str!("../../captures/slurm/22.05/named-2.txt");
        let answer =
            answer.replace("JobId=3 ", &format!("JobId={job} ")).replace("CNT:2", &format!("CNT:{cards}"));
        self.write(&format!("scontrol.{job}"), &answer.replace("Requeue=1", "Requeue=0"));
        let mut command = self.gpulock("");
        command.env("SLURM_SCRIPT_CONTEXT", format!("{step}_slurmd")).env("SLURM_JOB_ID", job.to_string());
        command
    }

    /// From now on the stand-in for scontrol knows nothing of `job`.
    pub fn forget_job(&self, job: u32) {
        self.write(&format!("scontrol.{job}"), "slurm_load_jobs error: Invalid job id specified\n");
    }

    /// What TaskProlog prints for a task of `job`.
    pub fn told_to_job(&self, job: u32) -> String {
        // Under a shell, so that a hold which the task has to take itself ends here.
        self.sh(&format!("SLURM_SCRIPT_CONTEXT=prolog_task SLURM_JOB_ID={job} $G; true")).finish().out
    }

    /// The list that TaskProlog hands a task of `job`, or `None` if it fails the task.
    pub fn devices_of_job(&self, job: u32) -> Option<String> {
        self.told_to_job(job)
            .lines()
            .find_map(|line| line.strip_prefix("export CUDA_VISIBLE_DEVICES="))
            .map(String::from)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(self.gpulock("status --json").finish().ok()).unwrap()
    }

    /// The state of each device, as in "free held free".
    #[track_caller]
    pub fn states(&self) -> String {
        let status = self.status();
        let states =
            status["devices"].as_array().unwrap().iter().map(|device| device["state"].as_str().unwrap());
        states.collect::<Vec<_>>().join(" ")
    }

    /// The pids of the waiters, in the order that `status` gives.
    #[track_caller]
    pub fn waiting(&self) -> Vec<i64> {
        self.status()["waiting"].as_array().unwrap().iter().map(|it| it["pid"].as_i64().unwrap()).collect()
    }

    /// The names of the locks in `lock/pool` or `jobs`.
    pub fn locks(&self, pool: &str) -> Vec<String> {
        let names =
            fs::read_dir(self.path(pool)).into_iter().flatten().map(|entry| entry.unwrap().file_name());
        names
            .map(|name| name.into_string().unwrap())
            .filter(|name| name.ends_with(|last: char| last.is_ascii_digit()))
            .collect()
    }
}

pub trait Start {
    fn start(&mut self) -> Running;

    /// Runs it with empty input.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    fn user(&mut self, uid: u32) -> &mut Self;
}

impl Start for Command {
    fn start(&mut self) -> Running {
        Running::new(self)
    }

    fn user(&mut self, uid: u32) -> &mut Command {
        self.uid(uid).gid(uid)
    }
}
