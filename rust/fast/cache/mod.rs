//! What is remembered between calls: the ids of words, and of whole chat turns.

pub mod chat;
mod entry;
mod key;
pub mod word;
