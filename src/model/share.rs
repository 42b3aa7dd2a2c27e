//! Parts of a device.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// A fraction of one device, above zero and at most one, in lowest terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Share {
    numerator: u32,
    denominator: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("a share is a fraction such as 1/4 or 0.25, from 0.000001 to 1")]
pub struct InvalidShare;

impl Share {
    const FINEST: u32 = 1_000_000;
    pub const WHOLE: Share = Share { numerator: 1, denominator: 1 };
    pub const LEAST: Share = Share { numerator: 1, denominator: Self::FINEST };

    pub fn new(numerator: u32, denominator: u32) -> Result<Self, InvalidShare> {
        if numerator == 0 || numerator > denominator || denominator > Self::FINEST {
            return Err(InvalidShare);
        }
        let (mut divisor, mut rest) = (denominator, numerator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Ok(Share { numerator: numerator / divisor, denominator: denominator / divisor })
    }

    /// Rounds to millionths, the precision in which schedulers print.
    pub fn from_decimal(value: f64) -> Result<Self, InvalidShare> {
        Self::new((value * f64::from(Self::FINEST)).round() as u32, Self::FINEST)
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.numerator) / f64::from(self.denominator)
    }

    /// How many of these fit on one device.
    pub fn per_device(self) -> u32 {
        self.denominator / self.numerator
    }

    /// This share `count` times over, if that fits on one device.
    pub fn times(self, count: u32) -> Result<Self, InvalidShare> {
        Self::new(self.numerator.saturating_mul(count), self.denominator)
    }
}

impl FromStr for Share {
    type Err = InvalidShare;

    fn from_str(text: &str) -> Result<Self, InvalidShare> {
        let whole = |part: &str| part.trim().parse().map_err(|_| InvalidShare);
        match text.split_once('/') {
            Some((numerator, denominator)) => Self::new(whole(numerator)?, whole(denominator)?),
            None => Self::from_decimal(text.trim().parse().map_err(|_| InvalidShare)?),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.denominator {
            1 => write!(out, "1"),
            2..=1024 => write!(out, "{}/{}", self.numerator, self.denominator),
            _ if Self::FINEST.is_multiple_of(self.denominator) => write!(out, "{}", self.as_f64()),
            _ => write!(out, "{}/{}", self.numerator, self.denominator),
        }
    }
}

impl From<Share> for String {
    fn from(share: Share) -> String {
        share.to_string()
    }
}

impl TryFrom<String> for Share {
    type Error = InvalidShare;

    fn try_from(text: String) -> Result<Self, InvalidShare> {
        text.parse()
    }
}

/// A sum of shares. Each is rounded down to 10⁻¹⁸, so that three thirds fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load(u64);

impl Load {
    pub const IDLE: Load = Load(0);
    const FULL: u64 = 10_u64.pow(18);

    pub fn plus(self, share: Share) -> Load {
        let part = u128::from(Self::FULL) * u128::from(share.numerator) / u128::from(share.denominator);
        Load(self.0.saturating_add(part as u64))
    }

    pub fn has_room_for(self, share: Share) -> bool {
        self.plus(share).0 <= Self::FULL
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::FULL as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_n_nths_fill_a_device() {
        for n in 1..=200 {
            let share = Share::new(1, n).unwrap();
            let all_but_one = (1..n).fold(Load::IDLE, |load, _| load.plus(share));
            assert!(all_but_one.has_room_for(share), "{n}");
            assert!(!all_but_one.plus(share).has_room_for(Share::LEAST), "{n}");
        }
    }

    #[test]
    fn reads_what_it_prints_and_nothing_out_of_range() {
        for (typed, printed) in
            [("0.25", "1/4"), ("2/2", "1"), ("0.333333", "0.333333"), ("1/2048", "1/2048")]
        {
            let share: Share = typed.parse().unwrap();
            assert_eq!(share.to_string(), printed);
            assert_eq!(printed.parse::<Share>().unwrap(), share);
        }
        for typed in ["0", "3/2", "1.5", "1/0", "-0.5", "nan", "inf", "", "half"] {
            assert!(typed.parse::<Share>().is_err(), "{typed}");
        }
    }
}
