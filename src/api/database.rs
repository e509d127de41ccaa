//! The database handle.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::{Batch, Builder, BulkLoad, Keyspace, Snapshot, Transaction};
use crate::admin;
use crate::error::{Error, Result};
use crate::read::KeyspaceOptions;
use crate::store::{Stats, Store};

/// An open database: a directory of keyspaces. Cloning it is cheap, and any thread may use it.
///
/// It closes when its last handle is dropped. Keyspaces, snapshots, batches, transactions and
/// iterators count as handles; a [`Slice`](crate::Slice) does not. [`close`](Self::close) also
/// reports errors.
///
/// Writes that fail for want of disk space or file descriptors resume when those return. After a
/// failed sync, every write returns that error until the database is reopened. Reads go on.
#[derive(Clone)]
pub struct Database {
    pub(super) store: Arc<Store>,
}

impl Database {
    /// Opens the database in the directory `path` with default settings, creating it if need be.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::open(dir.path().join("data"))?;
    /// db.keyspace("users")?.insert("ada", "1815")?;
    /// db.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder(path).open()
    }

    /// Starts opening the database in the directory `path` with other settings.
    pub fn builder(path: impl AsRef<Path>) -> Builder {
        Builder::new(path.as_ref())
    }

    /// Opens a keyspace, creating it if need be. Its name is any text of up to 255 bytes.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.create_keyspace(name, KeyspaceOptions::new())
    }

    /// As [`keyspace`](Self::keyspace), and stores the `options` that are set. Later opens keep them.
    ///
    /// ```
    /// use chastka::{Compression, KeyspaceOptions};
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let photos = db.create_keyspace("photos", KeyspaceOptions::new().compression(Compression::None))?;
    /// photos.insert("ada.jpg", [0xff, 0xd8])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create_keyspace(&self, name: &str, options: KeyspaceOptions) -> Result<Keyspace> {
        Ok(Keyspace { state: self.store.keyspace(name, &options)?, store: self.store.clone() })
    }

    /// The names of all keyspaces, sorted.
    pub fn keyspace_names(&self) -> Vec<String> {
        self.store.reader().keyspaces().iter().map(|keyspace| keyspace.name.clone()).collect()
    }

    /// Whether a keyspace of this name exists.
    pub fn contains_keyspace(&self, name: &str) -> bool {
        self.store.reader().keyspace(name).is_some()
    }

    /// Deletes a keyspace and its rows with one small write, if it exists. Older snapshots still
    /// read it.
    pub fn delete_keyspace(&self, name: &str) -> Result<()> {
        self.store.writer()?.delete_keyspace(name)
    }

    /// Starts a batch of writes that commit together.
    pub fn batch(&self) -> Batch {
        Batch::new(self.store.clone())
    }

    /// Holds the present moment for reading.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.store.clone())
    }

    /// Starts a transaction.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.store.clone())
    }

    /// Runs `body` in a transaction and commits it, trying again after a conflict.
    ///
    /// No caller starves: one that keeps losing holds off the writers of what it read for its next
    /// try. If `body` fails, nothing is written.
    ///
    /// Under [`Durability::Sync`](crate::Durability::Sync), `body` also sees the commits that await
    /// their sync, so that callers on a hot key share syncs. This call returns, with `Err` too, only
    /// once what `body` read is durable. So let no result leave `body` by any other way.
    ///
    /// ```
    /// use chastka::prelude::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = Database::open(&dir)?;
    /// let (todo, done) = (db.keyspace("todo")?, db.keyspace("done")?);
    /// todo.insert("1", "write the manual")?;
    /// db.transact(|tx| {
    ///     if let Some((key, task)) = tx.first(&todo)? {
    ///         tx.remove(&todo, &key);
    ///         tx.insert(&done, key, task);
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(done.contains_key("1")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transact<T>(&self, body: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.transact_with(body)
    }

    /// As [`transact`](Self::transact), for a `body` with an error type of its own.
    ///
    /// ```
    /// use chastka::prelude::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = Database::open(&dir)?;
    /// let stock = db.keyspace("stock")?;
    /// let sold = db.transact_with(|tx| -> Result<(), Box<dyn std::error::Error>> {
    ///     tx.get(&stock, "lamp")?.ok_or("sold out")?;
    ///     tx.remove(&stock, "lamp");
    ///     Ok(())
    /// });
    /// assert_eq!(sold.unwrap_err().to_string(), "sold out");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transact_with<T, E: From<Error>>(
        &self,
        body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        Transaction::retry(&self.store, body)
    }

    /// Starts loading sorted rows straight into tables.
    pub fn bulk_load(&self) -> BulkLoad {
        BulkLoad::new(self.store.clone())
    }

    /// The database's state, and what it has done since it was opened.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let _held = db.snapshot();
    /// assert_eq!(db.stats().pinned.snapshots, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.store.stats()
    }

    /// Makes everything written so far survive power loss. Concurrent callers share a sync.
    pub fn sync(&self) -> Result<()> {
        self.store.sync()
    }

    /// Turns the memtables into tables, which also makes them durable.
    pub fn flush(&self) -> Result<()> {
        self.store.upkeep()?.flush()
    }

    /// Flushes and merges everything. Dead space that nothing pins is free on return, and all
    /// rows are in the current format and in the compression that has been chosen for them.
    ///
    /// If it meets a damaged table, it merges what it can and then returns that error.
    pub fn compact(&self) -> Result<()> {
        admin::compact(&self.store)
    }

    /// Returns when no flush or compaction is running or due. That includes giving back the space
    /// of overwritten, deleted and expired rows, and rewriting tables that are loosely packed or in an
    /// older format, which an idle database does unasked.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// let blobs = db.keyspace("blobs")?;
    /// blobs.insert("video", (0..1_000_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>())?;
    /// db.flush()?;
    /// blobs.remove("video")?;
    /// db.wait_idle()?;
    /// assert!(db.stats().levels.iter().all(|level| level.size_bytes < 1000));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_idle(&self) -> Result<()> {
        self.store.wait_idle()
    }

    /// Reads and checks everything on disk. Any damage is an [`Error::Corruption`].
    pub fn verify(&self) -> Result<()> {
        admin::verify(&self.store)
    }

    /// Makes `dir`, which must be absent or empty, a durable copy of the present moment.
    ///
    /// Writers go on meanwhile. Tables are shared by hard links where the file system allows.
    /// After a crash the copy is complete or absent; a sibling named `<dir>.partial-…` may be left
    /// over, and can be deleted. That sibling takes the place and the mode of an empty `dir`, which
    /// therefore cannot be a mount point.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(dir.path().join("data"))?;
    /// db.keyspace("users")?.insert("ada", "1815")?;
    /// db.checkpoint(dir.path().join("backup"))?;
    /// let backup = chastka::Database::open(dir.path().join("backup"))?;
    /// assert!(backup.keyspace("users")?.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn checkpoint(&self, dir: impl AsRef<Path>) -> Result<()> {
        admin::checkpoint(&self.store, dir.as_ref())
    }

    /// Makes every write durable, releases the directory, and closes every handle: later calls
    /// give [`Error::Closed`]. The next open has no log to replay.
    ///
    /// It abandons a running merge. If short runs have left merges or dead space overdue, it does a
    /// share of that work, in proportion to what was written since the open.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::open(&dir)?;
    /// let users = db.keyspace("users")?;
    /// db.close()?;
    /// assert!(matches!(users.get("ada"), Err(chastka::Error::Closed)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn close(&self) -> Result<()> {
        self.store.close()
    }
}

#[cfg(feature = "typed")]
impl Database {
    pub(crate) fn of(keyspace: &Keyspace) -> Self {
        Self { store: keyspace.store.clone() }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}
