//! Loads the settings: an option beats a `GPULOCK_*` variable, which beats the file.

use super::value::Simulation;
use super::{Settings, Trust};
use crate::sys::{self, dir::FileError, privilege::Privilege};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use toml::{Spanned, Table, Value};

const DEFAULT_FILE: &str = "/etc/gpulock.toml";
const FILE_LIMIT: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
}

/// The settings that the command line has options for.
#[derive(Clone, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub pool: Option<PathBuf>,
    pub simulate: Option<Simulation>,
    pub node: Option<String>,
}

impl Overrides {
    /// The file that `load` reads.
    pub fn file(&self, trust: Trust) -> PathBuf {
        let variable =
            std::env::var_os("GPULOCK_CONFIG").filter(|it| !it.is_empty() && trust == Trust::Environment);
        self.config.clone().or(variable.map(PathBuf::from)).unwrap_or(DEFAULT_FILE.into())
    }

    /// `scheduler_node` is the scheduler's name for this node, where that is not the host's.
    pub fn load(&self, trust: Trust, scheduler_node: Option<String>) -> Result<Settings, SettingsError> {
        let path = self.file(trust);
        let mut table = parse(&read_text(&path, trust)?, &path)?;
        for (key, value) in if trust == Trust::Environment { variables() } else { Vec::new() } {
            let place = format!("GPULOCK_{}", key.to_uppercase());
            alone(&key, value.clone()).map_err(|problem| SettingsError::Invalid { place, problem })?;
            table.insert(key, value);
        }
        Ok(self.apply(table, trust, scheduler_node))
    }

    /// A mistake in the file must not stop an epilog, or a job on a node without GPUs. So this keeps the
    /// lines that are right, and notes the mistake as the `flaw`.
    pub fn load_for_hook(
        &self,
        privilege: Privilege,
        scheduler_node: Option<String>,
    ) -> Result<Settings, FileError> {
        use nix::libc::{EMFILE, ENFILE, ENOMEM};
        let trust = Trust::FileOnly(privilege);
        let path = self.file(trust);
        let (table, flaw) = match read_text(&path, trust) {
            // The job's limits can cause these, so they say nothing about the file.
            Err(error) if matches!(error.source.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM)) => {
                return Err(error);
            }
            Err(error) => (Table::new(), Some(error.to_string())),
            Ok(text) => match parse(&text, &path) {
                Ok(table) => (table, None),
                Err(error) => (
                    text.lines().flat_map(|line| parse(line, &path)).flatten().collect(),
                    Some(error.to_string()),
                ),
            },
        };
        Ok(Settings { flaw, ..self.apply(table, trust, scheduler_node) })
    }

    fn apply(&self, table: Table, trust: Trust, scheduler_node: Option<String>) -> Settings {
        let loaded = Settings::deserialize(table).expect("each key has been checked alone");
        let node = [self.node.clone(), scheduler_node, Some(loaded.node)]
            .into_iter()
            .flatten()
            .find(|it| !it.is_empty());
        Settings {
            node: node.unwrap_or_else(sys::host_name),
            pool: self.pool.clone().unwrap_or(loaded.pool),
            simulate: self.simulate.clone().or(loaded.simulate),
            trust,
            ..loaded
        }
    }
}

/// The defaults with one key set, or `None` if there is no such key.
fn alone(key: &str, value: Value) -> Result<Option<Settings>, String> {
    match Settings::deserialize(Table::from_iter([(key.to_owned(), value)])) {
        Err(error) if error.message().starts_with("unknown field") => Ok(None),
        result => result.map(Some).map_err(|error| error.message().to_owned()),
    }
}

/// The `GPULOCK_*` variables that give a setting a value, by their key. The others are what gpulock exports.
pub fn variables() -> Vec<(String, Value)> {
    let ours = std::env::vars_os().filter(|(_, value)| !value.is_empty()).filter_map(|(name, value)| {
        Some((
            name.to_str()?.strip_prefix("GPULOCK_")?.to_lowercase(),
            Value::from(value.to_string_lossy().as_ref()),
        ))
    });
    ours.filter(|(key, value)| !matches!(alone(key, value.clone()), Ok(None))).collect()
}

/// Checks each key of a file, so that an error can name its line.
pub fn parse(text: &str, path: &Path) -> Result<Table, SettingsError> {
    let invalid = |offset: usize, problem: String| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        // Text copied from a web page has these, and they look like any space.
        let is_pasted = text.lines().nth(line - 1).is_some_and(|text| text.contains('\u{a0}'));
        let hint = if is_pasted { "; this line has a no-break space, so retype its spaces" } else { "" };
        SettingsError::Invalid { place: format!("{}, line {line}", path.display()), problem: problem + hint }
    };
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
        .map_err(|error| invalid(error.span().map_or(0, |it| it.start), error.message().into()))?;
    let check = |(key, value): (Spanned<String>, Value)| {
        let name = key.get_ref();
        let problem = match alone(name, value.clone()) {
            Err(problem) => format!("{name}: {problem}"),
            Ok(None) => format!("unknown key `{name}`"),
            // Hooks start in the job's folder, where the owner decides what a relative path means.
            Ok(Some(settings)) => match settings.relative_path() {
                Some(relative) => format!("{name}: `{}` must start with /", relative.display()),
                None => return Ok((key.into_inner(), value)),
            },
        };
        Err(invalid(key.span().start, problem))
    };
    entries.into_iter().map(check).collect()
}

/// A missing default file is an empty one.
fn read_text(path: &Path, trust: Trust) -> Result<String, FileError> {
    match read(path, trust) {
        Err(error) if error.kind() == ErrorKind::NotFound && path == Path::new(DEFAULT_FILE) => {
            Ok(String::new())
        }
        bytes => Ok(crate::text::decode(&bytes.map_err(FileError::at("read", path))?).into_owned()),
    }
}

fn read(path: &Path, trust: Trust) -> io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let metadata = file.metadata()?;
    // The file names programs that root runs.
    let is_roots_alone = metadata.uid() == 0 && metadata.mode() & 0o002 == 0;
    if matches!(trust, Trust::FileOnly(Privilege::Root(_))) && metadata.is_file() && !is_roots_alone {
        return Err(io::Error::new(
            ErrorKind::PermissionDenied,
            "others than root can change it; fix that with chown and chmod",
        ));
    }
    let mut bytes = Vec::new();
    if file.take(FILE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > FILE_LIMIT {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}
