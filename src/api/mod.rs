//! The public types. Each is a thin handle on the engine's one read path or its one commit path.

mod batch;
mod builder;
mod bulk_load;
mod database;
mod inspect;
mod iter;
mod keyspace;
mod range;
mod readable;
mod reader;
mod repair;
mod rows;
mod snapshot;
mod tracking;
mod transaction;
mod writable;
mod writes;

pub use batch::Batch;
pub use builder::Builder;
pub use bulk_load::BulkLoad;
pub use database::Database;
pub use inspect::{FilterInfo, KeyInfo, LookupOutcome, LookupStep, TableInfo};
pub use iter::{Cursor, Iter, ReverseCursor, Row};
pub use keyspace::Keyspace;
pub use range::{KeyBounds, PrefixRange};
pub use readable::Readable;
pub use snapshot::Snapshot;
pub use transaction::Transaction;
pub use writable::Writable;
