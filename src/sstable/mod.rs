//! Tables: immutable, mapped, checksummed files of sorted keys. `docs/format.md` has the bytes.
//!
//! A key's *ordinal* is its place among the table's keys. The filter turns a fingerprint into an
//! ordinal, and the offsets turn that into the key's record, which holds all of its versions.

mod appender;
mod cursor;
mod footer;
mod offsets;
mod pack;
mod pages;
mod record;
mod salvage;
mod seek_index;
mod seeks;
mod table;
mod verify;
mod writer;

pub use cursor::RunCursor;
pub use footer::{Origin, Part, Summary};
pub use pack::Compression;
pub use record::TableEntry;
pub use salvage::Salvage;
pub use table::{Probe, Table};
pub use writer::{Buffers, TableWriter, UnsealedTable};
