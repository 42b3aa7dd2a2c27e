//! Tables for people.

use crate::text::{join, printable};

/// Lines up cells in columns.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    use std::io::Write;
    let mut writer = tabwriter::TabWriter::new(Vec::new()).padding(2);
    for row in rows {
        let _ = writeln!(writer, "{}", join(row.iter().map(|cell| printable(cell)), "\t"));
    }
    let table = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
