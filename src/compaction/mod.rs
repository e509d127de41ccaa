//! Turning memtables into tables, and tables into fewer and cleaner ones.
//!
//! Nothing here changes the database. Picking returns plain data, running a job returns new
//! tables, and upkeep installs them.

mod blob_outputs;
mod collect;
mod factory;
mod flush;
mod limits;
mod merge;
mod new_tables;
mod outputs;
pub mod overdue;
mod pick;
mod prefix_routes;
mod range;
mod rewrite;
mod scanned;
mod scope;
mod set_aside;
mod stack;
mod survey;
mod survive;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;

pub use collect::BlobSpace;
pub use factory::{KeyspaceSettings, TableFactory};
pub use flush::{flush, flush_anew};
pub use limits::{Limits, STACK_DEPTH};
pub use merge::MergeJob;
pub use new_tables::NewTables;
pub use outputs::{Outputs, Placement};
pub use pick::{Job, drop_covered, has_waiting_job, pick};
pub use range::RangeCompaction;
pub use rewrite::worth_rewriting;
pub use scope::Scope;
pub use set_aside::SetAside;
pub use stack::{Stacks, input_bytes};
pub use survey::{Sampling, survey};
