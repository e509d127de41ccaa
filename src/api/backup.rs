//! Incremental backups.

use std::path::Path;

use super::{Builder, Database};
use crate::admin::{self, BackupMoment, BackupReport};
use crate::error::Result;

impl Database {
    /// Makes `dir` a durable copy of the present moment, while writers go on. If it holds an earlier
    /// backup of this database, only the files that it lacks are copied. A writable database is flushed
    /// first. A read-only one is copied as of its last [`refresh`](Self::refresh), and writes its
    /// unflushed rows into the backup each time.
    ///
    /// The backup is a database, and shares no file with this one. After a crash or an error it opens
    /// at its old moment or at the new one. Copies are checked before they count, so damage here
    /// gives [`Error::Corruption`](crate::Error::Corruption) and leaves the backup as it was.
    ///
    /// A directory that holds anything else, or a backup that has been written to, gives
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) and is not touched.
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// # let (data, backup) = (dir.path().join("data"), dir.path().join("backup"));
    /// let db = Database::open(&data)?;
    /// db.keyspace("users")?.insert("ada", "1815")?;
    /// assert_eq!(db.backup(&backup)?.kept_files, 0);
    /// assert_eq!(db.backup(&backup)?.copied_files, 0);
    ///
    /// let copy = Database::builder(&backup).read_only(true).open()?;
    /// assert!(copy.keyspace("users")?.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<BackupReport> {
        admin::backup(&self.store, dir.as_ref(), None)
    }

    /// As [`backup`](Self::backup), and keeps up to `earlier` of the backup's moments besides the new
    /// one. The number is stored, and holds for later backups into `dir` too. If `dir` has more, the
    /// oldest are removed before anything is copied.
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// # let (data, backup) = (dir.path().join("data"), dir.path().join("backup"));
    /// let db = Database::open(&data)?;
    /// db.keyspace("users")?.insert("ada", "1815")?;
    /// db.backup_keeping(&backup, 7)?;
    /// db.delete_keyspace("users")?;
    /// db.backup(&backup)?;
    ///
    /// let moments = Database::builder(&backup).backup_moments()?;
    /// let before = Database::builder(&moments[1].path).read_only(true).open()?;
    /// assert!(before.keyspace("users")?.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup_keeping(&self, dir: impl AsRef<Path>, earlier: usize) -> Result<BackupReport> {
        admin::backup(&self.store, dir.as_ref(), Some(earlier as u64))
    }
}

impl Builder {
    /// The moments that the backup in this directory holds, newest first. One that has been written
    /// to is left out. [`Database::backup_keeping`] has an example.
    pub fn backup_moments(self) -> Result<Vec<BackupMoment>> {
        admin::backup_moments(&self.options)
    }
}
