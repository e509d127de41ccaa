//! Salvaging a damaged database.

use std::path::Path;

use super::Builder;
use crate::admin::{self, RepairReport};
use crate::error::Result;

impl Builder {
    /// Makes a new database in `into_dir`, which must be absent or empty, of all that can be read
    /// of this one. The damaged database is never changed, and must not be open for writing.
    ///
    /// Only bytes that pass their checksum are kept. Damage to a table costs a block of rows, and
    /// damage to its filter or index none. After the loss of the manifest or of a logged commit,
    /// the rest is still saved, but every key is reported as suspect. Like a
    /// [checkpoint](crate::Database::checkpoint), the new database appears whole or not at all.
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// # let (damaged, saved) = (dir.path().join("data"), dir.path().join("saved"));
    /// Database::open(&damaged)?.keyspace("users")?.insert("ada", "1815")?;
    /// std::fs::remove_file(damaged.join("chastka.manifest"))?;
    ///
    /// let report = Database::builder(&damaged).repair(&saved)?;
    /// assert_eq!((report.rows, report.damage.len()), (1, 1));
    /// assert!(Database::open(&saved)?.keyspace("users")?.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repair(self, into_dir: impl AsRef<Path>) -> Result<RepairReport> {
        admin::repair(&self.options, into_dir.as_ref())
    }
}
