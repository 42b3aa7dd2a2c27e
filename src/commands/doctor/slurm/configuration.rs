//! slurm.conf, as the controller has it.

use crate::commands::doctor::Finding;
use crate::text::join;
use std::path::PathBuf;

pub const USUAL_FILE: &str = "/etc/slurm/slurm.conf";
pub const RECONFIGURE: [&str; 2] = ["scontrol", "reconfigure"];
pub const RESTART: [&str; 4] = ["systemctl", "try-restart", "slurmctld", "slurmd"];

/// What `scontrol show config` prints.
pub struct SlurmConfiguration(pub String);

impl SlurmConfiguration {
    /// Newer releases take several prologs, shown as `Prolog[0]` and so on.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let pairs = self.0.lines().filter_map(|line| line.split_once('='));
        let ours = pairs.filter(move |(name, _)| name.trim().split('[').next() == Some(key));
        ours.map(|(_, value)| value.trim()).filter(|value| !["", "(null)", "task/none"].contains(value))
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.values(key).flat_map(|value| value.split(','))
    }

    pub fn file(&self) -> PathBuf {
        self.values("SLURM_CONF").next().unwrap_or(USUAL_FILE).into()
    }

    /// Adds the step that puts `item` in the list `key`, unless it is there.
    pub fn extend(&self, finding: Finding, key: &str, item: &str) -> Finding {
        match self.list(key).any(|it| it == item) {
            true => finding,
            false => {
                finding.set(&self.file(), format_args!("{key}={}", join(self.list(key).chain([item]), ",")))
            }
        }
    }
}
