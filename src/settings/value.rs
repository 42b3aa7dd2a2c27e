//! The kinds of value that settings have. Each can be written as in the file, or as text in a variable.

use crate::model::node::parse::MOST_DEVICES;
use serde::de::{Deserialize, Deserializer, Error};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use toml::Value;

/// Keeps every deadline far from overflow.
const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ids {
    /// Indices, unless the numbering is in doubt
    Index,
    /// Always UUIDs
    Uuid,
}

impl FromStr for Ids {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Ids, Self::Err> {
        clap::ValueEnum::from_str(text, true).map_err(|_| "must be index or uuid")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Simulation {
    Count(u32),
    Replay(PathBuf),
}

impl FromStr for Simulation {
    type Err = String;

    fn from_str(text: &str) -> Result<Simulation, String> {
        if !text.trim().trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Simulation::Replay(text.into()));
        }
        let count = text.trim().parse().ok().filter(|&count| count as usize <= MOST_DEVICES);
        let invalid =
            || format!("give a number of GPUs from 0 to {MOST_DEVICES}, or a file saved from gpulock-probe");
        count.map(Simulation::Count).ok_or_else(invalid)
    }
}

/// `30s`, `5min`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    // humantime panics on a sum near 2⁶⁴ seconds, which takes more digits than this.
    let is_modest =
        text.len() <= 48 && text.split(|it: char| !it.is_ascii_digit()).all(|number| number.len() <= 11);
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => is_modest.then(|| humantime::parse_duration(text).ok()).flatten(),
    };
    let in_range = duration.filter(|duration| *duration <= LONGEST);
    in_range.ok_or_else(|| format!("`{text}` is not a duration such as 30s or 5min, of ten years at most"))
}

/// The items of an array as text, or a single value as the only item.
fn items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        other => Err(Error::custom(format!("cannot be of the type {}", other.type_str()))),
    };
    match Value::deserialize(deserializer)? {
        Value::Array(values) => values.into_iter().map(text).collect(),
        value => Ok(vec![text(value)?]),
    }
}

pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    match &items(deserializer)?[..] {
        [] => "".parse().map_err(Error::custom),
        [text] => text.parse().map_err(Error::custom),
        _ => Err(Error::custom("takes one value, not a list")),
    }
}

/// An empty text turns it off.
pub fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text: String = parsed(deserializer)?;
    (!text.is_empty()).then(|| text.parse().map_err(Error::custom)).transpose()
}

pub fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let word =
        Some(parsed(deserializer)?).filter(|it: &String| !it.is_empty() && !it.contains(char::is_whitespace));
    word.ok_or(Error::custom("must be one word"))
}

pub fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration(&parsed::<_, String>(deserializer)?).map_err(Error::custom)
}

pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let joined = items(deserializer)?.join(",");
    Ok(joined.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
}

/// A list of `NAME=VALUE`.
pub fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let pair = |item: &String| match item.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
        None => Err(Error::custom(format_args!("`{item}` is not NAME=VALUE"))),
    };
    list(deserializer)?.iter().map(pair).collect()
}

/// One text, split as a shell would, or an array of words.
pub fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let words = match &items(deserializer)?[..] {
        [line] => shell_words::split(line).map_err(Error::custom)?,
        words => words.to_vec(),
    };
    if words.is_empty() { Err(Error::custom("names no program")) } else { Ok(Some(words)) }
}
