//! The space that a range of one keyspace takes: estimating it, and giving it back.

use super::{KeyBounds, Keyspace};
use crate::error::Result;
use crate::read::Estimate;

impl Keyspace {
    /// About how many rows `range` has, and how much of the disk it takes.
    ///
    /// It does not scan. It finds the range's ends in each table, and looks up a sample of the keys
    /// between to leave out those that are overwritten, removed or expired. Both figures are within
    /// 10%, except for the rows of a range that is over 90% dead and the bytes of a very few rows.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let events = db.keyspace("events")?;
    /// for day in ["2025-12-31", "2026-01-01", "2026-01-02"] {
    ///     events.insert(day, "rain")?;
    /// }
    /// assert_eq!(events.estimate("2026"..)?.rows, 2);
    /// db.flush()?;
    /// assert!(events.estimate(..)?.disk_bytes > 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn estimate(&self, range: impl KeyBounds) -> Result<Estimate> {
        Estimate::of(
            self.store.reader(),
            &self.id().range(range.lower_bound(), range.upper_bound()),
        )
    }

    /// As [`Database::compact`](crate::Database::compact), for the tables that hold keys of `range`
    /// and those that must be merged with them. It flushes first, unless the range is empty.
    ///
    /// A blob file that mostly holds live values outside the range may keep its dead space until the
    /// database collects it unasked. Only damage within the range is an error.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let events = db.keyspace("events")?;
    /// events.insert("2025-12-31", "rain")?;
    /// db.flush()?;
    /// events.remove_range(.."2026")?;
    /// events.compact_range(.."2026")?;
    /// assert_eq!(events.estimate(.."2026")?.disk_bytes, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compact_range(&self, range: impl KeyBounds) -> Result<()> {
        self.store.upkeep()?.compact(&self.id().range(range.lower_bound(), range.upper_bound()))
    }
}
