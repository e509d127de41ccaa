//! Storage for [openraft] on a chastka database: a [`LogStore`], and a [`StateMachine`] that keeps
//! your application's rows. They may share one database, or be used apart. They need Tokio.
//!
//! Both sync wherever Raft needs it, whatever the database's durability. Open it with
//! [`Durability::Buffered`](chastka::Durability::Buffered), so that appends overlap their syncs.
//!
//! ```
//! use chastka::prelude::*;
//! use chastka_openraft::{LogStore, StateMachine};
//! use openraft::{EntryPayload, alias::EntryOf};
//!
//! openraft::declare_raft_types!(Guests: D = String, R = ());
//!
//! fn sign(entry: &EntryOf<Guests>, tx: &mut Transaction, rows: &Keyspace) -> std::io::Result<()> {
//!     if let EntryPayload::Normal(name) = &entry.payload {
//!         tx.insert(rows, name, "was here");
//!     }
//!     Ok(())
//! }
//!
//! # let dir = tempfile::tempdir()?;
//! let db = Database::builder(&dir).durability(Durability::Buffered).open()?;
//! let log = LogStore::<Guests>::open(&db)?;
//! let machine = StateMachine::<Guests>::open(&db, sign)?;
//! // Hand `log` and a clone of `machine` to `Raft::new`. Then read:
//! let view = machine.view()?;
//! assert_eq!(view.snapshot.get(&view.rows, "ada")?, None);
//! # Ok::<(), std::io::Error>(())
//! ```

mod codec;
mod submit;

mod log_rows;

mod log;
mod snapshot;
mod state;

mod machine;

pub use log::LogStore;
pub use machine::{Apply, Refuse, SnapshotBuilder, StateMachine};
pub use snapshot::{SnapshotRow, SnapshotRows};
pub use state::View;
