//! The filter that each table carries: built once, probed from a copy, and merged without keys.
//!
//! A table's keys are cut into *partitions* of up to 4,096 neighbours, each with a rank-select
//! quotient filter of its own. Beside each remainder lies a *locator*: the key's row in the partition.
//! Nothing is ever inserted, so no empty slot is stored: each *bucket* of 64 home slots holds exactly
//! its own runs, and a directory says where it starts. Equal fingerprints are separate entries, in
//! the order of their rows, so the same keys always give the same bytes.
//!
//! A filter of prefixes is the same, but for having entries for only some of the rows.

mod bucket;
mod build;
mod fingerprint;
mod fresh;
mod hasher;
mod merge;
mod route;
mod shape;
#[cfg(test)]
mod tests;

pub use super::cpu::{Cpu, with_cpu_features};
pub use bucket::{Bucket, BucketShape, MAX_USUAL_GATE_BYTES};
pub use build::{Builder, Filter, WantedFilter};
pub use fingerprint::{Fingerprint, Located, Ordinal};
pub use fresh::Fingerprints;
pub use hasher::KeyHasher;
pub use merge::FilterMerge;
pub use route::{Destination, Hop, Route};
pub use shape::{Directory, PARTITION_KEYS, Shape, Width};
// The engine uses these without naming them.
#[cfg(any(test, feature = "internals"))]
pub use merge::MergeError;
