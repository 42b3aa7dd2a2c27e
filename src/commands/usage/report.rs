//! The totals as a table, JSON or CSV.

use super::totals::{By, Group, Sum, Tally, Totals};
use crate::text::{self, printable};
use serde::{Serialize, Serializer};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use tabwriter::TabWriter;

const SUM_COLUMNS: [&str; 4] = ["holds", "gpu_hours", "energy_kwh", "metered_gpu_hours"];
/// Aligning keeps the rows in memory, so a long table comes in blocks, each with the heading.
const ALIGNED_ROWS: usize = 10_000;

#[derive(Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Text(&'a str),
    Guarded(Cow<'a, str>),
    Whole(Option<u64>),
    Amount(Option<f64>),
}

fn group_columns(by: By) -> &'static [&'static str] {
    match by {
        By::User => &["user"],
        By::Job => &["scheduler", "job", "task", "user", "name"],
        By::Device => &["node", "index", "uuid"],
    }
}

fn group_cells<'a>(group: &'a Group, tally: &'a Tally) -> Vec<Cell<'a>> {
    use Cell::{Text, Whole};
    match group {
        Group::User(user) => vec![Text(user)],
        Group::Job { scheduler, job, task, user } => {
            vec![Text(scheduler), Whole(Some(*job)), Whole(*task), Text(user), Text(&tally.job_name)]
        }
        Group::Device { node, uuid } => vec![Text(node), Whole(Some(tally.device_index.into())), Text(uuid)],
    }
}

fn sum_cells(sum: &Sum) -> [Cell<'static>; 4] {
    let amount = |value: Option<f64>| Cell::Amount(value.map(|value| (value * 1e6).round() / 1e6));
    [
        Cell::Whole(Some(sum.holds)),
        amount(Some(sum.gpu_hours())),
        amount(sum.energy_kwh()),
        amount(Some(sum.metered_gpu_hours())),
    ]
}

pub fn table(totals: &Totals, out: &mut impl Write) -> io::Result<()> {
    let ends = totals.period.ends().into_iter().filter_map(|(word, time)| Some(format!("{word} {}", time?)));
    let ends = text::join(ends, ", ");
    if !ends.is_empty() {
        writeln!(out, "Use {ends}")?;
    }
    // Not `text::table`, whose string for each cell is too slow for a million jobs.
    let mut table = BufWriter::new(TabWriter::new(out).padding(2));
    let columns = group_columns(totals.by);
    let heading = format!("{}\tHOLDS\tGPU-HOURS\tKWH\n", columns.join("\t").to_uppercase());
    table.write_all(heading.as_bytes())?;
    for (row, (group, tally)) in totals.sorted().into_iter().enumerate() {
        if row > 0 && row % ALIGNED_ROWS == 0 {
            table.flush()?;
            table.write_all(heading.as_bytes())?;
        }
        for cell in group_cells(group, tally) {
            match cell {
                Cell::Text(text) => table.write_all(shown(text).as_bytes())?,
                Cell::Whole(Some(number)) => write!(table, "{number}")?,
                _ => table.write_all(b"-")?,
            }
            table.write_all(b"\t")?;
        }
        write_figures(&mut table, &tally.sum)?;
    }
    write!(table, "(total){}", "\t".repeat(columns.len()))?;
    write_figures(&mut table, &totals.all)?;
    table.flush()
}

fn write_figures(out: &mut impl Write, sum: &Sum) -> io::Result<()> {
    // Whole numbers print several times faster than floats with a precision.
    let hundredths = (sum.gpu_hours() * 100.0).round() as u64;
    write!(out, "{}\t{}.{:02}\t", sum.holds, hundredths / 100, hundredths % 100)?;
    let Some(kwh) = sum.energy_kwh() else { return writeln!(out, "-") };
    let at_least = if sum.metered_gpu_hours() < sum.gpu_hours() { ">=" } else { "" };
    let watt_hours = (kwh * 1000.0).round() as u64;
    writeln!(out, "{at_least}{}.{:03}", watt_hours / 1000, watt_hours % 1000)
}

fn shown(text: &str) -> Cow<'_, str> {
    if text.contains(text::is_unprintable) { printable(text).into() } else { text.into() }
}

pub fn csv(totals: &Totals, out: &mut impl Write) -> io::Result<()> {
    // Unwrapped, so that a closed pipe is seen as one.
    let cause = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    writer.write_record(group_columns(totals.by).iter().chain(&SUM_COLUMNS)).map_err(cause)?;
    for (group, tally) in totals.sorted() {
        let cells = group_cells(group, tally).into_iter().map(|cell| match cell {
            Cell::Text(text) => Cell::Guarded(never_a_formula(shown(text))),
            number => number,
        });
        writer.serialize((cells.collect::<Vec<_>>(), sum_cells(&tally.sum))).map_err(cause)?;
    }
    writer.flush()
}

/// A leading apostrophe tells a spreadsheet that a cell is text. In some locales a semicolon starts a cell.
fn never_a_formula(text: Cow<str>) -> Cow<str> {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    if !text.split(';').any(is_formula) {
        return text;
    }
    let guard = |part| if is_formula(part) { format!("'{part}") } else { part.to_owned() };
    text::join(text.split(';').map(guard), ";").into()
}

/// A JSON object whose keys keep the columns' order.
struct Object<'a>(&'static [&'static str], Vec<Cell<'a>>, &'a Sum);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Object(columns, cells, sum) = self;
        let figures = sum_cells(sum);
        serializer.collect_map(columns.iter().zip(cells).chain(SUM_COLUMNS.iter().zip(&figures)))
    }
}

/// Also escapes the characters that JSON allows but a terminal would act on.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let mut start = 0;
        for (at, found) in fragment.match_indices(text::is_unprintable) {
            out.write_all(&fragment.as_bytes()[start..at])?;
            found.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            start = at + found.len();
        }
        out.write_all(&fragment.as_bytes()[start..])
    }
}

pub fn json(totals: &Totals, out: &mut impl Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        by: By,
        #[serde(flatten)]
        ends: BTreeMap<&'static str, Option<String>>,
        total: Object<'a>,
        #[serde(serialize_with = "rows")]
        rows: &'a Totals,
    }
    fn rows<S: Serializer>(totals: &Totals, serializer: S) -> Result<S::Ok, S::Error> {
        let (columns, rows) = (group_columns(totals.by), totals.sorted().into_iter());
        serializer
            .collect_seq(rows.map(|(group, tally)| Object(columns, group_cells(group, tally), &tally.sum)))
    }
    let total = Object(&[], Vec::new(), &totals.all);
    let report = Report { by: totals.by, ends: totals.period.ends().into(), total, rows: totals };
    report.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Inert))?;
    writeln!(out)
}
