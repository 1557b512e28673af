//! Process-wide limits and budgets, which `tokpool.configure` sets.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Result};

pub struct Setting {
    pub name: &'static str,
    value: AtomicUsize,
}

/// Characters in one text. A context of a million tokens holds about four million.
pub static MAX_TEXT_CHARS: Setting = Setting::new("max_text_chars", 1 << 26);
/// Rows times width of a padded batch: 1 GiB for each returned column.
pub static MAX_PADDED_TOKENS: Setting = Setting::new("max_padded_tokens", 1 << 27);
/// Tokens in one call's overflow windows, which cost about 100 bytes each.
pub static MAX_OVERFLOW_TOKENS: Setting = Setting::new("max_overflow_tokens", 1 << 25);
/// One vocabulary's cache of words. With zero, it gets no other cache either.
pub static CACHE_BYTES: Setting = Setting::new("cache_bytes", 16 << 20);
/// What the cache of words grows to when `encode_arrow` misses it often.
pub static CORPUS_CACHE_BYTES: Setting = Setting::new("corpus_cache_bytes", 64 << 20);
/// Where chat turns are reused.
pub static CHAT_CACHE: Setting = Setting::new("chat_cache", IN_SCOPES);
pub const NOWHERE: usize = 0;
pub const EVERYWHERE: usize = 1;
const IN_SCOPES: usize = 2;
/// The limit of one vocabulary's chat turns. A conversation takes about 10 bytes for each token.
pub static CHAT_CACHE_BYTES: Setting = Setting::new("chat_cache_bytes", 128 << 20);
/// Threads that one batch may use, the caller's included. Zero leaves it to `parallel::limit`.
pub static THREADS: Setting = Setting::new("threads", 0);
pub static NATIVE_TEMPLATES: Setting = Setting::new("native_templates", 1);

pub static ALL: [&Setting; 9] = [
    &MAX_TEXT_CHARS,
    &MAX_PADDED_TOKENS,
    &MAX_OVERFLOW_TOKENS,
    &CACHE_BYTES,
    &CORPUS_CACHE_BYTES,
    &CHAT_CACHE,
    &CHAT_CACHE_BYTES,
    &THREADS,
    &NATIVE_TEMPLATES,
];

impl Setting {
    const fn new(name: &'static str, value: usize) -> Self {
        Self { name, value: AtomicUsize::new(value) }
    }

    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: usize) {
        self.value.store(value, Relaxed);
    }

    /// Refuses an amount above this limit. `what` describes the request.
    pub fn admit(&self, amount: usize, what: impl FnOnce() -> String) -> Result<()> {
        let (name, limit) = (self.name, self.get());
        if amount <= limit {
            return Ok(());
        }
        Err(Error::Value(format!("{} exceeds the limit of {limit}; tokpool.configure({name}=...) raises it", what())))
    }
}
