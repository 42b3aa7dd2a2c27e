//! Reads qmaster's answers, as `qstat` and `qconf` print them.

pub mod complex;
mod defaults;
mod error;
mod listing;
mod tree;
pub mod value;
mod xml;

pub use complex::read_complex;
pub use defaults::read_default;
pub use error::AnswerError;
pub use listing::{GrantedResource, HardRequest, JobListing, RequestScope, TaskOnHost};
pub use xml::read_job;

/// Grid Engine prints a host's name with or without its domain, and in either case.
pub fn is_same_host(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| name.split('.').next().unwrap_or(name));
    one.eq_ignore_ascii_case(other)
}
