//! What a scheduler booked for one job on one node.

use super::share::Share;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    /// How many GPUs; Grid Engine also books fractions.
    pub amount: f64,
    /// The part of `amount` that was booked by type, as in `cards:a100:2`.
    pub typed: Vec<(String, usize)>,
    /// The devices, when the scheduler chose them itself.
    pub picked: Option<Picked>,
    /// What each of its GPUs has to be.
    pub limits: Vec<CardLimit>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CardLimit {
    Model(String),
    /// The scheduler compares a consumable with the host's total, and anything else with one card's size.
    Memory {
        bytes: f64,
        is_consumable: bool,
    },
}

impl std::fmt::Display for CardLimit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            CardLimit::Model(model) => write!(out, "the model {model}"),
            CardLimit::Memory { bytes, .. } => write!(out, "{} MiB", *bytes as u64 >> 20),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Picked {
    /// Grid Engine's RSMAP ids: indices, UUIDs or names that end in an index.
    Ids(Vec<String>),
    /// Positions among the node's GPUs in Slurm's `gres.conf`.
    Positions(Vec<usize>),
    /// The same for a GRES of the site's own name, for which Slurm gives the job no list.
    OwnPositions(Vec<usize>),
    /// Slurm's `shard` or `mps`: part of the GPUs at these positions. Older releases do not say how much.
    Parts(Vec<usize>, Option<Share>),
}
