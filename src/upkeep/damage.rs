//! Remembers, while the database is open, which tables compaction could not read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::compaction::SetAside;
use crate::error::Error;
use crate::fs::FileId;
use crate::sstable::Table;
use crate::version::Version;

/// A table that the disk failed to read is tried again after this long. Wrong bytes stay wrong.
const UNREADABLE_FOR: Duration = Duration::from_secs(600);

struct Finding {
    error: Error,
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub struct Damage {
    by_table: BTreeMap<FileId, Finding>,
    /// A read error may pass, so it counts only in a table that has had one before.
    had_read_error: BTreeSet<FileId>,
}

impl Damage {
    /// Says whether `error` shows damage to a table of `version` that was not known.
    pub fn record(&mut self, error: &Error, version: &Version) -> bool {
        let known = self.by_table.len();
        self.record_among(error, version.tables()) && self.by_table.len() > known
    }

    /// Says whether `error` shows damage to one of `tables`, known or not.
    pub fn record_among<'t>(
        &mut self,
        error: &Error,
        tables: impl IntoIterator<Item = &'t Arc<Table>>,
    ) -> bool {
        let (path, may_pass) = match error {
            Error::Corruption { path, .. } | Error::MissingFeature { path, .. } => (path, false),
            Error::Io { action: "read", path, .. } => (path, true),
            _ => return false,
        };
        let Some(table) = tables.into_iter().find(|it| it.path() == path) else { return false };
        if may_pass && self.had_read_error.insert(table.id()) {
            return false;
        }
        let retry_at = may_pass.then(|| Instant::now() + UNREADABLE_FOR);
        if self.by_table.insert(table.id(), Finding { error: error.clone(), retry_at }).is_none() {
            tracing::error!(%error, "a damaged table is set aside; its rows cannot be compacted");
        }
        true
    }

    /// Gives `tables` another chance.
    pub fn retry<'t>(&mut self, tables: impl Iterator<Item = &'t Arc<Table>>) {
        tables.for_each(|table| drop(self.by_table.remove(&table.id())));
    }

    pub fn set_aside(&mut self, version: &Version) -> SetAside {
        self.by_table.retain(|_, finding| finding.retry_at.is_none_or(|at| Instant::now() < at));
        SetAside::new(version, |id| self.by_table.contains_key(&id))
    }

    /// One error for each of `tables` that is damaged.
    pub fn errors<'t>(&self, tables: impl Iterator<Item = &'t Arc<Table>>) -> Vec<Error> {
        let findings = tables.filter_map(|table| self.by_table.get(&table.id()));
        findings.map(|finding| finding.error.clone()).collect()
    }
}
