//! Prints the status once, or redraws it every second.

use super::{Status, prometheus, table};
use crate::commands::columns::Page;
use crate::commands::error::CommandError;
use crate::commands::{Invocation, print};
use crate::sys::{keyboard::QuitKey, terminal};
use crate::text::say;
use std::io::stdout;
use std::time::Duration;

const HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusFormat {
    Table,
    Json,
    Prometheus,
}

pub fn once(invocation: &Invocation, format: StatusFormat) -> Result<u8, CommandError> {
    let mut status = Status::of(&invocation.settings()?)?;
    // It goes to standard error, and need not be in the table too.
    let error = if format == StatusFormat::Table { status.error.take() } else { status.error.clone() };
    print(&render(&status, format, terminal_page().unwrap_or(Page::ENDLESS))?)?;
    // Metrics that say the driver is down are a success: they have to be published.
    Ok(u8::from(error.inspect(|error| say(error)).is_some() && format != StatusFormat::Prometheus))
}

/// Keeps to the ordinary screen and leaves the cursor alone, so that even SIGKILL leaves nothing to undo there.
pub fn watch(invocation: &Invocation, format: StatusFormat) -> Result<u8, CommandError> {
    let _quit = terminal_page().map(|_| QuitKey::listen(b'q')).transpose().map_err(CommandError::Output)?;
    loop {
        let status = Status::of(&invocation.settings()?)?;
        let page = terminal_page();
        let text = render(&status, format, page.unwrap_or(Page::ENDLESS))?;
        print(&match page {
            _ if format == StatusFormat::Json => text,
            Some(page) => {
                // Erasing after a line that fills the width would take its last character.
                let lines = text.lines().take(page.height).map(|line| match format {
                    StatusFormat::Table => format!("{ERASE_LINE}{line}\n"),
                    _ => format!("{ERASE_LINE}{}\n", line.chars().take(page.width).collect::<String>()),
                });
                format!("{HOME}{}{ERASE_BELOW}", lines.collect::<String>())
            }
            None => text + "\n",
        })?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn render(status: &Status, format: StatusFormat, page: Page) -> Result<String, CommandError> {
    Ok(match format {
        StatusFormat::Json => {
            serde_json::to_string(status).map_err(|it| CommandError::Output(it.into()))? + "\n"
        }
        StatusFormat::Prometheus => prometheus::render(status),
        StatusFormat::Table => table::render(status, page).join("\n") + "\n",
    })
}

/// The terminal on standard output, less a line for the cursor.
fn terminal_page() -> Option<Page> {
    let size = terminal::size(stdout())?;
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
        || std::env::var_os("TERM").is_some_and(|it| it == "dumb");
    Some(Page { width: size.columns, height: (size.rows - 1).max(1), has_colour: !is_plain })
}
