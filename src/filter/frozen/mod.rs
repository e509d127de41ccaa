//! The filter that each table carries: built once, read in place, and merged without keys.
//!
//! The *gate* is a quotient filter of 31-bit fingerprints, and all that a miss touches. Beside each
//! of its slots lies a *locator*: the ordinal of the key among its table's keys. Equal fingerprints
//! are separate entries, in the order of their ordinals, so the same keys always give the same bytes.

mod build;
mod fingerprint;
mod hasher;
mod merge;
mod read;
mod relocate;
mod route;
mod shape;
#[cfg(test)]
mod tests;

pub use super::cpu::{Cpu, with_cpu_features};
pub use build::{FilterBytes, build};
pub use fingerprint::{Fingerprint, Ordinal};
pub use hasher::KeyHasher;
pub use merge::{MergeInput, merge};
pub use read::FrozenFilter;
pub use route::{Destination, Route};
pub use shape::{MAX_KEYS, Shape};
// The engine uses these without naming them.
#[cfg(any(test, feature = "internals"))]
pub use {fingerprint::Located, merge::MergeError, shape::FilterDamage};
