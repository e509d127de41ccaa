//! An embedded LSM-tree key-value store.

mod error;
pub mod filter;
mod fs;
mod prefetch;
pub mod sim;

pub use error::{Error, Result};
