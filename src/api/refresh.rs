//! Following a writer.

use super::Database;
use crate::error::Result;

impl Database {
    /// Brings a [read-only](crate::Builder::read_only) database up to date with its writer, and says
    /// whether there were new commits. On a writable database it does nothing.
    ///
    /// Reads then see every commit that had returned before this call, and never part of one.
    /// Snapshots, transactions and iterators keep their moment, and feeds get the new commits. The cost
    /// follows what has changed, so it can be called often. After an error, reads go on as before.
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// let writer = Database::open(&dir)?;
    /// let written = writer.keyspace("users")?;
    /// let follower = Database::builder(&dir).read_only(true).open()?;
    /// let users = follower.keyspace("users")?;
    /// written.insert("ada", "1815")?;
    /// assert!(!users.contains_key("ada")?);
    /// assert!(follower.refresh()?);
    /// assert!(users.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn refresh(&self) -> Result<bool> {
        self.store.refresh()
    }
}
