//! Tables: immutable, checksummed files of sorted keys. `docs/format.md` has the bytes.
//!
//! A key's *ordinal* is its place among the table's keys. The filter turns a fingerprint into an
//! ordinal. Every block of a partition has the same number of keys, so an ordinal is a block and a
//! row in it, and a get searches neither.
//!
//! # Invariant
//! Bytes are copied out of the file, the copy is checked, and only the copy is used. Unchecked
//! bytes may suggest where to look, but never decide an answer.

mod appender;
mod blobs;
mod block;
mod buffer;
mod compression;
mod cursor;
mod decompress;
mod fetch;
mod footer;
mod format1;
mod frame;
mod frame_reader;
mod frame_writer;
mod index;
mod layout;
mod offsets;
mod partitioner;
mod prefixes;
mod probe;
mod prober;
mod read_ahead;
mod residency;
mod run_cursor;
mod salvage;
mod sample;
mod seek_index;
mod seeks;
mod sorted_keys;
mod span;
mod summary;
mod table;
mod verify;
mod writer;

pub use appender::write_paced;
#[cfg(feature = "internals")]
pub use block::{BlockCursor, SLACK_BYTES};
pub use buffer::release_spare_buffers;
#[cfg(feature = "internals")]
pub use compression::Dictionary;
pub use compression::{Codec, Compression, Compressor, Effort, Undecodable, decompress, pays};
pub use footer::{Footer, read_tail};
pub use partitioner::Form;
pub use prefixes::{PrefixHint, PrefixProbe, SoughtPrefix};
pub use probe::{Hint, Probe, Sought, Version, Wanted};
pub use prober::Prober;
pub use run_cursor::{RunCursor, Share};
pub use salvage::{Salvage, SalvagedRow};
pub use sample::Sample;
pub use span::Span;
pub use summary::{MAX_KEYS, Origin, Summary};
pub use table::{Table, TableStore};
pub use writer::{Buffers, TableWriter, UnsealedTable, WantedPrefixes};
