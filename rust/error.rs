//! The one error type, whose variants name the Python exception they become.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind, resume_unwind};

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    Value(String),
    Type(String),
    Overflow(String),
    Memory(String),
}

pub type Result<T> = std::result::Result<T, Error>;

thread_local!(static PANICKED_AT: Cell<String> = const { Cell::new(String::new()) });

/// A panic hook that prints nothing, and keeps the place for the error's message.
pub fn note_panic(panic: &PanicHookInfo) {
    if let Some(place) = panic.location() {
        // A dependency's path starts with the folder of the machine that built it.
        let file = place.file().rsplit_once("/registry/src/").and_then(|(_, rest)| rest.split_once('/'));
        let file = file.map_or(place.file(), |(_, in_crate)| in_crate);
        _ = PANICKED_AT.try_with(|at| at.set(format!(" (at {file}:{})", place.line())));
    }
}

impl Error {
    /// On the thread that panicked.
    pub fn of_panic(message: &str) -> Self {
        Self::Value(format!("the tokenizer's pipeline cannot process this: {message}{}", PANICKED_AT.take()))
    }

    /// Says which argument or batch item is at fault.
    pub fn at(mut self, place: impl std::fmt::Display) -> Self {
        let (Self::Value(message) | Self::Type(message) | Self::Overflow(message) | Self::Memory(message)) = &mut self;
        *message = format!("{place}: {message}");
        self
    }

    /// Leaves for the nearest `contain`, from inner loops that would pay for a `Result`.
    #[cold]
    pub fn throw(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

impl From<tokenizers::Error> for Error {
    fn from(error: tokenizers::Error) -> Self {
        Self::Value(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Value(format!("the tokenizer's JSON cannot be read: {error}"))
    }
}

/// Catches thrown errors, and the panics of the tokenizers crate on some input. Nothing shared is
/// left half written by either: pipelines are immutable.
pub fn contain<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        if let Some(error) = panic.downcast_ref::<Error>() {
            return Err(error.clone());
        }
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::of_panic(text.unwrap_or("no cause given")))
    })
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Value(message) | Self::Type(message) | Self::Overflow(message) | Self::Memory(message)) = self;
        formatter.write_str(message)
    }
}
