//! Runs a scheduler's client program without taking anything from a job owner's environment.

use crate::settings::{Settings, Trust};
use crate::sys::child::{self, ChildError};
use crate::sys::dir;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin";

/// The surroundings in which a scheduler's clients are run.
#[derive(Clone)]
pub struct Client {
    /// Where the scheduler's own installation keeps them.
    folder: Option<PathBuf>,
    environment: Vec<(OsString, OsString)>,
    limit: Duration,
}

impl Client {
    /// With the environment of the scheduler's own daemon.
    pub fn of_daemon(
        settings: &Settings,
        folder: Option<PathBuf>,
        variables: Vec<(String, String)>,
    ) -> Client {
        let path = ("PATH".into(), SYSTEM_PATH.into());
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Client {
            folder,
            environment: [path].into_iter().chain(variables).collect(),
            limit: settings.query_timeout,
        }
    }

    /// With the caller's environment, or where that is not trusted, only with the variables that
    /// locate the cluster. Clients load code from there, so root takes only places of root's.
    pub fn of_caller(settings: &Settings, folder: Option<PathBuf>, locators: &[&str]) -> Client {
        let Trust::FileOnly(privilege) = settings.trust else {
            return Client {
                folder,
                environment: std::env::vars_os().collect(),
                limit: settings.query_timeout,
            };
        };
        let is_safe = |name: &str, value: &str| match name {
            _ if !privilege.is_root() => true,
            "SGE_ROOT" | "SLURM_CONF" => dir::is_roots_alone(Path::new(value)),
            _ => value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)),
        };
        let safe =
            |name: &&str| Some((name.to_string(), std::env::var(name).ok().filter(|it| is_safe(name, it))?));
        let folder = folder.filter(|_| !privilege.is_root());
        Client::of_daemon(settings, folder, locators.iter().filter_map(safe).collect())
    }

    pub fn with(mut self, (name, value): (&str, String)) -> Client {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn variable(&self, wanted: &str) -> Option<&OsStr> {
        self.environment.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_os_str())
    }

    /// The output of `program`, or of the command line that the settings have in its place.
    pub fn run(
        &self,
        setting: Option<&[String]>,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, ChildError> {
        child::output(self.command(setting, program, arguments), self.limit)
    }

    pub fn command(&self, setting: Option<&[String]>, program: &str, arguments: &[&str]) -> Command {
        let mut command = match setting {
            Some([first, rest @ ..]) => {
                let mut command = Command::new(self.find(first));
                command.args(rest);
                command
            }
            _ => {
                let installed =
                    self.folder.as_ref().map(|folder| folder.join(program)).filter(|path| path.is_file());
                Command::new(installed.unwrap_or_else(|| self.find(program)))
            }
        };
        command.args(arguments).env_clear().envs(self.environment.iter().cloned()).stdin(Stdio::null());
        command
    }

    fn find(&self, program: &str) -> PathBuf {
        let folders = self.variable("PATH").unwrap_or(SYSTEM_PATH.as_ref());
        let places = std::env::split_paths(&folders).filter(|folder| folder.is_absolute());
        places
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
            .unwrap_or_else(|| program.into())
    }
}
