//! Quotient filters: compact sets that may accept an absent key, but never reject a present one.
//!
//! A [`QuotientFilter`] needs no database. Unlike a Bloom filter, it can count and remove keys, and
//! it merges and resizes without them.
//!
//! ```
//! use chastka::filter::QuotientFilter;
//!
//! let mut monday = QuotientFilter::new(1000, 0.001)?;
//! let mut tuesday = monday.clone();
//! monday.insert("ada")?;
//! tuesday.insert("grace")?;
//!
//! let mut week = QuotientFilter::merge(&[&monday, &tuesday])?;
//! assert_eq!(week.contains_many(["ada", "grace", "alan"]), [true, true, false]);
//! assert!(week.remove("ada"));
//! assert!(!week.contains("ada"));
//! # Ok::<(), chastka::Error>(())
//! ```

mod cpu;
#[cfg(feature = "internals")]
pub mod frozen;
#[cfg(not(feature = "internals"))]
pub(crate) mod frozen;
pub(crate) mod packed;
mod select;
mod sort;
mod standalone;
pub(crate) mod table;

pub use crate::error::FilterError;
pub use standalone::{FilterOptions, QuotientFilter, Run, Slot, SlotEntry, SlotView};
