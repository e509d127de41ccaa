//! The settings with which a database is opened.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::Database;
use crate::commit::Durability;
use crate::error::Result;
use crate::options::Options;
use crate::progress::Progress;
use crate::sim;
use crate::sstable::Compression;
use crate::store::Store;

/// Opens a database with settings other than the defaults. Any of them may differ at the next open.
///
/// ```
/// use chastka::{Database, Durability};
/// # let dir = tempfile::tempdir()?;
/// let db = Database::builder(&dir).durability(Durability::Buffered).memory_budget(64 << 20).open()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it opens the database"]
pub struct Builder {
    pub(super) options: Options,
}

impl Builder {
    pub(super) fn new(path: &Path) -> Self {
        Self { options: Options::new(path.to_owned()) }
    }

    /// When a write that has returned is safe. The default is [`Durability::Sync`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.options.durability = durability;
        self
    }

    /// The heap of memtables, background jobs and the cache together, for any number of keyspaces. The
    /// default is 256 MiB. The operating system caches the tables' files outside this budget.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.options.memory_budget_bytes = bytes;
        self
    }

    /// The size at which a memtable is flushed: 4 KiB or more. The default is 64 MiB. No more than a
    /// quarter of the memory budget, or 1 GiB, takes effect.
    pub fn memtable_size(mut self, bytes: usize) -> Self {
        self.options.memtable_bytes = Some(bytes);
        self
    }

    /// The size at which a table is cut: 4 KiB or more, and the memtable size by default. A table may
    /// grow to twice this to avoid leaving a small one.
    pub fn table_size(mut self, bytes: usize) -> Self {
        self.options.table_bytes = Some(bytes);
        self
    }

    /// How new tables compress their rows, in keyspaces that have no
    /// [setting of their own](crate::KeyspaceOptions). The default is [`Compression::Lz4`].
    pub fn compression(mut self, compression: Compression) -> Self {
        self.options.compression = Some(compression);
        self
    }

    /// Whether to create a database if there is none. The default is `true`.
    pub fn create_if_missing(mut self, create: bool) -> Self {
        self.options.create_if_missing = create;
        self
    }

    /// Opens a database that writes nothing and takes no lock. It works on a read-only file system,
    /// and beside a writer in any process, whose later writes it sees after [`Database::refresh`].
    ///
    /// ```
    /// # use chastka::Database;
    /// # let dir = tempfile::tempdir()?;
    /// let writer = Database::open(&dir)?;
    /// writer.keyspace("users")?.insert("ada", "1815")?;
    /// let reader = Database::builder(&dir).read_only(true).open()?;
    /// assert!(reader.keyspace("users")?.contains_key("ada")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.options.read_only = read_only;
        self
    }

    /// With `false`, files are read by `pread` and written by `write`. Nothing is mapped, and no
    /// `SIGBUS` handler is installed. Reads are slower, and a read-only database holds a descriptor
    /// for each table. The default is `true`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::builder(&dir).mapped(false).open()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn mapped(mut self, mapped: bool) -> Self {
        self.options.mapped = mapped;
        self
    }

    /// Replaces the system clock by which rows expire, for tests. A leap forward is believed at once.
    /// After a step back of up to a minute, the database's time stands still until the clock has
    /// caught up; a larger step is followed.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.options.time_source = Arc::new(now);
        self.options.monotonic_source = None;
        self
    }

    /// Replaces both of the operating system's clocks, so that a test can make them disagree.
    #[cfg(all(test, not(feature = "shuttle")))]
    pub(crate) fn system_clock(
        mut self,
        time: crate::read::TimeSource,
        monotonic: crate::read::MonotonicSource,
    ) -> Self {
        (self.options.time_source, self.options.monotonic_source) = (time, Some(monotonic));
        self
    }

    /// Fixes the hash seed of a new database, for reproducible tests. By default it is random, so
    /// that nobody can choose keys that collide.
    pub fn hash_seed(mut self, seed: u64) -> Self {
        self.options.hash_seed = Some(seed);
        self
    }

    /// With `false`, the database starts no thread, so a run can be replayed exactly. Flushes and
    /// compactions then run inside the calls that make them due, dead space comes back only in
    /// [`Database::wait_idle`], and [`Durability::Interval`] syncs only on request. A submitted commit
    /// is synced by whoever waits for its [`Pending`](crate::Pending).
    pub fn background_threads(mut self, threads: bool) -> Self {
        self.options.background_threads = threads;
        self
    }

    /// How many threads compact, besides the one that flushes: 1 to 256. The default is half of the
    /// cores, from 1 to 8. No more merges than this run at once, and only as many as fit in a quarter
    /// of the memory budget.
    ///
    /// On a [simulated](Self::simulated) disk the default is 1. With more, and no background threads,
    /// merges overlap all the same, in an order drawn from the seed.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::builder(&dir).compaction_threads(4).open()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compaction_threads(mut self, threads: usize) -> Self {
        self.options.compaction_threads = Some(threads);
        self
    }

    /// Has [`backup`](Database::backup), [`checkpoint`](Database::checkpoint),
    /// [`verify`](Database::verify), [`compact`](Database::compact) and [`repair`](Self::repair) tell
    /// `observe` how far they have got. It runs often, on the thread that made the call, so it should
    /// be quick, and must not write to the database.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::builder(&dir)
    ///     .on_progress(|it| eprint!("\r{} of {} bytes", it.done_bytes, it.total_bytes))
    ///     .open()?;
    /// db.verify()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_progress(mut self, observe: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.options.observer = Some(Arc::new(observe));
        self
    }

    /// Opens on a simulated disk, with that disk's seed as the hash seed and no background threads.
    pub fn simulated(mut self, disk: &sim::Disk) -> Self {
        self.options.file_system = Some(disk.file_system());
        self.hash_seed(disk.seed()).background_threads(false)
    }

    /// Opens the database, recovering it if it was not closed.
    pub fn open(self) -> Result<Database> {
        Ok(Database { store: Arc::new(Store::open(self.options)?) })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("path", &self.options.path).finish_non_exhaustive()
    }
}
