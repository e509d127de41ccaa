//! The names, call shapes and auto traits that outside programs are written against.

use std::ops::{Bound, Deref};
use std::time::Duration;

use chastka::filter::QuotientFilter;
use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Error, Result, Stats};

use crate::support::{fill, key, noise, open, tiny};

const _: () = {
    const fn handle<T: Clone + Send + Sync + 'static>() {}
    const fn sendable<T: Send + 'static>() {}
    const fn bytes<T: Deref<Target = [u8]> + AsRef<[u8]>>() {}
    const fn rows<T: DoubleEndedIterator<Item = Result<(Slice, Slice)>>>() {}
    const fn error<T: std::error::Error + Send + Sync + 'static>() {}
    handle::<(Database, Keyspace, Snapshot, Slice, Builder, QuotientFilter)>();
    sendable::<(Iter, Batch, Transaction, chastka::Cursor, chastka::BulkLoad)>();
    bytes::<Slice>();
    rows::<Iter>();
    error::<Error>();
};

#[test]
fn every_call_of_a_database_has_its_promised_shape() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("missing/parents");
    let builder = Database::builder(&path)
        .durability(Durability::Interval(Duration::from_millis(5)))
        .memory_budget(1 << 20)
        .memtable_size(4096)
        .table_size(4096)
        .read_only(false);
    assert!(matches!(builder.clone().create_if_missing(false).open(), Err(Error::NotFound { .. })));
    let db: Database = builder.create_if_missing(true).open()?;
    let users: Keyspace = db.keyspace("users")?;
    db.keyspace("spare")?;
    db.delete_keyspace("spare")?;
    let names: Vec<String> = db.keyspace_names();
    assert_eq!(names, ["users"]);

    users.insert("a", b"1")?;
    users.insert(vec![b'b'], String::from("2"))?;
    users.insert_with_ttl(b"c", *b"3", Duration::MAX)?;
    let mut batch: Batch = db.batch();
    batch.insert(&users, "x", "");
    batch.insert_with_ttl(&users, "d", "4", Duration::from_secs(999));
    batch.insert(&users, "y", "");
    batch.remove(&users, "x");
    batch.remove_range(&users, "y"..);
    batch.commit()?;
    users.remove("absent")?;
    users.remove_range("x".."z")?;

    assert_eq!(users.get("a")?.as_deref(), Some(&b"1"[..]));
    assert!(users.contains_key("d")?);
    let many: Vec<Option<Slice>> = users.get_many(["b", "z"])?;
    assert_eq!(many, [Some(Slice::from(&b"2"[..])), None]);
    assert_eq!(users.get_many(&names)?, [None]);
    let (bytes, vec) = (&b"b"[..], b"c".to_vec());
    let bounds = (Bound::Excluded(vec.clone()), Bound::<Vec<u8>>::Unbounded);
    let ranges = [
        users.range("a".."b"),
        users.range(bytes..),
        users.range(&vec..),
        users.range(..=bytes),
        users.range(..),
        users.range(bounds),
        users.prefix("a"),
        users.iter(),
    ];
    assert_eq!(ranges.map(Iterator::count), [1, 3, 2, 2, 4, 1, 1, 4]);
    assert!(users.first()?.unwrap().0 == "a" && users.last()?.unwrap().0 == "d");

    fn count_by_every_read(view: &impl Readable, users: &Keyspace) -> Result<usize> {
        assert_eq!(view.get_many(users, ["a"])?, [view.get(users, "a")?]);
        assert!(view.contains_key(users, "a")? && view.first(users)? < view.last(users)?);
        assert_eq!(view.prefix(users, "a").count(), view.range(users, "a".."b").count());
        Ok(view.iter(users).count())
    }
    let (snapshot, mut tx): (Snapshot, Transaction) = (db.snapshot(), db.transaction());
    tx.insert(&users, "e", "5");
    assert_eq!(count_by_every_read(&tx, &users)?, 5);
    tx.commit()?;
    assert_eq!(count_by_every_read(&snapshot, &users)?, 4);
    assert!(db.transact(|tx| tx.contains_key(&users, "e"))?);

    for call in [Database::sync, Database::flush, Database::compact, Database::wait_idle] {
        call(&db)?;
    }
    db.verify()?;
    db.checkpoint(dir.path().join("copy"))?;
    users.get("a")?;
    let Stats { filter, .. } = db.stats();
    let counts: [u64; 3] = [filter.probes, filter.rejected, filter.false_positives];
    assert!(counts[0] > counts[1] + counts[2]);
    db.close()
}

#[test]
fn every_call_of_a_filter_has_its_promised_shape() -> Result<()> {
    let (mut a, mut b) = (QuotientFilter::with_bits(8, 12)?, QuotientFilter::with_bits(8, 12)?);
    a.insert("ada")?;
    b.insert(b"grace")?;
    let mut both = QuotientFilter::merge(&[&a, &b])?;
    both.grow()?;
    both.shrink()?;
    let fingerprints: Vec<u64> = both.fingerprints().collect();
    assert!(fingerprints.len() == 2 && both.remove("ada") && both.len() == 1);
    assert!(both.contains("grace") && !QuotientFilter::new(10, 0.01)?.contains("grace"));
    Ok(())
}

#[test]
fn close_ends_every_handle_but_a_slice_stays_valid() {
    let dir = tempfile::tempdir().unwrap();
    let (db, rows) = open(Database::builder(&dir));
    fill(&rows, [0], 0, 100);
    db.flush().unwrap();
    fill(&rows, [1], 0, 100);
    let slices = rows.get_many([key(0), key(1)]).unwrap();
    let (snapshot, mut iter, mut batch) = (db.snapshot(), rows.iter(), db.batch());
    batch.insert(&rows, "late", "");
    db.clone().close().unwrap();
    let calls = [Database::sync, Database::flush, Database::compact, Database::wait_idle];
    let outcomes = [
        rows.get("a").map(drop),
        rows.insert("a", ""),
        rows.pop_first().map(drop),
        snapshot.get(&rows, "a").map(drop),
        iter.next().unwrap().map(drop),
        batch.commit(),
        db.keyspace("rows").map(drop),
        db.checkpoint(dir.path().join("copy")),
        db.verify(),
        db.close(),
    ];
    for outcome in outcomes.into_iter().chain(calls.map(|call| call(&db))) {
        assert!(matches!(outcome, Err(Error::Closed)), "{outcome:?}");
    }
    drop((db, rows, snapshot, iter, dir));
    assert_eq!(slices, [0, 1].map(|seed| Some(noise(seed, 100).into())));
}

#[test]
fn the_lock_lasts_as_long_as_the_last_handle_of_any_kind() {
    type Keep = fn(&Database, &Keyspace) -> Box<dyn Send>;
    let kinds: [Keep; 4] = [
        |_, rows| Box::new(rows.clone()),
        |_, rows| Box::new(rows.iter()),
        |db, _| Box::new(db.snapshot()),
        |db, _| Box::new(db.transaction()),
    ];
    let disk = Disk::new(1);
    for keep in kinds {
        let (db, rows) = open(tiny(&disk));
        rows.insert("key", "value").unwrap();
        let (handle, _slice) = (keep(&db, &rows), rows.get("key").unwrap());
        drop((db, rows));
        assert!(matches!(tiny(&disk).open(), Err(Error::Locked { .. })));
        drop(handle);
        tiny(&disk).open().unwrap();
    }
}
