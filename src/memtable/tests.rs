//! Cursors give every key once and in order, wherever ordering has got to.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{MemCursor, Memtable, MemtableWriter};
use crate::entry::{Cursor, Direction, KeyspaceId, Mark, Seq, WriteBatch};
use crate::filter::frozen::KeyHasher;

const KEYSPACE: KeyspaceId = KeyspaceId(1);

struct Filled {
    writer: MemtableWriter,
    keys: BTreeSet<Vec<u8>>,
    random: Rng,
    prefix: Vec<u8>,
}

impl Filled {
    fn new(seed: u64) -> Self {
        let prefix = vec![b'/'; [0, 6, 40][seed as usize % 3]];
        let writer = MemtableWriter::new(Seq::ZERO, 16 << 20);
        Self { writer, keys: BTreeSet::new(), random: Rng::with_seed(seed), prefix }
    }

    /// Some are prefixes of others, and some come twice.
    fn some_key(&mut self) -> Vec<u8> {
        let number = self.random.u32(..40_000).to_le_bytes();
        [&self.prefix, &number[..self.random.usize(1..=4).max(self.random.usize(..3))]].concat()
    }

    fn write(&mut self, count: usize) {
        let mut batch = WriteBatch::new(KeyHasher::new(1));
        for _ in 0..count {
            let key = self.some_key();
            batch.remove(KEYSPACE, &key).unwrap();
            self.keys.insert(KEYSPACE.key(&key).to_vec());
        }
        self.writer.apply(&batch, Mark::default());
    }
}

fn take(cursor: &mut MemCursor, count: usize) -> Vec<Vec<u8>> {
    let step = |_| cursor.key().map(Vec::from).inspect(|_| _ = cursor.advance().unwrap());
    (0..count).map_while(step).collect()
}

fn seek<'m>(memtable: &'m Memtable, key: &[u8], direction: Direction) -> MemCursor<'m> {
    let mut cursor = MemCursor::new(memtable, direction, Seq::LATEST);
    cursor.seek(key).unwrap();
    cursor
}

#[test]
fn scans_agree_with_a_set_while_keys_move_from_runs_to_the_skiplist() {
    let mut merged_scans = 0;
    for seed in 0..6 {
        let mut filled = Filled::new(seed);
        let memtable = filled.writer.memtable().clone();
        for _ in 0..12 {
            let count = filled.random.choice([1, 300, 700, 3000]).unwrap();
            filled.write(count);
            if filled.random.bool() {
                memtable.sort_new_keys();
            }
            let from = KEYSPACE.key(&filled.some_key()).to_vec();
            let mut forward = seek(&memtable, &from, Direction::Forward);
            merged_scans += u32::from(memtable.ordering.has_runs());
            let mut found = take(&mut forward, 10);
            // This seek moves keys that the first cursor has yet to reach.
            let below = take(&mut seek(&memtable, &from, Direction::Backward), 500);
            assert!(below.iter().eq(filled.keys.range(..from.clone()).rev().take(500)));
            found.extend(take(&mut forward, usize::MAX));
            assert!(found.iter().eq(filled.keys.range(from..)), "seed {seed}");
        }
    }
    assert!(merged_scans > 20, "only {merged_scans} scans met runs");
}

#[test]
fn a_flush_inserts_nothing_and_each_seek_a_bounded_number_until_all_are_in() {
    let mut filled = Filled::new(0);
    filled.write(20_000);
    let memtable = filled.writer.memtable();
    let inserted = || {
        let first = memtable.ordering.list.seek(&[], Direction::Forward);
        std::iter::successors(first, |place| place.step(Direction::Forward)).count()
    };
    let mut flush = MemCursor::for_flush(memtable, Seq::LATEST);
    flush.seek(&[]).unwrap();
    assert!(take(&mut flush, usize::MAX).iter().eq(&filled.keys));
    assert_eq!(inserted(), 0);
    while memtable.ordering.has_runs() {
        let before = inserted();
        seek(memtable, &[], Direction::Forward);
        assert!((1..1000).contains(&(inserted() - before)));
    }
    assert_eq!(inserted(), filled.keys.len());
}

#[test]
fn a_sort_that_a_scan_overtakes_loses_no_key() {
    for scan_comes_after in 0..3 {
        let mut filled = Filled::new(1);
        filled.write(5000);
        let (memtable, keys) = (filled.writer.memtable().clone(), filled.keys.clone());
        let (scanned, mut pauses) = (memtable.clone(), 0);
        let at_pause = move || {
            if pauses == scan_comes_after {
                seek(&scanned, &[], Direction::Forward);
            }
            pauses += 1;
            crate::pause::Stride::Usual
        };
        crate::pause::with(at_pause, || memtable.sort_new_keys());
        assert!(take(&mut seek(&memtable, &[], Direction::Forward), usize::MAX).iter().eq(&keys));
    }
}
