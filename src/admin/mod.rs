//! Jobs on a whole database that a user starts: bulk load, compaction, checkpoint, backup, verify
//! and repair.
//!
//! They own no lasting state, and use an open database only through its parts' public methods.

mod backup;
mod checkpoint;
mod compact;
mod copy;
mod load;
mod repair;
mod staging;
mod verify;

pub use backup::{BackupMoment, BackupReport, backup, backup_moments};
pub use checkpoint::checkpoint;
pub use compact::compact;
pub use load::Loader;
pub use repair::{RepairReport, SuspectRange, repair};
pub use verify::verify;
