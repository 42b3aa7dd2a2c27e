//! Tells a waiting user why: once and when something fails, or on a terminal in one line that stays current.

use crate::acquire::{in_turn::Notice, wait_reason::WaitReason};
use crate::model::request::Request;
use crate::sys::terminal;
use crate::text::{printable, say};
use std::io::Write;

const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Default)]
pub struct WaitLine {
    has_spoken: bool,
    is_on_screen: bool,
}

impl Notice for WaitLine {
    fn show(&mut self, request: &Request, is_news: bool, reason: &mut dyn FnMut() -> WaitReason) {
        if self.has_spoken && !self.is_on_screen && !is_news {
            return;
        }
        let message = &reason().while_waiting(request);
        // A background job must not rewrite the line that the user is typing on.
        let size = terminal::size(std::io::stderr()).filter(|_| terminal::is_in_foreground());
        match size {
            Some(size) => {
                let line: String =
                    format!("gpulock: {}", printable(message)).chars().take(size.columns - 1).collect();
                let _ = std::io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
                self.is_on_screen = true;
            }
            None if self.has_spoken && !is_news => self.is_on_screen = false,
            None => say(message),
        }
        self.has_spoken = true;
    }
}

impl Drop for WaitLine {
    fn drop(&mut self) {
        if self.is_on_screen {
            let _ = std::io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
