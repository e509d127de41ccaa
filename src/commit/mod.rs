//! The writer: the one path by which every write is validated, logged, applied and published.
//!
//! [`Pipeline`] orders commits, and knows nothing of tables. [`Writer`] adds back-pressure, for which
//! it needs only the [`Drain`] that upkeep provides. [`Writes`] and [`Transaction`] collect what one
//! commit is made of. A commit is first [`Ordered`]; its caller then waits for it, or has it
//! [`Submitted`] to a thread that syncs.

mod conflict;
mod feed;
mod lease;
mod logs;
mod pipeline;
mod queue;
mod separate;
mod settings;
mod stall;
mod syncer;
mod transaction;
mod updates;
mod writer;
mod writes;

pub use feed::{Feeds, Gap, Hush, Scope, Subscription};
pub use pipeline::{Attempt, Pipeline};
pub use queue::WriteSet;
pub use settings::{Durability, MEMTABLES, MemtableSizes};
pub use stall::{Admission, Drain, Stalls};
pub use syncer::Submitted;
pub use transaction::{Savepoint, Transaction};
pub use updates::Updates;
pub use writer::{Ordered, Writer};
pub use writes::Writes;
