//! The forms in which programs take variables.

use crate::commands::exports;
use crate::model::variables::{ROCR, Variables};
use crate::settings::Settings;
use crate::text::printable;
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum DataFormat {
    /// One object, on one line.
    Json,
    /// `NAME=value`, without quotes, as `$GITHUB_ENV` takes it.
    Lines,
}

impl DataFormat {
    pub fn text(self, variables: &Variables) -> String {
        match self {
            DataFormat::Json => format!("{}\n", Value::from_iter(variables.clone())),
            DataFormat::Lines => {
                variables.iter().map(|(name, value)| printable(&format!("{name}={value}")) + "\n").collect()
            }
        }
    }

    /// These forms cannot unset a variable, so an inherited `ROCR_VISIBLE_DEVICES` has to be replaced.
    pub fn granting(self, granted: &Variables, settings: &Settings) -> String {
        let without = exports::without_rocr(granted, settings).filter(|_| std::env::var_os(ROCR).is_none());
        self.text(without.as_ref().unwrap_or(granted))
    }
}
