//! The one error type, whose variants name the Python exception they become.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    Value(String),
    Type(String),
    Overflow(String),
    Memory(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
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
/// left half written by either: snapshots are immutable.
pub fn contain<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        if let Some(error) = panic.downcast_ref::<Error>() {
            return Err(error.clone());
        }
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Value(format!("the tokenizer's pipeline cannot process this: {}", text.unwrap_or("no cause given"))))
    })
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Value(message) | Self::Type(message) | Self::Overflow(message) | Self::Memory(message)) = self;
        formatter.write_str(message)
    }
}
