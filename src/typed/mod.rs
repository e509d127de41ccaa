//! Keyspaces whose keys and values are Rust types. This needs the cargo feature `typed`.
//!
//! A [`Key`] is stored so that it sorts as its type does. A value is anything that serde can write
//! and read, and is stored as MessagePack with its fields' names. The types are not stored: bytes that
//! do not decode as the ones asked for are [`Error::Undecodable`](crate::Error::Undecodable).
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let db = chastka::Database::open(&dir)?;
//! let readings = db.typed_keyspace::<(String, i64), f64>("readings")?;
//! readings.insert(("oslo", -5), &3.5)?;
//! readings.insert(("oslo", 2), &4.0)?;
//! let ((_, latest), degrees) = readings.prefix(("oslo",)).next_back().unwrap()?;
//! assert_eq!((latest, degrees), (2, 4.0));
//!
//! db.transact(|tx| {
//!     let last = readings.read(tx).get(("oslo", 2))?.unwrap_or_default();
//!     readings.write(tx).insert(("oslo", 3), &(last + 0.5))
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod changes;
mod key;
mod keyspace;
mod lossless;
mod value;

pub use access::{TypedIter, TypedReads, TypedWrites};
pub use changes::TypedChange;
pub use key::{AsKey, Key, KeyPrefix, KeyRange, KeySpan};
pub use keyspace::TypedKeyspace;
pub use value::Value;
