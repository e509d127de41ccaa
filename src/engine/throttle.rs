//! Back-pressure: writers are slowed a little at a time, well before they would have to stop.

use std::time::{Duration, Instant};

use super::Engine;
use crate::commit::{Committer, Receipt};
use crate::compaction::{STACK_DEPTH, is_scrap};
use crate::entry::Seq;
use crate::error::{Error, Result};

/// Writers slow down from this depth of level 0 on, and stop at the next.
const SLOW_DEPTH: usize = 2 * STACK_DEPTH;
const STOP_DEPTH: usize = 4 * STACK_DEPTH;

/// What writers are held to under the lightest pressure. Full pressure divides it by 16.
const FASTEST_BYTES_PER_SECOND: f32 = 1e9;
const LONGEST_DELAY: Duration = Duration::from_millis(100);

/// Level 0 is overdue at this many small tables, even if they do not overlap.
const OVERDUE_SCRAPS: usize = 8 * STACK_DEPTH;

impl Engine {
    /// Starts the work that a commit made due, and delays the writer if that work is behind.
    #[cold]
    pub(super) fn keep_pace(&self, receipt: &Receipt) {
        if receipt.froze {
            self.start_due_work();
        }
        let excess_depth = self.tree.level_0_depth().saturating_sub(SLOW_DEPTH);
        let pressure =
            receipt.last_memtable_fill.max(excess_depth as f32 / (STOP_DEPTH - SLOW_DEPTH) as f32);
        if pressure > 0.0 && receipt.paced_bytes > 0 && self.options.background_threads {
            let seconds = receipt.paced_bytes as f32 / FASTEST_BYTES_PER_SECOND
                * (4.0 * pressure.min(1.0)).exp2();
            let started = Instant::now();
            self.signals.progress.wait_for(Duration::from_secs_f32(seconds).min(LONGEST_DELAY));
            self.work.lock().count_stall(started.elapsed());
        }
    }

    /// Waits for, or does, the compactions that must come before level 0 grows any deeper.
    pub(super) fn stall_for_compaction(&self, committer: &Committer) -> Result<()> {
        while self.tree.level_0_depth() >= STOP_DEPTH && self.check_open().is_ok() {
            match self.compaction_step(committer) {
                Ok(true) => {}
                Ok(false) | Err(Error::Closed) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Closing abandons the running merge. A program that only opens, writes and closes might never
    /// finish one, and would add to level 0 for ever. So now and then, such a close waits for one.
    pub(super) fn catch_up_before_close(&self, committer: &Committer) -> Result<()> {
        let is_overdue = || {
            let version = self.view.version();
            let level_0 = version.levels()[0].iter();
            self.tree.level_0_depth() >= SLOW_DEPTH
                || level_0.filter(|table| is_scrap(table, self.factory.limits)).count()
                    >= OVERDUE_SCRAPS
        };
        let stats = self.stats();
        let has_written = stats.written.log_bytes + stats.written.flush_bytes > 0;
        if has_written && stats.compactions == 0 {
            while is_overdue() && self.compaction_step(committer)? {}
        }
        Ok(())
    }

    /// Waits for, or does, the flush that gives writers a memtable again.
    #[cold]
    pub(super) fn stall_for_room(&self, committer: &Committer, oldest_base: Seq) -> Result<()> {
        let started = Instant::now();
        self.flush_step(committer, oldest_base.plus(1))?;
        self.signals.flush.raise();
        self.work.lock().count_stall(started.elapsed());
        Ok(())
    }
}
