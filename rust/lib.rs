//! The core of tokpool: immutable tokenizer pipelines that take their options with each call.
//!
//! `docs/architecture.md` follows one call through these modules. Each uses only those listed
//! below it, which a test checks, and only `python` knows PyO3.

#[cfg(feature = "python")]
mod python;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub mod encode;

pub mod chat;
pub mod pipeline;

pub mod assemble;
pub mod decode;
mod fast;
mod general;

pub mod lexicon;
pub mod tokens;

pub mod vocabulary;

pub mod parallel;

pub mod text;

pub mod utf8;

mod bytes;
pub mod config;
#[cfg(feature = "python")]
mod freshness;
pub mod memory;
mod sync;
mod vector;

pub mod error;
