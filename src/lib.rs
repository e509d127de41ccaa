//! An embedded LSM-tree key-value store.

mod error;
pub mod filter;
mod fs;
mod prefetch;

pub use error::{Error, Result};
