//! Looking inside: the tables with their filters, and the path of one lookup.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{Database, Keyspace};
use crate::entry::{KeyspaceId, Timestamp, check_key};
use crate::error::Result;
use crate::read::{Lookup, Observer, Step};
use crate::sstable::{Probe, Sought, Table, Wanted};

/// One table file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// Where it is.
    pub file: PathBuf,
    /// Flushes go to level 0, and compaction moves their rows to higher numbers.
    pub level: usize,
    /// Its least key, or the start of its first range delete if it has no key.
    pub first: KeyInfo,
    /// Its greatest key, or the end of its last range delete if it has no key.
    pub last: KeyInfo,
    /// Its keys, deleted or not.
    pub keys: u64,
    /// Its range deletes.
    pub range_deletes: u64,
    /// The whole file.
    pub size_bytes: u64,
    /// Its keys and values as they are stored, which come first in the file.
    pub data_bytes: u64,
    /// Its keys before compression. Zero in format 1.
    pub raw_key_bytes: u64,
    /// Its values before compression. Zero in format 1.
    pub raw_value_bytes: u64,
    /// The version of the format that it is stored in.
    pub format: u32,
    /// Its quotient filter.
    pub filter: FilterInfo,
}

/// A key with its keyspace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyInfo {
    /// `None` for a deleted keyspace, and for the database's own list of keyspaces.
    pub keyspace: Option<String>,
    /// The key.
    pub key: Vec<u8>,
}

/// One table's quotient filter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilterInfo {
    /// Its canonical slots.
    pub slots: u64,
    /// The share of them that keys fill.
    pub load: f64,
    /// The part that a miss touches.
    pub gate_bytes: u64,
    /// The part that leads from a slot to its row.
    pub locator_bytes: u64,
    /// The most entries that lie together without a break, and so the most that a probe steps over.
    pub longest_cluster: u64,
    /// The share of absent keys that it is expected to let through.
    pub false_positive_rate: f64,
}

/// One source that a lookup asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LookupStep {
    /// The table's file, or `None` for a memtable.
    pub table: Option<PathBuf>,
    /// What it said.
    pub outcome: LookupOutcome,
}

/// What one source said about a key. The last four end the lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LookupOutcome {
    /// The memtable does not have the key.
    Absent,
    /// The table's filter ruled the key out, so no block was read.
    Rejected,
    /// The filter let the key through, but the row that was read belongs to another.
    FalsePositive,
    /// The key's row is here.
    Found,
    /// The key was removed here.
    Deleted,
    /// The key's row is here, but has expired.
    Expired,
    /// A range delete here covers the key.
    RangeDeleted,
}

impl Database {
    /// Describes every table: level 0 first, and each level in key order. It reads every filter.
    pub fn tables(&self) -> Result<Vec<TableInfo>> {
        let reader = self.store.reader();
        let version = reader.view().version();
        reader.check_open()?;
        let keyspaces = reader.keyspaces();
        let names =
            keyspaces.iter().map(|keyspace| (keyspace.id, keyspace.name.as_str())).collect();
        let mut tables = Vec::new();
        for (level, by_age) in version.levels().iter().enumerate() {
            let mut by_key: Vec<_> = by_age.iter().collect();
            by_key.sort_by_key(|table| &table.summary().range.start);
            for table in by_key {
                tables.push(describe(table, level, &names)?);
            }
        }
        Ok(tables)
    }
}

fn describe(table: &Table, level: usize, names: &HashMap<KeyspaceId, &str>) -> Result<TableInfo> {
    let key_info = |stored: &[u8]| {
        let (id, key) = KeyspaceId::split(stored).unwrap_or((KeyspaceId::CATALOG, stored));
        KeyInfo { keyspace: names.get(&id).map(|&name| name.to_owned()), key: key.to_vec() }
    };
    let (summary, filter) = (table.summary(), table.filter_summary()?);
    let range = || [summary.range.start.clone(), summary.range.end.clone()];
    let [first, last] = table.end_keys()?.unwrap_or_else(range);
    Ok(TableInfo {
        file: table.path().to_owned(),
        level,
        first: key_info(&first),
        last: key_info(&last),
        keys: summary.keys.into(),
        range_deletes: summary.range_deletes,
        size_bytes: table.size_bytes(),
        data_bytes: summary.data_bytes,
        raw_key_bytes: summary.key_bytes,
        raw_value_bytes: summary.value_bytes,
        format: summary.format as u32,
        filter: FilterInfo {
            slots: filter.slots,
            load: f64::from(summary.keys) / filter.slots.max(1) as f64,
            gate_bytes: filter.gate_bytes,
            locator_bytes: filter.locator_bytes,
            longest_cluster: filter.longest_cluster,
            false_positive_rate: filter.false_positive_rate,
        },
    })
}

impl Keyspace {
    /// Looks `key` up as [`get`](Self::get) does, and returns each source that was asked, newest first.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = chastka::Database::open(&dir)?;
    /// use chastka::LookupOutcome::{Absent, Found};
    /// let users = db.keyspace("users")?;
    /// users.insert("ada", "1815")?;
    /// db.flush()?;
    /// let outcomes: Vec<_> = users.explain("ada")?.iter().map(|step| step.outcome).collect();
    /// assert_eq!(outcomes, [Absent, Found]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(&self, key: impl AsRef<[u8]>) -> Result<Vec<LookupStep>> {
        check_key(key.as_ref())?;
        let key = self.id().key(key.as_ref());
        let reader = self.store.reader();
        let view = reader.view().hold();
        let present = reader.present();
        reader.check_open()?;
        let mut path = LookupPath { steps: Vec::new(), now: present.now };
        let (fingerprint, wanted) = (reader.hasher().fingerprint(&key), Wanted::Stamp);
        view.lookup(&Sought { key: &key, fingerprint, at: present.seq, wanted }, &mut path)?;
        Ok(path.steps)
    }
}

struct LookupPath {
    steps: Vec<LookupStep>,
    now: Timestamp,
}

impl Observer for LookupPath {
    fn asked(&mut self, step: Step, answer: &Lookup) {
        let outcome = match (answer, &step) {
            (Lookup::Version(stamp), _) if stamp.is_live(self.now) => LookupOutcome::Found,
            (Lookup::Version(stamp), _) if stamp.is_delete() => LookupOutcome::Deleted,
            (Lookup::Version(_), _) => LookupOutcome::Expired,
            (Lookup::RangeDeleted(_), _) => LookupOutcome::RangeDeleted,
            (Lookup::Absent, Step::Table(_, Probe::Rejected)) => LookupOutcome::Rejected,
            (Lookup::Absent, Step::Table(_, Probe::FalsePositive)) => LookupOutcome::FalsePositive,
            (Lookup::Absent, _) => LookupOutcome::Absent,
        };
        let table =
            if let Step::Table(table, _) = step { Some(table.path().to_owned()) } else { None };
        self.steps.push(LookupStep { table, outcome });
    }
}
