//! The one read path: a pinned view, point lookups and scans in it, and the moments that readers hold.

mod clock;
mod counters;
mod get;
mod scan;
mod snapshots;
mod source;
mod view;

pub use clock::{Clock, TimeSource};
pub use counters::FilterCounters;
pub use get::{Lookup, Observer, ProbeCounts, Step};
pub use scan::Scan;
pub use snapshots::{Horizon, SnapshotGuard, Snapshots};
pub use source::{AnyEntry, OwnWrites, Source};
pub use view::{CurrentView, View};
