//! How a call knows, by reading alone, that the state which it has loaded is still current.

use std::sync::atomic::Ordering::SeqCst;

use crate::sync::{AtomicBool, AtomicU64};

/// Of a backend. It moves whenever someone may have edited that, or may be about to.
pub struct Counter(AtomicU64);

/// No counter has this value.
const UNVERIFIED: u64 = 0;

impl Default for Counter {
    fn default() -> Self {
        Self(AtomicU64::new(UNVERIFIED + 1))
    }
}

impl Counter {
    pub fn advance(&self) {
        self.0.fetch_add(1, SeqCst);
    }
}

pub struct Freshness {
    /// Set before a writer touches the attributes.
    retired: AtomicBool,
    /// The version at which the state was found to match a backend that nobody else held.
    verified: AtomicU64,
}

impl Default for Freshness {
    fn default() -> Self {
        Self { retired: AtomicBool::new(false), verified: AtomicU64::new(UNVERIFIED) }
    }
}

impl Freshness {
    /// For a copy of the state.
    pub fn renewed(&self) -> Self {
        Self { verified: AtomicU64::new(self.verified.load(SeqCst)), ..Self::default() }
    }

    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// What was read of the attributes before this gave false belongs to the state.
    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    /// Whether the state matches the backend. Where the version has moved, `compare` says whether it does, and
    /// whether it will until the version moves again.
    #[inline]
    pub fn matches<E>(&self, version: &Counter, compare: impl FnOnce() -> Result<(bool, bool), E>) -> Result<bool, E> {
        let version = version.0.load(SeqCst);
        if version == self.verified.load(SeqCst) {
            return Ok(true);
        }
        let (matches, settled) = compare()?;
        if matches && settled {
            self.verified.fetch_max(version, SeqCst);
        }
        Ok(matches)
    }
}
