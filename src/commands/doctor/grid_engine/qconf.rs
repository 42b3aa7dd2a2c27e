//! Grid Engine's configuration, as `qconf` shows it.

use crate::commands::doctor::{Finding, finding::quoted};
use crate::scheduler::grid_engine::cell::Cell;
use crate::sys::child::ChildError;
use std::collections::BTreeMap;

/// The first step of a fix that edits a file for qconf.
pub const IN_A_NEW_FOLDER: &str = "cd \"$(mktemp -d)\"";

/// A queue instance, host, parallel environment or configuration.
#[derive(Default)]
pub struct Object(BTreeMap<String, String>);

impl Object {
    /// A key that comes again begins the next object.
    pub fn parse_all(text: &str) -> Vec<Object> {
        let mut objects: Vec<Object> = Vec::new();
        for line in text.replace("\\\n", " ").lines().filter(|line| !line.starts_with('#')) {
            let mut words = line.split_whitespace();
            let Some(key) = words.next() else { continue };
            let mut object = objects.pop_if(|last| !last.0.contains_key(key)).unwrap_or_default();
            object.0.insert(key.to_owned(), crate::text::join(words, " "));
            objects.push(object);
        }
        objects
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Empty for NONE.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).filter(|value| !value.eq_ignore_ascii_case("none")).map_or("", String::as_str)
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).split([',', ' ']).filter(|item| !item.is_empty())
    }

    /// An RSMAP's value is followed by its ids, which this leaves out: `gpu=2(0 1)`.
    pub fn complex_values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.list("complex_values").filter_map(|item| item.split('(').next()?.split_once('='))
    }

    pub fn capacities(&self) -> impl Iterator<Item = (&str, f64)> {
        self.complex_values().filter_map(|(name, value)| Some((name, value.parse().ok()?)))
    }

    pub fn capacity(&self, resource: &str) -> Option<f64> {
        self.capacities().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    /// A queue instance's name.
    pub fn instance(&self) -> String {
        format!("{}@{}", self.get("qname"), self.get("hostname"))
    }
}

pub struct Qconf<'a> {
    pub settings: &'a crate::settings::Settings,
    pub cell: Cell,
}

impl Qconf<'_> {
    pub fn text(&self, arguments: &[&str]) -> Result<String, ChildError> {
        Ok(String::from_utf8_lossy(&self.cell.qconf(self.settings, arguments)?).into_owned())
    }

    /// The parallel environments of `queue` whose jobs can reach other hosts.
    pub fn spanning_environments<'a>(&self, queue: &'a Object) -> Result<Vec<&'a str>, ChildError> {
        let has_other_hosts = self.text(&["-sel"])?.lines().count() > 1;
        let mut names = Vec::new();
        for name in queue.list("pe_list").filter(|_| has_other_hosts) {
            if self.objects("-sp", name)?.iter().any(|it| it.get("allocation_rule") != "$pe_slots") {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Empty if qmaster says that there are none.
    pub fn objects(&self, option: &str, name: &str) -> Result<Vec<Object>, ChildError> {
        const NO_SUCH: [&str; 4] =
            ["not defined", "No cluster queue", "not an execution host", "can't resolve"];
        match self.text(&[option, name]) {
            Err(ChildError::Failed { complaint, .. }) if NO_SUCH.iter().any(|it| complaint.contains(it)) => {
                Ok(Vec::new())
            }
            text => Ok(Object::parse_all(&text?)),
        }
    }
}

/// What execd on one host goes by.
pub struct Configuration {
    host: String,
    local: Option<Object>,
    global: Object,
}

impl Configuration {
    pub fn of(qconf: &Qconf, host: &str) -> Result<Configuration, ChildError> {
        let global = qconf.objects("-sconf", "global")?.pop().unwrap_or_default();
        Ok(Configuration { host: host.to_owned(), local: qconf.objects("-sconf", host)?.pop(), global })
    }

    pub fn deciding(&self, key: &str) -> &Object {
        self.local.as_ref().filter(|local| local.has(key)).unwrap_or(&self.global)
    }

    /// Adds the commands that set `key` for this host alone. qconf takes the host from the file's name.
    pub fn set(&self, finding: Finding, key: &str, value: &str) -> Finding {
        let (host, line) = (quoted(&self.host), quoted(&format!("{key} {value}")));
        // The fix of an earlier finding may add the host's configuration, if it has none now.
        let (if_any, or_add) = match self.local {
            Some(_) => ("", String::new()),
            None => (" || true", format!(" || qconf -Aconf {host}")),
        };
        finding
            .shell(IN_A_NEW_FOLDER)
            .shell(format_args!("SGE_SINGLE_LINE=1 qconf -sconf {host} | sed '/^{key} /d' > {host}{if_any}"))
            .shell(format_args!("echo {line} >> {host}"))
            .shell(format_args!("qconf -Mconf {host}{or_add}"))
    }
}
