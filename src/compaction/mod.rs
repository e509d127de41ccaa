//! Turning memtables into tables, and tables into fewer and cleaner ones.
//!
//! Nothing here changes the database. Picking returns plain data, running a job returns new
//! tables, and the engine installs them.

mod flush;
mod limits;
mod merge;
mod outputs;
mod pick;
mod stack;
mod survey;
mod survive;
mod sweep;
#[cfg(all(test, not(feature = "shuttle")))]
mod tests;

pub use flush::flush;
pub use limits::{Limits, STACK_DEPTH};
pub use merge::{MergeJob, Merged};
pub use outputs::{NewTables, Outputs, Placement, TableFactory};
pub use pick::{Job, is_scrap, pick};
pub use survey::{Survey, survey};
pub use sweep::Sweep;
