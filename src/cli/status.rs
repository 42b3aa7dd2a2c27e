use super::{Error, Globals, print};
use crate::commands::status::{Status, prometheus, table};
use crate::host::Host;
use crate::settings::Trust;
use crate::sys::terminal;
use crate::text::say;
use std::time::Duration;

const HOME: &str = "\x1b[H";
const ERASE_TO_LINE_END: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Print metrics for node_exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Show it anew every second
    #[arg(long)]
    watch: bool,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let render = |host: &Host| -> Result<_, Error> {
        let status = Status::of(host)?;
        let text = match arguments {
            Arguments { json: true, .. } => {
                serde_json::to_string(&status).map_err(|it| Error::Output(it.into()))? + "\n"
            }
            Arguments { prometheus: true, .. } => prometheus::render(&status),
            _ => table::render(&status),
        };
        Ok((text, status.error))
    };
    loop {
        let (text, error) = render(&globals.host(Trust::Environment)?)?;
        if !arguments.watch {
            print(&text)?;
            // Metrics that say the driver is down are a success: they have to be published.
            return Ok(u8::from(error.inspect(|error| say(error)).is_some() && !arguments.prometheus));
        }
        print(&match terminal::size(std::io::stdout()).filter(|_| !arguments.json) {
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
            None if arguments.json => text,
            None => text + "\n",
        })?;
        std::thread::sleep(Duration::from_secs(1));
    }
}
