//! The core of tokpool: immutable tokenizer snapshots that take their options with each call.
//!
//! `docs/architecture.md` follows one call through these modules. Only `python` knows PyO3.

mod added;
mod assemble;
mod batch;
pub mod config;
mod decode;
mod error;
mod fast;
mod general;
mod helpers;
mod memory;
mod pool;
#[cfg(feature = "python")]
mod python;
mod sequence;
mod snapshot;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod threads;
mod vocabulary;

pub use added::AddedSpec;
pub use assemble::{Column, Run};
pub use batch::{Batch, Item, Options};
pub use decode::Stream;
pub use error::{Error, Result};
pub use sequence::Input;
pub use snapshot::{Info, Parts, Snapshot};
pub use text::Text;
