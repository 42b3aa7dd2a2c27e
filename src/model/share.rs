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
    pub const FINEST: u32 = 1_000_000;
    const LARGEST_SIMPLE_DENOMINATOR: u32 = 1024;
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

    /// Never rounds up, so that shares which fit on a device as they were written still fit.
    ///
    /// A decimal stands for a simple fraction if it is that fraction, or that fraction rounded up to six
    /// places, as schedulers print it: 0.16666666666666666 and 0.166667 are both 1/6.
    pub fn from_decimal(value: f64) -> Result<Self, InvalidShare> {
        const FLOATING_POINT_ERROR: f64 = 1e-12;
        const HALF_A_MILLIONTH: f64 = 5e-7;
        let rounded_down = |denominator| ((value + FLOATING_POINT_ERROR) * f64::from(denominator)) as u32;
        let simple = (1..=Self::LARGEST_SIMPLE_DENOMINATOR)
            .map(|denominator| (rounded_down(denominator), denominator))
            .filter(|&(numerator, denominator)| numerator == 1 || denominator <= 64)
            .filter_map(|(numerator, denominator)| Self::new(numerator, denominator).ok())
            .find(|share| value - share.as_f64() <= HALF_A_MILLIONTH + FLOATING_POINT_ERROR);
        simple.map_or_else(|| Self::new(rounded_down(Self::FINEST), Self::FINEST), Ok)
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.numerator) / f64::from(self.denominator)
    }

    /// How many of these fit on one device.
    pub fn per_device(self) -> u32 {
        self.denominator / self.numerator
    }

    /// This part of `outer`, rounded down where it cannot be written exactly.
    pub fn of(self, outer: Share) -> Share {
        let exact =
            self.numerator.checked_mul(outer.numerator).zip(self.denominator.checked_mul(outer.denominator));
        let exact = exact.and_then(|(numerator, denominator)| Share::new(numerator, denominator).ok());
        exact.or_else(|| Share::from_decimal(self.as_f64() * outer.as_f64()).ok()).unwrap_or(Share::LEAST)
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
            2..=Self::LARGEST_SIMPLE_DENOMINATOR => write!(out, "{}/{}", self.numerator, self.denominator),
            // A decimal only if it reads back as the same share.
            _ if Self::from_decimal(self.as_f64()).is_ok_and(|read| read == *self) => {
                write!(out, "{}", self.as_f64())
            }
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
    fn n_decimal_nths_fit_however_they_were_printed() {
        for n in 1..=3000 {
            let exact = 1.0 / f64::from(n);
            assert!(Share::from_decimal(exact).unwrap().per_device() >= n, "{exact}");
            let printed: Share = format!("{exact:.6}").parse().unwrap();
            assert!(n > 1024 || printed.per_device() >= n, "{exact:.6}");
            assert!(printed.as_f64() > exact - 1.1e-6, "{exact:.6}");
        }
    }

    #[test]
    fn reads_what_it_prints_and_nothing_out_of_range() {
        for (typed, printed) in [
            ("0.25", "1/4"),
            ("2/2", "1"),
            ("0.333333", "0.333333"),
            ("1/2048", "1/2048"),
            ("0.8333333333333334", "5/6"),
            ("0.000001", "0.000001"),
            ("166667/1000000", "166667/1000000"),
        ] {
            let share: Share = typed.parse().unwrap();
            assert_eq!(share.to_string(), printed);
            assert_eq!(printed.parse::<Share>().unwrap(), share);
        }
        for typed in ["0", "3/2", "1.5", "1/0", "-0.5", "nan", "inf", "", "half"] {
            assert!(typed.parse::<Share>().is_err(), "{typed}");
        }
    }
}
