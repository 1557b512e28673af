//! Python's objects to Rust's values, and back.

pub mod inputs;
pub mod ints;
pub mod outputs;
pub mod rows;
pub mod strings;
