//! Reads slurm.conf and gres.conf, which are lines of `Key=value` pairs.

use crate::scheduler::slurm::controller::locator;
use crate::sys::dir::{FileError, optional};
use std::path::{Path, PathBuf};

/// More than any site nests. It ends a loop of files that include each other.
const MOST_NESTED: usize = 8;

pub struct ConfLine(Vec<(String, String)>);

impl ConfLine {
    fn parse(mut text: &str) -> ConfLine {
        let mut pairs = Vec::new();
        while let Some((key, rest)) = text.split_once('=') {
            let rest = rest.trim_start();
            let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
            let (value, rest) = quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
            pairs.push((key.trim().to_owned(), value.to_owned()));
            text = rest;
        }
        ConfLine(pairs)
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }
}

/// Where slurm.conf is. slurmd tells its hooks, also when it has fetched the file from the controller.
pub fn slurm_conf() -> PathBuf {
    let usual = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/etc/slurm-llnl/slurm.conf"];
    let found = || usual.into_iter().find(|path| Path::new(path).exists()).unwrap_or(usual[0]).into();
    locator("SLURM_CONF").map_or_else(found, PathBuf::from)
}

/// The items of a list in slurm.conf, in lower case. There are none if the file cannot be read.
pub fn options(key: &str) -> Vec<String> {
    let lines = read(&slurm_conf()).unwrap_or_default();
    let list = lines.iter().rev().find_map(|line| line.get(key)).unwrap_or_default();
    list.split(',').map(str::to_lowercase).collect()
}

/// The lines of `file` and of the files that it includes. A missing file has none.
pub fn read(file: &Path) -> Result<Vec<ConfLine>, FileError> {
    let mut lines = Vec::new();
    append(&mut lines, file, file.parent().unwrap_or(file), MOST_NESTED)?;
    Ok(lines)
}

fn append(lines: &mut Vec<ConfLine>, file: &Path, folder: &Path, depth: usize) -> Result<(), FileError> {
    let bytes = optional(std::fs::read(file).map_err(FileError::at("read", file)))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let uncommented = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim_end());
    for line in crate::text::join(uncommented, "\n").replace("\\\n", "").lines() {
        match line.trim_start().split_once(char::is_whitespace) {
            Some((word, name)) if word.eq_ignore_ascii_case("Include") && depth > 0 => {
                let cluster = lines.iter().find_map(|line| line.get("ClusterName")).unwrap_or_default();
                let included = folder.join(name.trim().replace("%c", &cluster.to_lowercase()));
                append(lines, &included, folder, depth - 1)?;
            }
            _ => lines.push(ConfLine::parse(line)),
        }
    }
    Ok(())
}
