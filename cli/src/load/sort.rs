//! Sorts one block's rows into a run for each keyspace.

use std::collections::BTreeMap;

use anyhow::Result;

use super::spool::{Row, Run, Spool, Stored};

#[derive(Default)]
pub struct Sorter {
    /// The rows as the spool stores them, in the order of their lines.
    stored: Vec<u8>,
    by_keyspace: BTreeMap<String, Vec<Place>>,
}

struct Place {
    /// Settles most comparisons without a visit to the row.
    abbreviation: u64,
    start: usize,
}

impl Sorter {
    /// Notes that `keyspace` exists, and adds `row` to it.
    pub fn add(&mut self, keyspace: &str, row: Option<Row<'_>>) {
        let place = row.map(|row| {
            let start = self.stored.len();
            row.store(&mut self.stored);
            Place { abbreviation: 0, start }
        });
        match self.by_keyspace.get_mut(keyspace) {
            Some(places) => places.extend(place),
            None => drop(self.by_keyspace.insert(keyspace.to_owned(), Vec::from_iter(place))),
        }
    }

    /// Writes the runs, in which a key's latest row comes first, and tells `written` of each.
    pub fn drain_into(
        &mut self,
        spool: &mut Spool,
        first_line: u64,
        mut written: impl FnMut(String, Run),
    ) -> Result<()> {
        let row_at = |place: &Place| Stored::at(&self.stored[place.start..]);
        for (keyspace, mut places) in std::mem::take(&mut self.by_keyspace) {
            let shared = places.iter().map(|place| row_at(place).key()).reduce(common_prefix);
            let shared_bytes = shared.map_or(0, <[u8]>::len);
            for place in &mut places {
                place.abbreviation = abbreviate(&row_at(place).key()[shared_bytes..]);
            }
            places.sort_unstable_by(|a, b| {
                let by_key = || row_at(a).key().cmp(row_at(b).key()).then(b.start.cmp(&a.start));
                a.abbreviation.cmp(&b.abbreviation).then_with(by_key)
            });
            written(keyspace, spool.write_run(first_line, places.iter().map(row_at))?);
        }
        self.stored.clear();
        spool.flush()
    }
}

fn common_prefix<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}

/// The first bytes of `key`, as a number that never orders two keys wrongly.
fn abbreviate(key: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    u64::from_be_bytes(bytes)
}
