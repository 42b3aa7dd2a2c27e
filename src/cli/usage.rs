use super::{Error, Globals};
use crate::commands::usage::{self, By, Period, Reader, Totals, report};
use crate::settings::Trust;
use crate::text::say;
use jiff::Timestamp;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Usage logs, plain or gzipped; - is standard input [default: this node's, with its rotated files]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to sum by
    #[arg(long, default_value = "user")]
    by: By,
    /// Count from this local date or time, or this long ago: 2027-03-01, '2027-03-01 14:30', 7d
    #[arg(long, value_name = "TIME", value_parser = usage::moment)]
    since: Option<Timestamp>,
    /// Count up to this moment; a date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = usage::moment)]
    until: Option<Timestamp>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Print CSV with a heading
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let period = Period { since: arguments.since, until: arguments.until };
    if period.is_empty() {
        return Err(Error::Usage("--since must be earlier than --until; a date means the start of that day"));
    }
    let files = if arguments.files.is_empty() { own_logs(globals)? } else { arguments.files.clone() };
    let (mut reader, mut totals) = (Reader::default(), Totals::new(arguments.by, period));
    files.iter().try_for_each(|file| reader.read(file, |entry| totals.add(entry)))?;
    reader.finish();

    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let written = match arguments {
        Arguments { json: true, .. } => report::json(&totals, &mut out),
        Arguments { csv: true, .. } => report::csv(&totals, &mut out),
        _ => report::table(&totals, &mut out),
    };
    // Freeing a million jobs one by one would take as long as printing them.
    std::mem::forget(totals);
    written.and_then(|()| out.flush()).map(|()| 0).map_err(Error::Output)
}

fn own_logs(globals: &Globals) -> Result<Vec<PathBuf>, Error> {
    let log = globals.host(Trust::Environment)?.settings.usage_log;
    let log = log.ok_or(Error::Usage("the setting usage_log is empty; name the files to read"))?;
    let files = usage::with_rotations(&log)?;
    if files.is_empty() {
        say(format_args!("there is no {} yet; root's hooks write it when a job ends", log.display()));
    }
    Ok(files)
}
