//! The primitives of the files that `loom/` also builds, with loom's in their place.

#[cfg(feature = "python")]
pub use std::sync::atomic::AtomicBool;
pub use std::sync::atomic::{AtomicU64, fence};
pub use std::sync::{Mutex, MutexGuard};
