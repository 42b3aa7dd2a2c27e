//! Reads usage logs a line at a time.

use super::repeats::RepeatFinder;
use super::{LineFlaw, LinePosition, UsageError};
use crate::hook::usage_log::{Entry, VERSION};
use crate::sys::dir::{self, FileError, optional};
use crate::text::say;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const BUFFER: usize = 128 << 10;
const LONGEST_LINE: u64 = 1 << 20;
const MOST_WARNINGS: u64 = 10;
/// No line of text starts with it.
const GZIP_FIRST_BYTE: u8 = 0x1f;
/// What logrotate's other compressors add to a name. Such a log is an error, since the sums would lack it.
const OTHER_COMPRESSORS: [&str; 5] = ["bz2", "lz4", "xz", "zst", "Z"];
/// How every record starts. No string can contain it, because its quotes would be escaped.
const RECORD_START: &[u8] = br#"{"version":"#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A driver counts millijoules in 64 bits.
const MOST_JOULES: f64 = u64::MAX as f64 / 1000.0;

/// `log` and what logrotate has made of it: `log.1`, `log.2.gz`, `log-20270101.gz`.
pub fn with_rotations(log: &Path) -> dir::Result<Vec<PathBuf>> {
    let log = std::path::absolute(log).map_err(FileError::at("find", log))?;
    let folder = log.parent().unwrap_or(&log);
    let is_ours = |path: &Path| {
        let is_packed = has_extension(path, &["gz"]) || has_extension(path, &OTHER_COMPRESSORS);
        let unpacked = if is_packed { path.with_extension("") } else { path.to_owned() };
        let stamp = unpacked.as_os_str().as_encoded_bytes().strip_prefix(log.as_os_str().as_encoded_bytes());
        let is_stamp = |stamp: &[u8]| {
            stamp.iter().all(|byte| b"0123456789.-_".contains(byte))
                && !stamp.first().is_some_and(u8::is_ascii_digit)
        };
        path == log || stamp.is_some_and(is_stamp)
    };
    let mut files = Vec::new();
    for entry in optional(folder.read_dir().map_err(FileError::at("list", folder)))?.into_iter().flatten() {
        files.extend(Some(entry.map_err(FileError::at("list", folder))?.path()).filter(|path| is_ours(path)));
    }
    files.sort();
    Ok(files)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found == *extension))
}

#[derive(Default)]
pub struct Reader {
    repeats: RepeatFinder,
    skipped: u64,
}

impl Reader {
    /// Gives `count` each entry of `file`; `-` is standard input. `count` says whether the entry went into the
    /// sums, and none that did may be a repeat.
    pub fn read(
        &mut self,
        file: &Path,
        mut count: impl FnMut(&Entry) -> Result<bool, UsageError>,
    ) -> Result<(), UsageError> {
        if has_extension(file, &OTHER_COMPRESSORS) {
            return Err(UsageError::Compressed(file.display().to_string()));
        }
        let mut input = open(file).map_err(FileError::at("read", file))?;
        let name = if file == Path::new("-") { Path::new("standard input") } else { file };
        self.repeats.start_file(name);
        let (mut position, mut buffer) = (LinePosition { file: name.to_owned(), line: 0 }, Vec::new());
        loop {
            buffer.clear();
            position.line += 1;
            let length = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut buffer);
            match length.map_err(FileError::at("read", name))? as u64 {
                0 => return Ok(()),
                LONGEST_LINE => return Err(UsageError::NotARecord(position, LineFlaw::TooLong)),
                _ => {}
            }
            let mut take = |entry: Option<Entry>| match entry {
                Some(entry) if count(&entry)? => self.repeats.check(&entry, &position),
                Some(_) => Ok(()),
                None => {
                    self.skip(&position);
                    Ok(())
                }
            };
            match trim(&buffer) {
                [] => {}
                line => match parse(line, &position) {
                    Ok(None) | Err(UsageError::NotARecord(..)) => {
                        split_records(line).try_for_each(|part| take(parse(part, &position)?))?
                    }
                    whole => take(whole?)?,
                },
            }
        }
    }

    fn skip(&mut self, position: &LinePosition) {
        self.skipped += 1;
        if self.skipped <= MOST_WARNINGS {
            say(format_args!("{position}: skipped, because it is cut off or damaged, as by a full disk"));
        }
    }

    /// Says how many lines were skipped, if some had no warning of their own.
    pub fn finish(self) {
        if self.skipped > MOST_WARNINGS {
            say(format_args!("skipped {} lines in all", self.skipped));
        }
    }
}

fn open(file: &Path) -> io::Result<impl BufRead + use<>> {
    let raw: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut raw = BufReader::with_capacity(BUFFER, raw);
    let plain: Box<dyn Read> = match raw.fill_buf()?.first() {
        Some(&GZIP_FIRST_BYTE) => Box::new(MultiGzDecoder::new(raw)),
        _ => Box::new(raw),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
    Ok(BufReader::with_capacity(BUFFER, text))
}

/// Files that `cat` has joined can have byte order marks in their middle.
fn trim(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.strip_suffix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii()
}

/// The records on one line. There are several where `cat` has joined a file that did not end in a newline.
pub(super) fn split_records(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = std::iter::from_fn(move || {
        let next_start = rest.get(1..)?.windows(RECORD_START.len()).position(|bytes| bytes == RECORD_START);
        rest.split_off(..next_start.map_or(rest.len(), |at| at + 1))
    });
    parts.map(trim).filter(|part| !part.is_empty())
}

/// `None` for a record that was not written to its end.
pub(super) fn parse<'a>(text: &'a [u8], position: &LinePosition) -> Result<Option<Entry<'a>>, UsageError> {
    #[derive(Deserialize)]
    struct LineVersion {
        version: u32,
    }
    let refuse = |flaw| Err(UsageError::NotARecord(position.clone(), flaw));
    match text[0] {
        b'{' => {}
        // A power cut leaves zeros instead of a block that was never written.
        0 => return Ok(None),
        _ => return refuse(LineFlaw::NoObject),
    }
    // Checking the whole line at once is faster than the parser's check of each string.
    let parsed = match std::str::from_utf8(text) {
        Ok(text) => serde_json::from_str::<Entry>(text),
        Err(_) => serde_json::from_slice(text),
    };
    let version = match &parsed {
        Ok(entry) => entry.version,
        Err(_) => serde_json::from_slice(text).map_or(VERSION, |line: LineVersion| line.version),
    };
    match parsed {
        _ if version > VERSION => Err(UsageError::Newer(position.clone(), version)),
        Ok(entry) => impossible_figure(&entry).map_or(Ok(Some(entry)), refuse),
        // A number that is cut short can look like one of another type.
        Err(error) if error.is_data() && text.ends_with(b"}") => refuse(LineFlaw::Fields(error)),
        Err(_) => Ok(None),
    }
}

fn impossible_figure(entry: &Entry) -> Option<LineFlaw> {
    if entry.hold.is_none() && (entry.scheduler.is_none() || entry.job.is_none() || entry.ended.is_none()) {
        return Some(LineFlaw::NoJob);
    }
    if !(0.0..=1.0).contains(&entry.share) {
        return Some(LineFlaw::Share(entry.share));
    }
    let mut energies = entry.devices.iter().filter_map(|device| device.energy_joules);
    energies.find(|joules| !(0.0..=MOST_JOULES).contains(joules)).map(LineFlaw::Energy)
}
