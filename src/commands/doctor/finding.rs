//! What a check found, and what to do about it.

use crate::text::{join, printable};
use std::fmt::{self, Display};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Ok,
    /// The node works, and could work better.
    Advice,
    /// Work would fail, or get GPUs that are not its own.
    Fault,
}

pub struct Finding {
    pub level: Level,
    text: String,
    fix: Vec<String>,
}

impl Finding {
    pub fn new(level: Level, text: impl Display) -> Finding {
        Finding { level, text: text.to_string(), fix: Vec::new() }
    }

    pub fn ok(text: impl Display) -> Finding {
        Finding::new(Level::Ok, text)
    }

    pub fn advice(text: impl Display) -> Finding {
        Finding::new(Level::Advice, text)
    }

    pub fn fault(text: impl Display) -> Finding {
        Finding::new(Level::Fault, text)
    }

    /// A step in words.
    pub fn note(mut self, text: impl Display) -> Finding {
        self.fix.push(text.to_string());
        self
    }

    /// A line for a POSIX shell.
    pub fn shell(self, line: impl Display) -> Finding {
        self.note(format_args!("$ {line}"))
    }

    /// A command, quoted as needed.
    pub fn run(self, words: &[&str]) -> Finding {
        self.shell(join(words.iter().map(|word| quoted(word)), " "))
    }

    /// A line for a file, in place of any with the same key.
    pub fn set(self, file: &Path, line: impl Display) -> Finding {
        self.note(format_args!("in {}, set: {line}", file.display()))
    }

    /// One more line for a file.
    pub fn add(self, file: &Path, line: impl Display) -> Finding {
        self.note(format_args!("to {}, add: {line}", file.display()))
    }
}

pub fn quoted(word: &str) -> String {
    // shell-words also quotes for `=`, which is special only in a command's first word.
    match shell_words::quote(&word.replace('=', "")) {
        std::borrow::Cow::Borrowed(_) => word.to_owned(),
        _ => shell_words::quote(word).into_owned(),
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let label = match self.level {
            Level::Ok => "ok",
            Level::Advice => "advice",
            Level::Fault => "FAULT",
        };
        writeln!(out, "{label:8}{}", printable(&self.text))?;
        self.fix.iter().try_for_each(|step| writeln!(out, "{:10}{}", "", printable(step)))
    }
}
