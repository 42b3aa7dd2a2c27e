//! Reads usage logs a line at a time.

use super::overlap::Overlap;
use super::{Foreign, Place, UsageError};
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

/// `log` and what logrotate has made of it: `log.1`, `log.2.gz`, `log-20270101.gz`.
pub fn with_rotations(log: &Path) -> dir::Result<Vec<PathBuf>> {
    let log = std::path::absolute(log).map_err(FileError::at("find", log))?;
    let folder = log.parent().unwrap_or(&log);
    let is_ours = |path: &Path| {
        let suffix = path.as_os_str().as_encoded_bytes().strip_prefix(log.as_os_str().as_encoded_bytes());
        suffix.is_some_and(|suffix| {
            let stamp = suffix.strip_suffix(b".gz").unwrap_or(suffix);
            let is_stamp = stamp.iter().all(|byte| b"0123456789.-_".contains(byte));
            is_stamp && !stamp.first().is_some_and(u8::is_ascii_digit)
        })
    };
    let mut files = Vec::new();
    for entry in optional(folder.read_dir().map_err(FileError::at("list", folder)))?.into_iter().flatten() {
        files.extend(Some(entry.map_err(FileError::at("list", folder))?.path()).filter(|path| is_ours(path)));
    }
    files.sort();
    Ok(files)
}

#[derive(Default)]
pub struct Reader {
    overlap: Overlap,
    skipped: u64,
}

impl Reader {
    /// Shows `visit` each entry of `file`; `-` is standard input.
    pub fn read(&mut self, file: &Path, mut visit: impl FnMut(&Entry)) -> Result<(), UsageError> {
        let mut input = open(file).map_err(FileError::at("read", file))?;
        let name = if file == Path::new("-") { Path::new("standard input") } else { file };
        let (mut place, mut line) = (Place { file: name.to_owned(), line: 0 }, Vec::new());
        loop {
            line.clear();
            place.line += 1;
            let length = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
            match length.map_err(FileError::at("read", name))? as u64 {
                0 => break,
                LONGEST_LINE => return Err(UsageError::Foreign(place, Foreign::TooLong)),
                _ if line.trim_ascii().is_empty() => continue,
                _ => {}
            }
            match parse(line.trim_ascii(), &place)? {
                Some(entry) => {
                    self.overlap.check(&entry, &place)?;
                    visit(&entry);
                }
                None => self.skip(&place),
            }
        }
        self.overlap.end_of_file();
        Ok(())
    }

    fn skip(&mut self, place: &Place) {
        self.skipped += 1;
        if self.skipped <= MOST_WARNINGS {
            say(format_args!("{place}: skipped, because it is cut off or damaged, as by a full disk"));
        }
    }

    /// Owns up to the skipped lines that had no warning of their own.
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

/// `None` for a line that was not written to its end.
fn parse<'a>(line: &'a [u8], place: &Place) -> Result<Option<Entry<'a>>, UsageError> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let foreign = |reason| Err(UsageError::Foreign(place.clone(), reason));
    match line[0] {
        b'{' => {}
        // What a power cut leaves of a block that was never written.
        0 => return Ok(None),
        _ => return foreign(Foreign::NoObject),
    }
    // Checking the whole line at once is faster than the parser's check of each string.
    let parsed = match std::str::from_utf8(line) {
        Ok(text) => serde_json::from_str::<Entry>(text),
        Err(_) => serde_json::from_slice(line),
    };
    let version = match &parsed {
        Ok(entry) => entry.version,
        Err(_) => serde_json::from_slice(line).map_or(VERSION, |header: Header| header.version),
    };
    match parsed {
        _ if version > VERSION => Err(UsageError::Newer(place.clone(), version)),
        Ok(entry) if entry.share >= 0.0 && entry.share <= 1.0 => Ok(Some(entry)),
        Ok(entry) => foreign(Foreign::Share(entry.share)),
        // A number that is cut short can look like one of another type.
        Err(error) if error.is_data() && line.ends_with(b"}") => foreign(Foreign::Fields(error)),
        Err(_) => Ok(None),
    }
}
