//! The public types. They check that a keyspace belongs to its database, and forward.

mod backup;
mod batch;
mod builder;
mod bulk_load;
mod database;
mod feed;
mod inspect;
mod iter;
mod keyspace;
mod pending;
mod range;
mod rate_limit;
mod readable;
mod refresh;
mod repair;
mod snapshot;
mod space;
mod transaction;
mod writable;

pub use batch::Batch;
pub use builder::Builder;
pub use bulk_load::BulkLoad;
pub use database::Database;
pub use feed::Feed;
pub use inspect::{FilterInfo, KeyInfo, LookupOutcome, LookupStep, TableInfo};
pub use iter::{Cursor, Iter, Keys, ReverseCursor, Row};
pub use keyspace::Keyspace;
pub use pending::Pending;
pub use range::{KeyBounds, PrefixRange};
pub use readable::Readable;
pub use snapshot::Snapshot;
pub use transaction::Transaction;
pub use writable::Writable;
