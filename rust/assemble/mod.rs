//! From tokens to rows: truncation, special tokens and padding, for both paths.

mod encoding;
mod row;
mod template;
pub mod truncate;

pub use encoding::with_windows;
pub use row::{Column, Row, Run};
pub use template::{Layout, Source, Template};
