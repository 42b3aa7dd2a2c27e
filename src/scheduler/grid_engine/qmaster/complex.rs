//! Reads a resource's definition, which Grid Engine calls a complex, from `qconf -sc`.

use super::{AnswerError, value};
use crate::scheduler::answer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Complex {
    pub(super) consumable: Consumable,
    /// What a job that does not name the resource books.
    pub(super) default: f64,
}

/// How often a request is booked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consumable {
    No,
    PerSlot,
    PerJob,
    PerHost,
}

impl Consumable {
    /// `qconf` prints the words, and `qstat -xml` the numbers.
    pub(super) fn named(name: &str) -> Option<Consumable> {
        match name.to_ascii_uppercase().as_str() {
            "NO" | "0" => Some(Consumable::No),
            "YES" | "1" => Some(Consumable::PerSlot),
            "JOB" | "2" => Some(Consumable::PerJob),
            "HOST" | "3" => Some(Consumable::PerHost),
            _ => None,
        }
    }
}

impl Complex {
    const UNUSED: Complex = Complex { consumable: Consumable::No, default: 0.0 };

    /// False for a resource that is not defined, or that jobs do not use up.
    pub fn is_consumable(&self) -> bool {
        self.consumable != Consumable::No
    }
}

pub fn read_complex(qconf_sc: &[u8], resource: &str) -> Result<Complex, AnswerError> {
    let text = crate::text::decode(qconf_sc);
    if text.trim().is_empty() {
        return Err(AnswerError::Empty("qconf"));
    }
    let unreadable = |part: &str| AnswerError::NotComplexes(answer::excerpt(part));
    let table = answer::skip_to(&text, &["#name"]).ok_or_else(|| unreadable(&text))?;
    let mut lines = table.lines().map(str::trim);
    // Engines differ in their columns, so the heading says where each is.
    let heading: Vec<_> = lines.next().unwrap_or_default().split_whitespace().collect();
    let column = |title| heading.iter().position(|&it| it == title).ok_or_else(|| unreadable(table));
    let (shortcut, consumable, default) = (column("shortcut")?, column("consumable")?, column("default")?);

    let mut abbreviated = None;
    for line in lines {
        // Only the closing remark shows that no row is missing.
        if line.starts_with("# >#<") {
            return abbreviated.map_or(Ok(Complex::UNUSED), |name: &str| {
                Err(AnswerError::Shortcut { shortcut: resource.to_owned(), name: answer::excerpt(name) })
            });
        }
        let row: Vec<_> = line.split_whitespace().collect();
        if row.len() < heading.len() {
            continue;
        }
        if row[0] == resource {
            return match Consumable::named(row[consumable]).ok_or_else(|| unreadable(line))? {
                Consumable::No => Ok(Complex::UNUSED),
                consumable if row[default] == "NONE" => Ok(Complex { consumable, default: 0.0 }),
                consumable => match value::amount(row[default]) {
                    Some(default) => Ok(Complex { consumable, default }),
                    None => Err(unreadable(line)),
                },
            };
        }
        if row[shortcut] == resource {
            abbreviated = Some(row[0]);
        }
    }
    Err(AnswerError::CutOff("qconf"))
}
