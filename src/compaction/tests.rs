//! The routed filter merge, driven by the whole engine.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::cache::{Cache, Caching};
use crate::entry::{Cursor, Direction, KeyspaceId};
use crate::filter::frozen::KeyHasher;
use crate::fs::{Directory, FileName};
use crate::sim::Disk;
use crate::sstable::{RunCursor, TableStore};
use crate::{Database, Keyspace, KeyspaceOptions, Prefix, Readable};

const SEED: u64 = 5;
const HASHER: KeyHasher = KeyHasher::new(SEED);
const KEYS: usize = 600;

fn open(disk: &Disk, prefix: Option<Prefix>) -> (Database, Keyspace) {
    let options = prefix.into_iter().fold(KeyspaceOptions::new(), KeyspaceOptions::prefix);
    let builder = Database::builder("/db").simulated(disk).hash_seed(SEED);
    let db = builder.memtable_size(4 << 10).table_size(4 << 10).open().unwrap();
    (db.clone(), db.create_keyspace("rows", options).unwrap())
}

/// Keys of the first keyspace, in pairs that share a fingerprint. A birthday search finds them.
/// Half of the pairs begin alike, so that they meet in one table.
fn colliding_keys() -> &'static [Vec<u8>] {
    static FOUND: std::sync::LazyLock<Vec<Vec<u8>>> = std::sync::LazyLock::new(|| {
        let pairs_with = |prefix: &'static [u8]| {
            let mut seen = HashMap::new();
            let key = move |number: u32| [prefix, &number.to_le_bytes()].concat();
            let pair = move |number| {
                let fingerprint = HASHER.fingerprint(&KeyspaceId(1).key(&key(number)));
                Some([key(seen.insert(fingerprint, number)?), key(number)])
            };
            (0..).filter_map(pair).take(12).flatten()
        };
        pairs_with(b"").chain(pairs_with(b"near")).collect()
    });
    &FOUND
}

fn key(index: usize) -> Vec<u8> {
    let ordinary = || (index as u16).wrapping_mul(40_503).to_be_bytes().to_vec();
    colliding_keys().get(index).cloned().unwrap_or_else(ordinary)
}

/// Compares each table's filter with one built from its keys. Returns the collisions within tables.
fn check_filters(disk: &Disk) -> usize {
    let directory = Arc::new(Directory::new(disk.file_system(), "/db".into()));
    let store = TableStore { directory, hash_seed: SEED, cache: Cache::new(1 << 20, 0) };
    let mut collisions = 0;
    for name in store.directory.list().unwrap() {
        let FileName::Table(id) = name else { continue };
        let table = [Arc::new(store.open_unlisted(id).unwrap())];
        // This builds each partition's filters afresh, of keys and of prefixes, and compares the bytes.
        table[0].verify().unwrap();
        let (mut keys, mut seen) =
            (RunCursor::new(&table, Direction::Forward, Caching::Never), HashSet::new());
        keys.seek(&[]).unwrap();
        while let Some(key) = keys.key() {
            collisions += usize::from(!seen.insert(HASHER.fingerprint(key)));
            keys.advance().unwrap();
        }
    }
    collisions
}

#[derive(Clone, Debug)]
enum Step {
    Insert { key: usize, value_bytes: usize },
    Remove(usize),
    RemoveRange(u8),
    Snapshot { slot: usize },
    Compact,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || prop_oneof![0..colliding_keys().len(), 0..KEYS];
    prop_oneof![
        300 => (key(), 0..120_usize).prop_map(|(key, value_bytes)| Step::Insert { key, value_bytes }),
        60 => key().prop_map(Step::Remove),
        2 => (0..250_u8).prop_map(Step::RemoveRange),
        3 => (0..2_usize).prop_map(|slot| Step::Snapshot { slot }),
        1 => Just(Step::Compact),
    ]
}

/// Few prefixes with many keys, and prefixes that are whole keys and so collide as those do.
fn prefix() -> impl Strategy<Value = Option<Prefix>> {
    let rules = [1, 4, 8].map(Prefix::Bytes).into_iter().chain([Prefix::Until(b'r')]);
    prop::sample::select(Vec::from_iter(rules.map(Some).chain([None])))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn merged_filters_equal_fresh_ones(steps in prop::collection::vec(step(), 1500), prefix in prefix()) {
        let disk = Disk::new(SEED);
        let (db, rows) = open(&disk, prefix);
        let mut model = BTreeMap::new();
        let mut snapshots = [(); 2].map(|()| (db.snapshot(), model.clone()));
        let (mut checked_merges, mut collisions) = (0, 0);
        for (time, step) in steps.into_iter().enumerate() {
            match step {
                Step::Insert { key: index, value_bytes } => {
                    let mut value = vec![0; value_bytes];
                    fastrand::Rng::with_seed(time as u64).fill(&mut value);
                    rows.insert(key(index), &value)?;
                    model.insert(key(index), value);
                }
                Step::Remove(index) => {
                    rows.remove(key(index))?;
                    model.remove(&key(index));
                }
                Step::RemoveRange(start) => {
                    rows.remove_range([start]..[start + 5])?;
                    model.retain(|key, _| !(start..start + 5).contains(&key[0]));
                }
                Step::Snapshot { slot } => snapshots[slot] = (db.snapshot(), model.clone()),
                Step::Compact => db.compact()?,
            }
            let merges = db.stats().compactions;
            if std::mem::replace(&mut checked_merges, merges) < merges {
                collisions += check_filters(&disk);
            }
        }
        prop_assert!(checked_merges > 3 && collisions > 0 && db.tables()?.len() > 3);
        for (snapshot, model) in snapshots.into_iter().chain([(db.snapshot(), model)]) {
            for key in (0..KEYS).map(key) {
                prop_assert_eq!(snapshot.get(&rows, &key)?.map(Vec::from), model.get(&key).cloned());
            }
        }
    }
}

#[test]
fn a_key_that_shares_a_fingerprint_with_a_stored_one_is_still_absent() {
    let (db, rows) = open(&Disk::new(SEED), None);
    let pairs = colliding_keys().as_chunks::<2>().0;
    let mut batch = db.batch();
    for key in pairs.iter().map(|[stored, _]| &stored[..]).chain([&[][..], &[0xff; 5]]) {
        crate::Writable::insert(&mut batch, &rows, key, "stored");
    }
    batch.commit().unwrap();
    db.compact().unwrap();
    assert!(pairs.iter().all(|[_, twin]| rows.get(twin).unwrap().is_none()));
    assert_eq!(db.stats().filter.false_positives, pairs.len() as u64);
}

#[test]
fn a_write_hashes_its_key_once_and_flush_and_compaction_never_do() {
    const WRITES: usize = 5000;
    let keys: Vec<_> = (0..KEYS).map(key).collect();
    let (db, rows) = open(&Disk::new(SEED), None);
    let before = KeyHasher::calls_on_this_thread();
    for (time, key) in keys.iter().cycle().take(WRITES).enumerate() {
        if time % 7 == 0 { rows.remove(key) } else { rows.insert(key, [0; 30]) }.unwrap();
    }
    db.wait_idle().unwrap();
    db.compact().unwrap();
    assert_eq!(KeyHasher::calls_on_this_thread() - before, WRITES as u64);
    assert!(db.stats().filter.fingerprints_merged >= WRITES as u64 / 2);
}

#[test]
fn compaction_hashes_no_prefix() {
    let (db, rows) = open(&Disk::new(SEED), Some(Prefix::Bytes(1)));
    (0..KEYS).for_each(|index| rows.insert(key(index), [0; 30]).unwrap());
    db.flush().unwrap();
    let (hashed, merged) =
        (KeyHasher::calls_on_this_thread(), db.stats().filter.fingerprints_merged);
    db.compact().unwrap();
    assert_eq!(KeyHasher::calls_on_this_thread(), hashed);
    let prefixes = HashSet::<u8>::from_iter((0..KEYS).map(|index| key(index)[0])).len();
    assert!(db.stats().filter.fingerprints_merged - merged >= (KEYS + prefixes) as u64);
    db.verify().unwrap();
}
