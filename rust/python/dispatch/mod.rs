//! A tokenizer's state, and the way of each call of a method to the code that serves it.

pub mod attribute;
pub mod bindings;
pub mod frames;
pub mod handle;
pub mod isolation;
pub mod lock;
pub mod method;
pub mod shim;
pub mod state;
