//! The reader: the pinned view, gets and scans in it, snapshots, the clock and the keyspaces' names.
//!
//! Nothing here writes to the disk or waits for a writer. A read-only database is only a [`Reader`].

mod blobs;
mod catalog;
mod clock;
mod counters;
mod empty_ranges;
mod estimate;
mod get;
mod keyspace_options;
mod query;
mod reader;
mod rows;
mod scan;
mod shortlist;
mod snapshots;
mod source;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;
mod tracking;
mod view;

pub use catalog::{Catalog, KeyspaceState, Listing, MAX_KEYSPACE_NAME_BYTES};
pub use clock::{Clock, MonotonicSource, TimeSource};
use empty_ranges::EmptyRanges;
pub use estimate::{Estimate, jitter};
pub use get::{Lookup, Observer, ProbeCounts, Step};
pub use keyspace_options::KeyspaceOptions;
pub use query::{LiveRow, Query, Uncommitted};
pub use reader::Reader;
pub use rows::{LentRow, Rows};
pub use scan::Scan;
use shortlist::Shortlist;
pub use snapshots::{Horizon, SnapshotGuard};
pub use source::{OwnWrites, Source};
pub use tracking::{KeyRead, ReadSet, Tracking};
pub use view::{CurrentView, View};
