//! Every setting and its default. docs/settings.md says what each means.

pub mod load;
pub mod value;

use crate::sys::privilege::Privilege;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use value::{Ids, Simulation};

const DEFAULT_JOB_POOL: &str = "/run/gpulock";
const OBSERVED: &str = ".observed";

/// Whose word counts for settings and programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Environment,
    /// For hooks and root's `prolog` and `epilog`, whose environment may be a job owner's.
    FileOnly(Privilege),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "value::word")]
    pub resource: String,
    /// Empty until `load` fills in the host's name.
    #[serde(deserialize_with = "value::word")]
    pub node: String,
    #[serde(deserialize_with = "value::optional")]
    pub simulate: Option<Simulation>,
    pub pool: PathBuf,
    pub job_pool: PathBuf,
    #[serde(deserialize_with = "value::command")]
    pub qstat: Option<Vec<String>>,
    #[serde(deserialize_with = "value::command")]
    pub qconf: Option<Vec<String>>,
    #[serde(deserialize_with = "value::command")]
    pub scontrol: Option<Vec<String>>,
    #[serde(deserialize_with = "value::optional")]
    pub nvml_library: Option<PathBuf>,
    #[serde(deserialize_with = "value::parsed")]
    pub ids: Ids,
    #[serde(deserialize_with = "value::parsed")]
    pub set_rocr: bool,
    #[serde(deserialize_with = "value::list")]
    pub exclude: Vec<String>,
    #[serde(deserialize_with = "value::list")]
    pub ignore_processes: Vec<String>,
    #[serde(deserialize_with = "value::list")]
    pub slot_queues: Vec<String>,
    #[serde(deserialize_with = "value::pairs")]
    pub models: BTreeMap<String, String>,
    #[serde(deserialize_with = "value::list")]
    pub model_resources: Vec<String>,
    #[serde(deserialize_with = "value::list")]
    pub memory_resources: Vec<String>,
    #[serde(deserialize_with = "value::parsed")]
    pub scheduler_only: bool,
    #[serde(deserialize_with = "value::parsed")]
    pub confine: bool,
    pub device_folder: PathBuf,
    #[serde(deserialize_with = "value::parsed")]
    pub observe: bool,
    #[serde(deserialize_with = "value::optional")]
    pub usage_log: Option<PathBuf>,
    #[serde(deserialize_with = "value::parsed")]
    pub log_users: bool,
    #[serde(deserialize_with = "value::optional")]
    pub syslog: Option<PathBuf>,
    #[serde(deserialize_with = "value::optional")]
    pub dcgm_folder: Option<PathBuf>,
    #[serde(deserialize_with = "value::time")]
    pub job_wait: Duration,
    #[serde(deserialize_with = "value::time")]
    pub query_timeout: Duration,
    #[serde(deserialize_with = "value::time")]
    pub probe_timeout: Duration,
    #[serde(deserialize_with = "value::time")]
    pub pass_limit: Duration,
    #[serde(deserialize_with = "value::optional")]
    pub max_gpus_per_user: Option<NonZeroU32>,
    #[serde(deserialize_with = "value::optional")]
    pub requeue_limit: Option<u32>,
    /// How these settings were loaded.
    #[serde(skip)]
    pub trust: Trust,
    /// For a hook, what is wrong with the file. The other fields then have what could be saved of it.
    #[serde(skip)]
    pub flaw: Option<String>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            resource: "gpu".into(),
            node: String::new(),
            simulate: None,
            pool: "/run/lock/gpulock".into(),
            job_pool: DEFAULT_JOB_POOL.into(),
            qstat: None,
            qconf: None,
            scontrol: None,
            nvml_library: None,
            ids: Ids::Index,
            set_rocr: true,
            exclude: Vec::new(),
            ignore_processes: Vec::new(),
            slot_queues: Vec::new(),
            models: BTreeMap::new(),
            model_resources: vec!["gpu_type".into()],
            memory_resources: vec!["gpu_mem".into(), "gpu_memory".into()],
            scheduler_only: false,
            confine: false,
            observe: false,
            device_folder: "/dev".into(),
            usage_log: Some("/var/log/gpulock/usage.jsonl".into()),
            log_users: false,
            syslog: Some("/dev/log".into()),
            dcgm_folder: None,
            job_wait: Duration::from_secs(10),
            query_timeout: Duration::from_secs(10),
            probe_timeout: Duration::from_secs(45),
            pass_limit: Duration::from_secs(15 * 60),
            max_gpus_per_user: None,
            requeue_limit: None,
            trust: Trust::Environment,
            flaw: None,
        }
    }
}

impl Settings {
    /// Where drained devices are listed. A real card stays drained across a reboot;
    /// a simulation or a pool of one's own keeps its list to itself.
    pub fn drain_folder(&self) -> &Path {
        let job_pool =
            self.job_pool.parent().filter(|_| self.job_pool.ends_with(OBSERVED)).unwrap_or(&self.job_pool);
        let is_real = self.simulate.is_none() && job_pool == Path::new(DEFAULT_JOB_POOL);
        if is_real { Path::new("/var/lib/gpulock") } else { job_pool }
    }

    /// For a trial run of a hook. Its holds are only make-believe, so they have a pool that nobody else reads.
    pub fn for_observing(&self) -> Settings {
        let job_pool = self.job_pool.join(OBSERVED);
        Settings {
            job_pool,
            observe: true,
            job_wait: Duration::ZERO,
            confine: false,
            dcgm_folder: None,
            ..self.clone()
        }
    }

    fn relative_path(&self) -> Option<&PathBuf> {
        let replay = if let Some(Simulation::Replay(path)) = &self.simulate { Some(path) } else { None };
        let optional = [&self.usage_log, &self.syslog, &self.dcgm_folder].into_iter().flatten();
        [&self.pool, &self.job_pool, &self.device_folder]
            .into_iter()
            .chain(optional)
            .chain(replay)
            .find(|it| it.is_relative())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &str = include_str!("../../packaging/gpulock.toml");

    fn with_lines_after(mark: &str) -> String {
        let lines = SHIPPED.lines().filter_map(|line| line.strip_prefix(mark));
        let lines = lines.filter(|line| !line.starts_with('#') && line.contains(" = "));
        let table = load::parse(&crate::text::join(lines, "\n"), Path::new("shipped")).unwrap();
        format!("{:#?}", Settings::deserialize(table).unwrap())
    }

    #[test]
    fn the_shipped_file_shows_every_key_with_its_default_or_an_example() {
        let defaults = format!("{:#?}", Settings::default());
        assert_eq!(with_lines_after(""), defaults);
        assert_eq!(with_lines_after("#"), defaults);
        assert_ne!(with_lines_after("## "), defaults);
        for (key, _) in defaults
            .lines()
            .filter_map(|line| line.trim().split_once(": "))
            .filter(|it| !["trust", "flaw"].contains(&it.0))
        {
            assert!(
                SHIPPED.contains(&format!("\n#{key} = ")) || SHIPPED.contains(&format!("\n## {key} = ")),
                "{key}"
            );
        }
    }
}
