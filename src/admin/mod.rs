//! Jobs on a whole database that a user starts: bulk load, checkpoint, verify and repair.
//!
//! They own no lasting state, and use an open database only through its parts' public methods.

mod checkpoint;
mod load;
mod repair;
mod staging;
mod verify;

pub use checkpoint::checkpoint;
pub use load::Loader;
pub use repair::{RepairReport, SuspectRange, repair};
pub use verify::verify;
