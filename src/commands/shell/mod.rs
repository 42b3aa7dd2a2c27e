pub mod dialect;
pub mod evaluator;
pub mod saved;
