//! Prints the status once, or redraws it every second.

use super::{Status, prometheus, table};
use crate::commands::error::CommandError;
use crate::commands::{Invocation, print};
use crate::sys::terminal;
use crate::text::say;
use std::time::Duration;

const HOME: &str = "\x1b[H";
const ERASE_TO_LINE_END: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusFormat {
    Table,
    Json,
    Prometheus,
}

pub fn run(invocation: &Invocation, format: StatusFormat, watch: bool) -> Result<u8, CommandError> {
    loop {
        let status = Status::of(&invocation.settings()?)?;
        let text = match format {
            StatusFormat::Json => {
                serde_json::to_string(&status).map_err(|it| CommandError::Output(it.into()))? + "\n"
            }
            StatusFormat::Prometheus => prometheus::render(&status),
            StatusFormat::Table => table::render(&status),
        };
        if !watch {
            print(&text)?;
            // Metrics that say the driver is down are a success: they have to be published.
            return Ok(u8::from(
                status.error.inspect(|error| say(error)).is_some() && format != StatusFormat::Prometheus,
            ));
        }
        print(&match terminal::size(std::io::stdout()).filter(|_| format != StatusFormat::Json) {
            Some(size) => {
                let lines = text
                    .lines()
                    .take(size.rows - 1)
                    .map(|line| line.chars().take(size.columns - 1).collect::<String>());
                format!(
                    "{HOME}{}{ERASE_BELOW}",
                    lines.map(|line| line + ERASE_TO_LINE_END + "\n").collect::<String>()
                )
            }
            None if format == StatusFormat::Json => text,
            None => text + "\n",
        })?;
        std::thread::sleep(Duration::from_secs(1));
    }
}
