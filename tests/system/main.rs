//! Tests of the real programs, each in a scratch folder or a throwaway cluster.

mod bazel;
mod booked;
mod containers;
mod devices;
mod doctor;
mod faults;
mod floods;
mod grid_engine;
mod hooks;
mod launch;
mod machine;
mod model;
mod nesting;
mod packaging;
mod pools;
mod probe;
mod queue;
mod races;
mod released;
mod run;
mod schedulers;
mod settings;
mod shells;
mod status;
mod support;
mod usage;
