//! Slurm's host lists: `login,gpu[01-16,20],rack[1-2]n[1-4]`.
//!
//! The crates for these expand each range into memory, and a job's owner writes some of the lists.
//! This finds a name by arithmetic, in time that depends only on the length of the text.

use super::ScontrolError;
use crate::scheduler::answer::MOST_DEVICES;

pub struct HostList<'a>(Vec<HostPattern<'a>>);

/// `rack[1-2]n[1-4]` is the prefix `rack` and two brackets.
struct HostPattern<'a> {
    prefix: &'a str,
    brackets: Vec<Bracket<'a>>,
}

struct Bracket<'a> {
    ranges: Vec<NumberRange>,
    /// The text up to the next bracket.
    suffix: &'a str,
}

pub struct NumberRange {
    pub first: u64,
    pub last: u64,
    /// Numbers are padded with zeros to this many digits.
    width: usize,
}

impl<'a> HostList<'a> {
    pub fn parse(list: &'a str) -> Result<Self, ScontrolError> {
        let patterns = items(list, '[', ']').map(HostPattern::parse).collect::<Option<_>>();
        patterns.map(HostList).ok_or_else(|| ScontrolError::unreadable("a host list", list))
    }

    pub fn contains(&self, host: &str) -> bool {
        self.0.iter().any(|pattern| pattern.position(host).is_some())
    }

    /// For a list of device files, which gres.conf writes in the same way.
    pub fn names(&self) -> Vec<String> {
        let expand = |names: Vec<String>, bracket: &Bracket| {
            let longer = names.iter().flat_map(|name| {
                bracket.numbers().map(move |number| format!("{name}{number}{}", bracket.suffix))
            });
            longer.take(MOST_DEVICES).collect()
        };
        self.0.iter().flat_map(|it| it.brackets.iter().fold(vec![it.prefix.to_owned()], expand)).collect()
    }

    /// How many hosts come before `host`.
    pub fn position(&self, host: &str) -> Option<u64> {
        let mut before = 0_u64;
        for pattern in &self.0 {
            if let Some(position) = pattern.position(host) {
                return Some(before.saturating_add(position));
            }
            before = before
                .saturating_add(pattern.brackets.iter().map(Bracket::size).fold(1, u64::saturating_mul));
        }
        None
    }
}

/// Splits a list at the commas that are not between `open` and `close`.
pub fn items(list: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |character| {
        inside = (inside || character == open) && character != close;
        character == ',' && !inside
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

impl<'a> HostPattern<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.split('[');
        let prefix = parts.next().filter(|prefix| !prefix.contains(']'))?;
        let bracket = |part: &'a str| {
            let (ranges, suffix) = part.split_once(']')?;
            Some(Bracket {
                ranges: ranges.split(',').map(NumberRange::parse).collect::<Option<_>>()?,
                suffix,
            })
        };
        let brackets: Vec<_> = parts.map(bracket).collect::<Option<_>>()?;
        // With only digits between two brackets, a name does not show where one number ends.
        let runs_together = |bracket: &Bracket| leading_digits(bracket.suffix) == bracket.suffix.len();
        (!brackets.iter().rev().skip(1).any(runs_together)).then_some(HostPattern { prefix, brackets })
    }

    fn position(&self, host: &str) -> Option<u64> {
        let mut rest = host.strip_prefix(self.prefix)?;
        let mut position = 0_u64;
        for bracket in &self.brackets {
            let length = leading_digits(rest).checked_sub(leading_digits(bracket.suffix))?;
            let (digits, after) = rest.split_at(length);
            rest = after.strip_prefix(bracket.suffix)?;
            position = position.saturating_mul(bracket.size()).saturating_add(bracket.position(digits)?);
        }
        rest.is_empty().then_some(position)
    }
}

impl Bracket<'_> {
    fn numbers(&self) -> impl Iterator<Item = String> {
        self.ranges.iter().flat_map(|&NumberRange { first, last, width }| {
            (first..=last).map(move |it| format!("{it:0width$}"))
        })
    }

    fn size(&self) -> u64 {
        self.ranges.iter().map(NumberRange::size).fold(0, u64::saturating_add)
    }

    fn position(&self, digits: &str) -> Option<u64> {
        let number: u64 = digits.parse().ok()?;
        let unpadded = number.checked_ilog10().unwrap_or(0) as usize + 1;
        let mut before = 0_u64;
        for range in &self.ranges {
            if (range.first..=range.last).contains(&number) && digits.len() == unpadded.max(range.width) {
                return Some(before.saturating_add(number - range.first));
            }
            before = before.saturating_add(range.size());
        }
        None
    }
}

impl NumberRange {
    /// Reads `7` or `01-16`.
    pub fn parse(text: &str) -> Option<NumberRange> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = NumberRange { first: first.parse().ok()?, last: last.parse().ok()?, width: first.len() };
        (range.first <= range.last).then_some(range)
    }

    fn size(&self) -> u64 {
        (self.last - self.first).saturating_add(1)
    }
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}
