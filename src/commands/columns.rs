//! Tables for people, which give up their least useful columns to fit a terminal.

use crate::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The last column may be shortened to this, to make room for other columns.
const LAST_COLUMN_WIDTH: usize = 24;
/// A shortened text keeps this much of its end, which is where a pid stands.
const KEPT_END: usize = 14;

/// The numbers are those of the terminal's escape sequences.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Colour {
    #[default]
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

#[derive(Clone, Default)]
pub struct TableCell {
    text: String,
    colour: Colour,
}

/// How much a column matters. The first ones are the last to go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    Essential,
    /// Worth narrower gaps between the columns.
    Useful,
    /// Shown where there is room, lower numbers first.
    Extra(u8),
}

pub type Column = (&'static str, Importance);

/// Where lines are shown.
#[derive(Clone, Copy)]
pub struct Page {
    pub width: usize,
    pub height: usize,
    pub has_colour: bool,
}

impl TableCell {
    pub fn new(text: impl ToString, colour: Colour) -> TableCell {
        TableCell { text: printable(&text.to_string()), colour }
    }

    pub fn plain(text: impl ToString) -> TableCell {
        TableCell::new(text, Colour::Plain)
    }
}

impl Page {
    /// A file or a pipe.
    pub const ENDLESS: Page = Page { width: usize::MAX, height: usize::MAX, has_colour: false };

    /// A cell on a line of its own.
    pub fn line(self, cell: &TableCell) -> String {
        self.paint(&shorten(&cell.text, self.width, KEPT_END * 2), cell.colour)
    }

    /// The heading and the rows, lined up, and how many columns had no room. Empty columns are left out.
    pub fn table(self, columns: &[Column], rows: &[&[TableCell]]) -> (Vec<String>, usize) {
        let width = |at: usize| {
            let widest = rows.iter().filter_map(|row| row.get(at)).map(|cell| cell.text.width()).max();
            widest.filter(|&width| width > 0).map(|width| (at, width.max(columns[at].0.len())))
        };
        let filled: Vec<_> = (0..columns.len()).filter_map(width).collect();
        let (shown, gap) = self.choose(columns, filled.clone());
        let line = |row: &[TableCell]| {
            let (mut line, mut start, mut end) = (String::new(), 0, 0);
            for &(at, width) in &shown {
                let room = self.width.saturating_sub(start);
                if let Some(cell) = row.get(at).filter(|cell| !cell.text.is_empty() && room > 0) {
                    let text = shorten(&cell.text, room, KEPT_END);
                    line += &(" ".repeat(start - end) + &self.paint(&text, cell.colour));
                    end = start + text.width();
                }
                start += width + gap;
            }
            line
        };
        let heading: Vec<_> =
            columns.iter().map(|(heading, _)| TableCell::new(heading, Colour::Bold)).collect();
        let lines = [&heading[..]].into_iter().chain(rows.iter().copied()).map(line);
        (lines.collect(), filled.len() - shown.len())
    }

    /// Those of the `filled` columns that fit, each with its width, and the gap between them.
    fn choose(self, columns: &[Column], mut filled: Vec<(usize, usize)>) -> (Vec<(usize, usize)>, usize) {
        let needs = |&(at, width): &(usize, usize)| match at + 1 == columns.len() {
            true => width.min(LAST_COLUMN_WIDTH),
            false => width,
        };
        let fit = |shown: &[(usize, usize)], gap: usize| {
            shown.iter().map(|column| needs(column) + gap).sum::<usize>().saturating_sub(gap) <= self.width
        };
        filled.sort_by_key(|&(at, _)| columns[at].1);
        let useful = filled.partition_point(|&(at, _)| columns[at].1 <= Importance::Useful);
        let gap = if fit(&filled[..useful], 2) { 2 } else { 1 };
        let mut shown = Vec::new();
        for column in filled {
            shown.push(column);
            if columns[column.0].1 != Importance::Essential && !fit(&shown, gap) {
                shown.pop();
            }
        }
        shown.sort_unstable();
        (shown, gap)
    }

    fn paint(self, text: &str, colour: Colour) -> String {
        match self.has_colour && colour != Colour::Plain {
            true => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
            false => text.to_owned(),
        }
    }
}

/// `text` within `width`, with `~` for what is left out before its last `kept_end` columns.
fn shorten(text: &str, width: usize, kept_end: usize) -> String {
    fn within(width: usize, characters: impl Iterator<Item = char>) -> Vec<char> {
        let mut used = 0;
        let fits = |character: &char| {
            // Some terminals draw a symbol twice as wide if this selector follows it.
            used += if *character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) };
            used <= width
        };
        characters.take_while(fits).collect()
    }
    if text.width() <= width {
        return text.to_owned();
    }
    let kept_end = kept_end.min(width * 2 / 3);
    let start = within(width.saturating_sub(kept_end + 1), text.chars());
    let end = within(kept_end, text.chars().rev());
    start.into_iter().chain(['~']).chain(end.into_iter().rev()).collect()
}
