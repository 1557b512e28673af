//! From tokens to what a call returns: truncation, special tokens and padding, for both paths.

mod aligned;
mod columns;
mod template;
pub mod truncate;

pub use columns::{Column, Run};
pub use template::{Source, Template};
