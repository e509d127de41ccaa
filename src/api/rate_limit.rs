//! The limit on the rate of background writes.

use super::{Builder, Database};
use crate::error::Result;
use crate::upkeep::Rate;

impl Builder {
    /// Limits what flushes and merges write, all together, to `bytes_per_second`. By default there is
    /// no limit. Zero fails the open.
    ///
    /// It covers [`Database::flush`] and [`Database::compact`] too, and the flush that a backup or a bulk
    /// load waits for, but not their own files, the logs or any read. Writers that outrun it are slowed,
    /// and then wait; they get no error. Opening, closing and freeing space on a full disk run at full speed.
    ///
    /// With no [background threads](Self::background_threads), the call that does the work waits. If the
    /// disk is [simulated](Self::simulated) as well, each wait is counted in the statistics and skipped.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = chastka::Database::builder(&dir).background_rate_limit(50 << 20).open()?;
    /// assert_eq!(db.stats().rate_limit, Some(50 << 20));
    /// db.set_background_rate_limit(None)?;
    /// assert_eq!(db.stats().rate_limit, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn background_rate_limit(mut self, bytes_per_second: u64) -> Self {
        self.options.background_rate_limit = Some(bytes_per_second);
        self
    }
}

impl Database {
    /// Changes or removes the [rate limit](Builder::background_rate_limit), where there is an example.
    /// It applies at once, to running flushes and merges too, and is not stored.
    pub fn set_background_rate_limit(&self, bytes_per_second: Option<u64>) -> Result<()> {
        let rate = bytes_per_second.map(Rate::new).transpose()?;
        self.store.upkeep().map(|upkeep| upkeep.limiter().set_rate(rate))
    }
}
