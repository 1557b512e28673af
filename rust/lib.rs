//! The core of tokpool: immutable tokenizer snapshots that take their options with each call.
//!
//! `docs/architecture.md` follows one call through these modules. Only `python` knows PyO3.

mod added;
mod assemble;
mod bytes;
pub mod config;
mod decode;
mod encode;
mod error;
mod fast;
mod general;
mod memory;
mod parallel;
#[cfg(feature = "python")]
mod python;
mod snapshot;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod vocabulary;

pub use added::AddedSpec;
pub use assemble::{Column, Run};
pub use decode::Stream;
pub use encode::sequence::Input;
pub use encode::{Batch, Item, Options};
pub use error::{Error, Result};
pub use snapshot::{Info, Parts, Snapshot};
pub use text::Text;
