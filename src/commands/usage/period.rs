//! The time that a report covers.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

#[derive(Debug, thiserror::Error)]
pub enum InvalidMoment {
    #[error(
        "give a date (2027-03-01), a time ('2027-03-01 14:30', 2027-03-01T14:30Z), \
         or how long ago (36h, 7d, 2mo)"
    )]
    Form,
    #[error("cannot tell the local time zone; correct TZ, or give an offset as in 2027-03-01T00:00Z")]
    Zone,
}

/// A date or a time, local unless it has an offset, or a span before now.
pub fn moment(text: &str) -> Result<Timestamp, InvalidMoment> {
    if let Ok(exact) = text.parse() {
        return Ok(exact);
    }
    let zone = match TimeZone::try_system() {
        Err(_) if std::env::var_os("TZ").is_some() => return Err(InvalidMoment::Zone),
        // As the C library has it, on a machine without /etc/localtime.
        zone => zone.unwrap_or(TimeZone::UTC),
    };
    let local = text.parse().and_then(|time: DateTime| time.to_zoned_datetime(zone.clone()));
    let ago = |_| ZonedDateTime::now().with_time_zone(zone).checked_sub(text.parse::<Span>()?.abs());
    local.or_else(ago).map(|time| time.timestamp()).map_err(|_| InvalidMoment::Form)
}

/// From `since`, up to but not including `until`.
#[derive(Clone, Copy)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn is_empty(&self) -> bool {
        self.since.zip(self.until).is_some_and(|(since, until)| since >= until)
    }

    /// The seconds of a hold that are in the period, and which part of the hold they are.
    pub fn part_of(&self, start: u64, end: u64) -> Option<(f64, f64)> {
        let since = self.since.map_or(f64::MIN, |time| time.as_second() as f64);
        let until = self.until.map_or(f64::MAX, |time| time.as_second() as f64);
        let (start, end) = (start as f64, end as f64);
        // The clock may have been set back.
        if end <= start {
            return (since..until).contains(&start).then_some((0.0, 1.0));
        }
        let inside = end.min(until) - start.max(since);
        (inside > 0.0).then_some((inside, inside / (end - start)))
    }

    /// Each end that is set, in local time with its offset.
    pub fn ends(&self) -> [(&'static str, Option<String>); 2] {
        let local = |time: Timestamp| {
            time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
        };
        [("since", self.since.map(local)), ("until", self.until.map(local))]
    }
}
