//! Fits the parts of the screen to a terminal's height, keeping the rows that matter most.

use crate::commands::columns::{Colour, Column, Page, TableCell};
use crate::text::join;

const HINT: &str = "; see status | less";

/// The first are the last to be left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The first note, the head of the queue, and the viewer's own place in it.
    Urgent,
    Device,
    UnusedDevice,
    Summary,
    IdleHold,
    Hold,
    LaterWaiter,
}

pub struct RankedRow {
    pub rank: Rank,
    pub cells: Vec<TableCell>,
}

pub struct Section {
    /// None for notes, which are one cell each and follow the table above them directly.
    pub columns: &'static [Column],
    pub rows: Vec<RankedRow>,
    /// What a row is, as in "3 more waiters".
    pub noun: &'static str,
}

/// `title` and the sections, on one page.
pub fn fit(title: &TableCell, sections: &[Section], page: Page) -> Vec<String> {
    let every_row = sections.iter().map(|section| (0..section.rows.len()).collect()).collect();
    let mut lines = lay_out(sections, every_row, page);
    if lines.len() >= page.height {
        lines = lay_out(sections, choose(sections, page.height.saturating_sub(2)), page);
        lines.retain(|line| !line.is_empty());
    }
    [vec![page.line(title)], lines].concat()
}

/// The rows that are `shown`, with blank lines between the tables, and a last line that counts what is left out.
fn lay_out(sections: &[Section], shown: Vec<Vec<usize>>, page: Page) -> Vec<String> {
    let (mut lines, mut left_out, mut columns_left_out) = (Vec::new(), Vec::new(), 0);
    for (section, shown) in sections.iter().zip(shown) {
        let rows: Vec<_> = shown.iter().map(|&at| &section.rows[at].cells[..]).collect();
        left_out.push((section.rows.len() - rows.len(), section.noun));
        if section.columns.is_empty() {
            lines.extend(rows.iter().map(|row| page.line(&row[0])));
        } else if !rows.is_empty() {
            let (table, columns) = page.table(section.columns, &rows);
            lines.extend((!lines.is_empty()).then(String::new).into_iter().chain(table));
            columns_left_out += columns;
        }
    }
    left_out.push((columns_left_out, "column"));
    left_out.retain(|&(count, _)| count > 0);
    let phrase = |(count, noun)| format!("{count} more {noun}{}", if count == 1 { "" } else { "s" });
    let more = join(left_out.into_iter().map(phrase), ", ");
    let hint = if more.len() + HINT.len() <= page.width { HINT } else { "" };
    lines.extend((!more.is_empty()).then(|| page.line(&TableCell::new(more + hint, Colour::Cyan))));
    lines
}

/// The rows of each section that fit in `room` lines with their headings. Within a rank, sections take turns.
fn choose(sections: &[Section], mut room: usize) -> Vec<Vec<usize>> {
    let mut rows = Vec::new();
    for (section, Section { rows: own, .. }) in sections.iter().enumerate() {
        let mut turns = [0; Rank::LaterWaiter as usize + 1];
        for (at, row) in own.iter().enumerate() {
            turns[row.rank as usize] += 1;
            rows.push((row.rank, turns[row.rank as usize], section, at));
        }
    }
    rows.sort_unstable();
    let mut shown = vec![Vec::new(); sections.len()];
    for (_, _, section, at) in rows {
        let needs_heading = shown[section].is_empty() && !sections[section].columns.is_empty();
        if let Some(rest) = room.checked_sub(1 + usize::from(needs_heading)) {
            shown[section].push(at);
            room = rest;
        }
    }
    shown.iter_mut().for_each(|rows| rows.sort_unstable());
    shown
}
