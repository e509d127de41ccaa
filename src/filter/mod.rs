//! Quotient filters.

mod cpu;
#[cfg(feature = "internals")]
pub mod frozen;
#[cfg(not(feature = "internals"))]
pub(crate) mod frozen;
mod packed;
mod sort;
mod table;
