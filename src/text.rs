//! Text for people, and other people's text made safe to show.

use std::fmt::Display;

/// Escapes what could move a cursor, reorder a line or start a new one.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// "1 GPU", "2 GPUs".
pub fn gpus(count: usize) -> String {
    format!("{count} GPU{}", if count == 1 { "" } else { "s" })
}

/// What to add to a message about `error`, if one of the user's limits can be its cause.
pub fn limit_advice(error: &std::io::Error) -> Option<&'static str> {
    match error.raw_os_error()? {
        nix::libc::EMFILE => Some("; raise `ulimit -n`"),
        nix::libc::EAGAIN => {
            Some("; end some processes, or raise `ulimit -u` or the cgroup's limit on tasks")
        }
        nix::libc::ENOMEM => Some("; free some memory, or raise `ulimit -v`"),
        _ => None,
    }
}

/// Writes one line to standard error. A closed or full stream is no reason to fail.
pub fn say(message: impl Display) {
    use std::io::Write;
    let line = format!("gpulock: {}\n", printable(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Writes to standard output, which carries only what is to be evaluated or parsed.
pub fn print(text: &str) -> std::io::Result<()> {
    use std::io::Write;
    let mut output = std::io::stdout().lock();
    output.write_all(text.as_bytes()).and_then(|()| output.flush())
}

/// The text of a file that a person saved: UTF-8, unless a byte order mark says otherwise.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// "45s", "3m07s", "2h05m", "3d04h".
pub fn age(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}
