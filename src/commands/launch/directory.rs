//! Tells each process where it is in the cluster and where the others are.

use crate::text::join;
use serde_json::json;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

const RANK: &str = "RANK";
const LOCAL_RANK: &str = "LOCAL_RANK";
const LOCAL_WORLD_SIZE: &str = "LOCAL_WORLD_SIZE";
const PORT: &str = "GPULOCK_PORT";
const UNBUFFERED: &str = "PYTHONUNBUFFERED";

pub struct Directory {
    pub ranks: Vec<SocketAddr>,
    /// For the framework's rendezvous, so that rank 0 still has its own port to serve on.
    pub master: SocketAddr,
}

impl Directory {
    pub fn rank(&self, rank: usize, words: &[OsString]) -> Command {
        let port = self.ranks[rank].port().to_string();
        let values = [("{rank}", rank.to_string()), ("{port}", port.clone()), self.addresses()];
        let mut command = Command::new(fill(&words[0], &values));
        command.args(words[1..].iter().map(|word| fill(word, &values)));
        self.describe(&mut command, Some(rank));
        // A rank sees only its own devices, numbered from 0, as if it had a node to itself.
        command.envs([(RANK, &*rank.to_string()), (LOCAL_RANK, "0"), (LOCAL_WORLD_SIZE, "1"), (PORT, &port)]);
        command
    }

    pub fn client(&self, line: &OsStr) -> Command {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(fill(line, &[self.addresses()]));
        self.describe(&mut command, None);
        for name in [RANK, LOCAL_RANK, LOCAL_WORLD_SIZE, PORT] {
            command.env_remove(name);
        }
        command
    }

    fn addresses(&self) -> (&'static str, String) {
        ("{addresses}", join(&self.ranks, ","))
    }

    fn describe(&self, command: &mut Command, rank: Option<usize>) {
        let mut tensorflow = json!({"cluster": {"worker": self.ranks}});
        if let Some(rank) = rank {
            tensorflow["task"] = json!({"type": "worker", "index": rank});
        }
        command.envs([
            ("TF_CONFIG", tensorflow.to_string()),
            ("WORLD_SIZE", self.ranks.len().to_string()),
            ("MASTER_ADDR", self.master.ip().to_string()),
            ("MASTER_PORT", self.master.port().to_string()),
            ("GPULOCK_ADDRESSES", self.addresses().1),
        ]);
        // Python holds back what it prints to a pipe, and loses it when it is stopped.
        if std::env::var_os(UNBUFFERED).is_none() {
            command.env(UNBUFFERED, "1");
        }
    }
}

/// Replaces the placeholders in `word`, and leaves every other byte as it is.
fn fill(word: &OsStr, values: &[(&str, String)]) -> OsString {
    let mut filled = Vec::new();
    let mut rest = word.as_bytes();
    while !rest.is_empty() {
        let found = values.iter().find(|(name, _)| rest.starts_with(name.as_bytes()));
        let (length, text) = found.map_or((1, &rest[..1]), |(name, value)| (name.len(), value.as_bytes()));
        filled.extend_from_slice(text);
        rest = &rest[length..];
    }
    OsString::from_vec(filled)
}
