//! What a repair found, and what it could not save.

use crate::entry::{KeyRange, KeyspaceId, RangeSet};
use crate::error::Error;
use crate::read::KeyspaceState;

/// What [`Builder::repair`](crate::Builder::repair) did.
///
/// Outside [`suspect_ranges`](Self::suspect_ranges), each keyspace of the new database has exactly
/// the rows that it had in the old one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairReport {
    /// The rows in the new database.
    pub rows: u64,
    /// The first fault in each damaged file. Damage to a filter or an index costs no row.
    pub damage: Vec<Error>,
    /// Where rows may be missing, may have an older value, or may be back after their removal.
    /// Sorted by keyspace and key.
    pub suspect_ranges: Vec<SuspectRange>,
    /// Whether the list of keyspaces is suspect too: one may be missing, or back after its deletion.
    pub keyspace_list_is_suspect: bool,
    /// The names, such as `recovered-3`, that were made up for rows whose keyspace had lost its own.
    pub made_up_names: Vec<String>,
}

/// Keys whose rows a repair cannot vouch for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SuspectRange {
    /// The keyspace's name in the new database.
    pub keyspace: String,
    /// The least key in the range. The empty key is the least of all.
    pub start: Vec<u8>,
    /// The least key past the range, or `None` if it runs to the end of the keyspace.
    pub end: Option<Vec<u8>>,
}

impl SuspectRange {
    /// Whether `key` lies in the range.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        let key = key.as_ref();
        *self.start <= *key && self.end.as_deref().is_none_or(|end| key < end)
    }
}

/// The damage met so far.
#[derive(Default)]
pub struct Findings {
    damage: Vec<Error>,
    suspect: Vec<KeyRange>,
}

impl Findings {
    /// Keeps `error` unless the last one names the same file.
    pub fn note(&mut self, error: Error) {
        let file = |error: &Error| match error {
            Error::Corruption { path, .. } | Error::Io { path, .. } => Some(path.clone()),
            _ => None,
        };
        if self.damage.last().is_none_or(|last| file(last) != file(&error)) {
            tracing::warn!(%error, "repair met damage");
            self.damage.push(error);
        }
    }

    pub fn suspect(&mut self, range: KeyRange) {
        self.suspect.push(range);
    }

    /// Notes damage that cost whatever was written in `range`.
    pub fn lose(&mut self, range: KeyRange, error: Error) {
        self.note(error);
        if self.suspect.last() != Some(&range) {
            self.suspect(range);
        }
    }

    pub fn into_report<'k>(
        self,
        keyspaces: impl Iterator<Item = &'k KeyspaceState>,
    ) -> RepairReport {
        let suspect: RangeSet = self.suspect.into_iter().collect();
        let mut suspect_ranges = Vec::new();
        for KeyspaceState { id, name, .. } in keyspaces {
            let whole = id.prefix_range(&[]);
            let user_key = |stored: &[u8]| stored.strip_prefix(&*whole.start).map(<[u8]>::to_vec);
            let within = suspect.ranges().iter().filter(|range| range.overlaps(&whole));
            suspect_ranges.extend(within.map(|range| SuspectRange {
                keyspace: name.clone(),
                start: user_key(&range.start).unwrap_or_default(),
                end: user_key(&range.end),
            }));
        }
        RepairReport {
            damage: self.damage,
            suspect_ranges,
            keyspace_list_is_suspect: suspect.overlaps(&KeyspaceId::CATALOG.prefix_range(&[])),
            ..RepairReport::default()
        }
    }
}
