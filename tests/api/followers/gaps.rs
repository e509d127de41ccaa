//! Commits that are found in tables are those that were made, whatever has become of the tables.

use std::ops::{Bound, Range};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Change, Commit, Error, Result, Slice};

use super::follow;
use crate::support::*;

#[derive(Debug, PartialEq)]
enum Write {
    /// These keys, by a bulk load if there are several, with values of this length.
    Set(Range<usize>, usize),
    Remove(Range<usize>),
}

impl Write {
    fn draw(random: &mut fastrand::Rng, keys: usize) -> Self {
        let (a, b) = (random.usize(..keys), random.usize(..keys));
        match random.u8(..10) {
            0..3 => Self::Set(a..a + 1, random.usize(..700)),
            3..5 => Self::Set(a.min(b)..a.max(b) + 1, 100),
            _ => Self::Remove(a.min(b)..a.max(b) + 1),
        }
    }

    fn make(&self, db: &Database, rows: &Keyspace, seed: usize) -> Result<()> {
        match self {
            Self::Set(keys, len) if keys.len() == 1 => {
                rows.insert(key(keys.start), noise(seed, *len))
            }
            Self::Set(keys, len) => {
                let mut load = db.bulk_load();
                keys.clone()
                    .try_for_each(|it| load.insert(rows, key(it), noise(seed + it, *len)))?;
                load.commit()
            }
            Self::Remove(keys) => rows.remove_range(key(keys.start)..key(keys.end)),
        }
    }

    fn is_told_by(&self, commit: &Commit) -> bool {
        let number = |key: &Slice| str::from_utf8(&key[3..]).unwrap().parse::<usize>().unwrap();
        let changes = Vec::from_iter(commit.changes());
        match (self, &changes[..]) {
            (Self::Set(keys, len), [Change::Insert { key, value, .. }]) => {
                *keys == (number(key)..number(key) + 1) && *len == value.len()
            }
            (Self::Set(keys, _), [Change::BulkLoad { rows, .. }]) => {
                rows.changes().count() == keys.len()
            }
            (Self::Remove(keys), [Change::RemoveRange { range, .. }]) => {
                let (start, end) = (key(keys.start).into(), key(keys.end).into());
                *range == (Bound::Included(start), Bound::Excluded(end))
            }
            // The range had one row.
            (Self::Remove(keys), [Change::Remove { key, .. }]) => keys.contains(&number(key)),
            _ => false,
        }
    }
}

/// One life of a writer. The merge may cut up a range delete, or drop the tables under it.
fn run(disk: &Disk, write: &Write, seed: usize, merged: Option<Range<usize>>) -> Result<()> {
    let (db, rows) = open(tiny(disk));
    write.make(&db, &rows, seed)?;
    merged.map(|keys| rows.compact_range(key(keys.start)..key(keys.end))).transpose()?;
    db.close()
}

#[test]
fn no_commit_is_made_up_cut_short_or_left_out() -> Result<()> {
    let (mut found, mut lagged) = (0, 0);
    // Among them, these reach each way in which a range delete can leave tables that mislead.
    for seed in [1, 2, 20, 21, 28] {
        let (disk, mut random) = (Disk::new(seed), fastrand::Rng::with_seed(seed));
        let keys = [6, 150, 600][seed as usize % 3];
        let (db, rows) = open(tiny(&disk));
        fill(&rows, shuffled(keys), 0, 100);
        db.close()?;
        let (follower, _) = follow(&disk);
        for round in 0..25 {
            let mut feed = follower.watch()?.1;
            let writes = (0..random.usize(1..4)).map(|_| Write::draw(&mut random, keys));
            let writes = Vec::from_iter(writes);
            for write in &writes {
                let start = random.usize(..keys);
                let merged =
                    (random.u8(..5) == 0).then(|| start..start + random.usize(1..keys / 2));
                run(&disk, write, random.usize(..1 << 30), merged)?;
            }
            follower.refresh()?;
            let mut commits = feed.try_iter();
            for write in &writes {
                match commits.next() {
                    Some(Ok(commit)) if write.is_told_by(&commit) => found += 1,
                    Some(Err(Error::Lagged { .. })) => {
                        lagged += 1;
                        break;
                    }
                    other => panic!("seed {seed}, round {round}: {write:?} is told as {other:?}"),
                }
            }
            assert!(commits.next().is_none());
        }
    }
    assert!(found > lagged && lagged > 0, "{found} were found, and the feed lagged {lagged} times");
    Ok(())
}
