//! The forms in which shells take variables.

use crate::model::variables::Variables;
use crate::sys::process::Pid;
use crate::text::join;
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dialect {
    /// sh, dash, bash, zsh, ksh
    Sh,
    /// csh, tcsh
    Csh,
    Fish,
}

impl Dialect {
    /// The dialect of the program `name`, if it is a shell.
    pub fn of_shell(name: &str) -> Option<Dialect> {
        match name.trim_start_matches('-') {
            "sh" | "ash" | "dash" | "bash" | "rbash" | "zsh" | "ksh" | "ksh93" | "mksh" | "yash"
            | "busybox" => Some(Dialect::Sh),
            "csh" | "tcsh" | "bsd-csh" => Some(Dialect::Csh),
            "fish" => Some(Dialect::Fish),
            _ => None,
        }
    }

    fn quote(self, text: &str) -> Cow<'_, str> {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || ",._-/:+@".contains(character);
        match self {
            _ if text.is_empty() => "''".into(),
            _ if text.chars().all(is_plain) => text.into(),
            Dialect::Sh => shell_words::quote(text),
            Dialect::Fish => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")).into(),
            // No quotes stop csh's `!`, and its backquotes split at a newline whatever precedes it.
            Dialect::Csh => {
                let escape = |character| match character {
                    '\n' => r"\ ".to_owned(),
                    _ if is_plain(character) => character.into(),
                    _ => format!("\\{character}"),
                };
                text.chars().map(escape).collect::<String>().into()
            }
        }
    }
}

/// Lines to be evaluated.
pub struct Script {
    dialect: Dialect,
    pub text: String,
}

impl Script {
    pub fn new(dialect: Dialect) -> Script {
        Script { dialect, text: String::new() }
    }

    fn line(&mut self, line: &str) -> &mut Script {
        // csh's `eval` joins the lines.
        self.text.extend([line, if self.dialect == Dialect::Csh { ";\n" } else { "\n" }]);
        self
    }

    pub fn set(&mut self, name: &str, value: &str) -> &mut Script {
        let value = self.dialect.quote(value);
        self.line(&match self.dialect {
            Dialect::Sh if value == "''" => format!("export {name}="),
            Dialect::Sh => format!("export {name}={value}"),
            Dialect::Csh => format!("setenv {name} {value}"),
            Dialect::Fish => format!("set -gx {name} {value}"),
        })
    }

    pub fn set_all(&mut self, variables: &Variables) -> &mut Script {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        variables
            .iter()
            .filter(|(name, _)| is_name(name))
            .fold(self, |script, (name, value)| script.set(name, value))
    }

    pub fn unset(&mut self, name: &str) -> &mut Script {
        self.line(&match self.dialect {
            Dialect::Csh => format!("unsetenv {name}"),
            // Erasing what is not set fails, and the last line decides the status.
            Dialect::Fish => format!("set -eg {name}; or true"),
            _ => format!("unset {name}"),
        })
    }

    /// Leaves a non-zero status, since evaluating nothing succeeds. `exit` would close a login shell.
    pub fn fail(&mut self) -> &mut Script {
        self.line("false")
    }

    /// Makes the evaluating shell run `command` and evaluate its output, if `pid` was only a go-between.
    /// That has closed its output by then, though it may not have ended or been reaped yet.
    pub fn repeat_if_gone(&mut self, pid: Pid, command: &[String]) -> &mut Script {
        let command = join(command.iter().map(|word| self.dialect.quote(word)), " ");
        self.line(&match self.dialect {
            Dialect::Csh => format!("if ( ! -e /proc/{pid}/fd/1 ) eval \"`{command}`\""),
            Dialect::Fish => format!("test -e /proc/{pid}/fd/1; or {command} | source"),
            _ => format!("[ -e /proc/{pid}/fd/1 ] || eval \"$({command})\""),
        })
    }
}
