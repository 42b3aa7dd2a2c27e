//! What a user calls a request, with `--name`.

use std::hash::Hasher;
use std::str::FromStr;

const LONGEST: usize = 1000;

/// Two names are equal if the user gave the same text, even where only the start of it was kept.
#[derive(Clone, Debug)]
pub struct RequestName {
    /// A ticket has room for only the start of a long name.
    pub text: String,
    /// Of the whole text.
    pub digest: u64,
}

impl RequestName {
    pub fn new(text: String) -> RequestName {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(text.as_bytes());
        RequestName { text, digest: hasher.finish() }
    }
}

impl FromStr for RequestName {
    type Err = String;

    fn from_str(text: &str) -> Result<RequestName, String> {
        let fits = (1..=LONGEST).contains(&text.chars().count());
        fits.then(|| RequestName::new(text.to_owned()))
            .ok_or_else(|| format!("a name has 1 to {LONGEST} characters"))
    }
}

impl PartialEq for RequestName {
    fn eq(&self, other: &RequestName) -> bool {
        self.digest == other.digest
    }
}
