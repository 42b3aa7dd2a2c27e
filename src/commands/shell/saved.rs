//! What a shell's variables were before `prolog`, kept in one more variable.

use super::dialect::Script;
use crate::commands::take::inherited_variables;
use crate::model::variables::{self, HOLD, MANAGED, Variables};
use crate::sys::process::{Pid, ProcessId};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const NAME: &str = "GPULOCK_SAVED";

/// Written as `SHELL:HOLD` and then `:NAME/VALUE` for each variable that was set.
pub struct Saved {
    shell: Pid,
    pub earlier: Variables,
}

impl Saved {
    /// What an earlier `prolog` saved for `shell`, or for a shell that has ended since. What a live
    /// parent shell saved is not for its subshells to undo: they are inside its hold.
    pub fn recall(shell: Pid) -> Option<Saved> {
        let text = std::env::var(NAME).ok()?;
        let mut parts = text.split(':');
        let saver: Pid = parts.next()?.parse().ok()?;
        let is_current =
            decode(parts.next()?) == variables::get(&inherited_variables(), HOLD).unwrap_or_default();
        let pairs = parts
            .filter_map(|part| part.split_once('/'))
            .map(|(name, value)| (name.to_owned(), decode(value)));
        let is_ours = saver == shell || has_closed_its_output(saver);
        (is_current && is_ours).then(|| Saved { shell, earlier: pairs.collect() })
    }

    pub fn recall_or_take(shell: Pid) -> Saved {
        Saved::recall(shell).unwrap_or_else(|| Saved { shell, earlier: inherited_variables() })
    }

    /// The variable that keeps this. `hold` is what `GPULOCK_HOLD` will be beside it.
    pub fn variable(&self, hold: &str) -> (String, String) {
        let mut text = format!("{}:{}", self.shell, encode(hold));
        for (name, value) in &self.earlier {
            text += &format!(":{name}/{}", encode(value));
        }
        (NAME.to_owned(), text)
    }

    pub fn restore(&self, script: &mut Script) {
        for name in MANAGED {
            match variables::get(&self.earlier, name) {
                Some(value) => script.set(name, value),
                None => script.unset(name),
            };
        }
        script.unset(NAME);
    }
}

fn has_closed_its_output(shell: Pid) -> bool {
    let output = std::fs::symlink_metadata(format!("/proc/{shell}/fd/1"));
    let is_ending = || ProcessId::of(shell).is_none_or(|it| it.is_ending());
    output.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound || is_ending())
}

fn encode(text: &str) -> impl std::fmt::Display {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b',').remove(b'-').remove(b'_');
    utf8_percent_encode(text, ESCAPED)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
