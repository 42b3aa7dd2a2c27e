//! The totals as a table, JSON or CSV.

use super::totals::{By, Row, RowKey, Sum, Totals};
use crate::text::{self, printable};
use serde::{Serialize, Serializer};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use tabwriter::TabWriter;

const SUM_COLUMNS: [&str; 4] = ["holds", "gpu_hours", "energy_kwh", "metered_gpu_hours"];
/// Aligning keeps the rows in memory, so a long table comes in blocks, each with the heading.
const ALIGNED_ROWS: usize = 10_000;
/// In bytes. One longer cell would widen every row of its block. No name that a hook logs is this long.
const WIDEST_CELL: usize = 512;

#[derive(Serialize)]
#[serde(untagged)]
enum ReportCell<'a> {
    Text(&'a str),
    /// Text that a spreadsheet will not take for a formula.
    Guarded(Cow<'a, str>),
    Whole(Option<u64>),
    Amount(Option<f64>),
}

fn key_columns(by: By) -> &'static [&'static str] {
    match by {
        By::User => &["user"],
        By::Project => &["project"],
        By::Queue => &["queue"],
        By::Job => &["scheduler", "job", "task", "user", "name"],
        By::Device => &["node", "index", "uuid"],
    }
}

fn key_cells<'a>(key: &'a RowKey, row: &'a Row) -> Vec<ReportCell<'a>> {
    use ReportCell::{Text, Whole};
    match key {
        RowKey::Name(name) => vec![Text(name)],
        RowKey::Job { scheduler, job, task, user, .. } => {
            vec![Text(scheduler), Whole(Some(*job)), Whole(*task), Text(user), Text(&row.job_name)]
        }
        RowKey::Named { user, name } => vec![Text(""), Whole(None), Whole(None), Text(user), Text(name)],
        RowKey::Device { node, uuid } => vec![Text(node), Whole(Some(row.device_index.into())), Text(uuid)],
    }
}

/// A job's id as its scheduler prints it. It is the last column, so that the others keep their places.
fn job_id(key: &RowKey) -> Option<String> {
    let RowKey::Job { job, task, id, .. } = key else {
        return matches!(key, RowKey::Named { .. }).then(String::new);
    };
    Some(id.as_deref().map_or_else(|| text::join([job].into_iter().chain(task), "."), String::from))
}

fn sum_cells(sum: &Sum) -> [ReportCell<'static>; 4] {
    let amount = |value: Option<f64>| ReportCell::Amount(value.map(|value| (value * 1e6).round() / 1e6));
    [
        ReportCell::Whole(Some(sum.holds)),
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
    let columns = key_columns(totals.by);
    let heading = format!("{}\tHOLDS\tGPU-HOURS\tKWH\n", columns.join("\t").to_uppercase());
    table.write_all(heading.as_bytes())?;
    for (number, (key, row)) in totals.sorted().into_iter().enumerate() {
        if number > 0 && number % ALIGNED_ROWS == 0 {
            table.flush()?;
            table.write_all(heading.as_bytes())?;
        }
        let mut cells = key_cells(key, row);
        if let RowKey::Job { id: Some(id), .. } = key {
            cells[1] = ReportCell::Text(id);
        }
        for cell in cells {
            match cell {
                ReportCell::Text("") => table.write_all(b"-")?,
                ReportCell::Text(text) => write_cut_short(&mut table, &shown(text))?,
                ReportCell::Whole(Some(number)) => write!(table, "{number}")?,
                _ => table.write_all(b"-")?,
            }
            table.write_all(b"\t")?;
        }
        write_figures(&mut table, &row.sum)?;
    }
    write!(table, "(total){}", "\t".repeat(columns.len()))?;
    write_figures(&mut table, &totals.all)?;
    table.flush()
}

fn write_cut_short(out: &mut impl Write, text: &str) -> io::Result<()> {
    if text.len() <= WIDEST_CELL {
        return out.write_all(text.as_bytes());
    }
    let end = (0..=WIDEST_CELL).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    write!(out, "{}...", &text[..end])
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
    // The caller must see the I/O error itself, to know a closed pipe.
    let cause = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    writer
        .write_record(
            key_columns(totals.by)
                .iter()
                .chain(&SUM_COLUMNS)
                .chain(matches!(totals.by, By::Job).then_some(&"id")),
        )
        .map_err(cause)?;
    for (key, row) in totals.sorted() {
        let cells = key_cells(key, row).into_iter().map(|cell| match cell {
            ReportCell::Text(text) => ReportCell::Guarded(never_a_formula(shown(text))),
            number => number,
        });
        let id = Vec::from_iter(job_id(key).map(|id| never_a_formula(shown(&id)).into_owned()));
        writer.serialize((cells.collect::<Vec<_>>(), sum_cells(&row.sum), id)).map_err(cause)?;
    }
    writer.flush()
}

/// A leading apostrophe tells a spreadsheet that a cell is text. In some locales a semicolon starts a cell.
fn never_a_formula(text: Cow<str>) -> Cow<str> {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    if !text.split(';').any(is_formula) {
        return text;
    }
    let guard = |part| [if is_formula(part) { "'" } else { "" }, part];
    text.split_inclusive(';').flat_map(guard).collect()
}

/// A JSON object whose keys keep the columns' order.
struct JsonRow<'a> {
    columns: &'static [&'static str],
    cells: Vec<ReportCell<'a>>,
    sum: &'a Sum,
    job_id: Option<String>,
}

impl Serialize for JsonRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let JsonRow { columns, cells, sum, job_id } = self;
        let id = job_id.as_deref().map(ReportCell::Text);
        let figures = sum_cells(sum);
        serializer.collect_map(
            columns
                .iter()
                .zip(cells)
                .chain(SUM_COLUMNS.iter().zip(&figures))
                .chain([&"id"].into_iter().zip(&id)),
        )
    }
}

/// Also escapes the characters that JSON allows but a terminal would act on.
struct TerminalSafeJson;

impl serde_json::ser::Formatter for TerminalSafeJson {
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
    struct JsonReport<'a> {
        by: By,
        #[serde(flatten)]
        ends: BTreeMap<&'static str, Option<String>>,
        total: JsonRow<'a>,
        #[serde(serialize_with = "rows")]
        rows: &'a Totals,
    }
    fn rows<S: Serializer>(totals: &Totals, serializer: S) -> Result<S::Ok, S::Error> {
        let (columns, rows) = (key_columns(totals.by), totals.sorted().into_iter());
        serializer.collect_seq(rows.map(|(key, row)| JsonRow {
            columns,
            cells: key_cells(key, row),
            sum: &row.sum,
            job_id: job_id(key),
        }))
    }
    let total = JsonRow { columns: &[], cells: Vec::new(), sum: &totals.all, job_id: None };
    let report = JsonReport { by: totals.by, ends: totals.period.ends().into(), total, rows: totals };
    report.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafeJson))?;
    writeln!(out)
}
