//! What the Python package uses beside a tokenizer's own methods.

pub mod chat;
pub mod containers;
pub mod controls;
pub mod ranks;
pub mod spans;
pub mod stream;
pub mod syntax;
