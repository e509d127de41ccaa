//! A feed has each commit after its snapshot, once and in order, and no writer waits for it.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Change, Commit, Error, Feed};

use crate::support::*;

/// The least that a database's feeds may hold.
const LIMIT_BYTES: usize = 256 << 10;

fn describe(change: Change) -> String {
    let text = |bytes: &Slice| bytes.escape_ascii().to_string();
    let deed = match &change {
        Change::Insert { key, value, .. } => format!("{}={}", text(key), text(value)),
        Change::Remove { key, .. } => format!("-{}", text(key)),
        Change::RemoveRange { range: (Included(start), Excluded(end)), .. } => {
            format!("-{}..{}", text(start), text(end))
        }
        Change::RemoveRange { range: (Included(start), Unbounded), .. } => {
            format!("-{}..", text(start))
        }
        Change::BulkLoad { rows, .. } => {
            let rows = Vec::from_iter(rows.changes().map(|change| describe(change.unwrap())));
            format!("load({})", rows.join(" "))
        }
        Change::DeleteKeyspace { .. } => "deleted".to_owned(),
        other => panic!("{other:?}"),
    };
    format!("{}:{deed}", change.keyspace())
}

fn ready(feed: &mut Feed) -> impl Iterator<Item = Commit> {
    feed.try_iter().map(Result::unwrap)
}

/// A line for each commit that the feed has now.
fn lines(feed: &mut Feed) -> Vec<String> {
    ready(feed).map(|commit| Vec::from_iter(commit.changes().map(describe)).join(" ")).collect()
}

fn only_insert(commit: Commit) -> (Slice, Slice) {
    match &Vec::from_iter(commit.changes())[..] {
        [Change::Insert { key, value, .. }] => (key.clone(), value.clone()),
        other => panic!("{other:?}"),
    }
}

/// With so small a budget that the feeds have their least limit.
fn cramped(disk: &Disk) -> (Database, Keyspace) {
    let builder = Database::builder(DIR).simulated(disk).durability(Durability::Buffered);
    open(builder.memory_budget(2 << 20))
}

#[test]
fn the_first_commit_a_load_and_a_deletion_are_each_reported_once_and_in_order() {
    for durability in [Durability::Sync, Durability::Buffered] {
        let db = tiny(&Disk::new(1)).durability(durability).open().unwrap();
        let (_, mut feed) = db.watch().unwrap();
        let [a, _, b] = ["a", "untouched", "b"].map(|name| db.keyspace(name).unwrap());
        a.insert("first", "1").unwrap();
        let mut batch = db.batch();
        batch.insert(&b, "", "2");
        batch.remove(&a, "first");
        batch.remove_range(&b, "m"..);
        batch.update(&b, "", |old| Some([old.unwrap(), b"0"].concat()));
        batch.commit().unwrap();
        let mut load = db.bulk_load();
        load.insert(&b, "x", "3").and(load.remove(&b, "y")).unwrap();
        load.insert(&a, "z", "4").and(load.commit()).unwrap();
        b.insert("x", "5").unwrap();
        db.delete_keyspace("a").unwrap();
        db.keyspace("a").unwrap().remove_prefix("p").unwrap();
        db.compact().unwrap();
        let expected = [
            "a:first=1",
            "b:=2 a:-first b:-m.. b:=20",
            "a:load(a:z=4) b:load(b:x=3 b:-y)",
            "b:x=5",
            "a:deleted",
            "a:-p..q",
        ];
        assert_eq!(lines(&mut feed), expected);
    }
}

#[test]
fn an_insert_carries_its_expiry_and_what_did_not_commit_is_left_out() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (_, mut feed) = db.watch().unwrap();
    let mut loser = db.transaction();
    loser.get(&rows, "key").unwrap();
    loser.insert(&rows, "lost", "");
    rows.insert_until("key", "", at_second(7)).unwrap();
    assert!(loser.commit().is_err() && rows.insert([0; 70_000], "").is_err());
    db.batch().commit().and(db.bulk_load().commit()).unwrap();
    let changes = Vec::from_iter(ready(&mut feed).flat_map(|it| Vec::from_iter(it.changes())));
    let expiry = Some(at_second(7));
    assert!(matches!(changes[..], [Change::Insert { expires_at, .. }] if expires_at == expiry));
}

#[test]
fn a_prefix_gets_only_its_part_of_each_commit_and_ends_with_its_keyspace() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let other = db.keyspace("other").unwrap();
    let [mut whole, mut under_b, mut under_ff] =
        [&b""[..], b"b", b"\xff"].map(|prefix| rows.watch_prefix(prefix).unwrap().1);
    let mut batch = db.batch();
    ["a", "b", "bb", "c"].iter().for_each(|key| batch.insert(&rows, key, ""));
    batch.insert(&other, "b", "");
    batch.commit().and(rows.remove_range("a"..)).and(rows.remove_range(.."b")).unwrap();
    for keys in [["a", "b1", "c"], ["a", "c", "d"]] {
        let mut load = db.bulk_load();
        keys.iter().try_for_each(|key| load.insert(&rows, key, "")).and(load.commit()).unwrap();
    }
    db.delete_keyspace("other").and(db.delete_keyspace("rows")).unwrap();
    db.keyspace("rows").unwrap().insert("b", "of another keyspace").unwrap();

    let expected = ["rows:b= rows:bb=", "rows:-b..c", "rows:load(rows:b1=)", "rows:deleted"];
    assert_eq!(lines(&mut under_b), expected);
    assert_eq!(lines(&mut under_ff), ["rows:-\\xff..", "rows:deleted"]);
    assert_eq!(lines(&mut whole).len(), 6);
    assert!(under_b.next().is_none());
    assert!(matches!(whole.next_timeout(Duration::MAX), Err(Error::NoSuchKeyspace { .. })));
    assert!(matches!(rows.watch(), Err(Error::NoSuchKeyspace { .. })));
}

#[test]
fn a_removed_range_can_be_removed_elsewhere_even_if_it_lies_between_the_longest_keys() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (mirror, mut feed) = (db.keyspace("mirror").unwrap(), rows.watch().unwrap().1);
    let longest = |byte| vec![byte; chastka::MAX_KEY_BYTES];
    (1..=4).for_each(|byte| mirror.insert(longest(byte), "").unwrap());
    rows.remove_range((Excluded(longest(1)), Included(longest(3)))).unwrap();
    for change in feed.next().unwrap().unwrap() {
        let Change::RemoveRange { range, .. } = change else { panic!("{change:?}") };
        mirror.remove_range(range).unwrap();
    }
    assert!(collect(mirror.iter()).into_keys().eq([1, 4].map(longest)));
}

#[test]
fn a_subscriber_that_stops_is_told_that_it_lagged_and_costs_nobody_else_a_commit() {
    let (db, rows) = cramped(&Disk::new(1));
    let [mut stopped, dropped, mut prompt] = [(); 3].map(|()| db.watch().unwrap().1);
    let (_, mut quiet) = rows.watch_prefix("quiet").unwrap();
    rows.insert("quiet", "1").unwrap();
    assert_eq!([lines(&mut stopped), lines(&mut prompt)], [["rows:quiet=1"]; 2]);
    // All of it is on one thread, so a writer that waited would wait for ever.
    for number in 0..8 * LIMIT_BYTES / 1000 {
        rows.insert(key(number), noise(number, 1000)).unwrap();
        let seen = Vec::from_iter(ready(&mut prompt).map(only_insert));
        assert_eq!(seen, [(key(number).into(), noise(number, 1000).into())]);
    }
    drop(dropped);
    let error = stopped.next().unwrap().unwrap_err();
    assert!(matches!(error, Error::Lagged { limit_bytes: LIMIT_BYTES }), "{error}");
    assert!(stopped.next().is_none());
    assert!(matches!(stopped.next_timeout(Duration::ZERO), Err(Error::Lagged { .. })));
    assert_eq!(lines(&mut quiet), ["rows:quiet=1"]);

    let (snapshot, mut again) = db.watch().unwrap();
    rows.remove("quiet").unwrap();
    assert!(snapshot.contains_key(&rows, "quiet").unwrap());
    assert_eq!(lines(&mut again), ["rows:-quiet"]);
}

#[test]
fn a_subscriber_that_is_behind_by_less_than_the_limit_misses_nothing() {
    let (db, rows) = cramped(&Disk::new(1));
    let mut feeds = Vec::from_iter((0..20).map(|_| db.watch().unwrap().1));
    for round in 0..3 {
        let written = fill(&rows, 0..LIMIT_BYTES * 3 / 4 / 1000, round, 1000);
        for feed in &mut feeds {
            assert_eq!(collect(ready(feed).map(only_insert).map(Ok)), written);
        }
    }
}

#[test]
fn no_one_value_or_batch_is_too_large_for_a_feed() {
    let (db, rows) = cramped(&Disk::new(1));
    let mut feeds = [db.watch().unwrap().1, rows.watch().unwrap().1];
    for round in 0..2 {
        let value = noise(round, 12 * LIMIT_BYTES);
        rows.insert("before", "").and(rows.insert("large", &value)).unwrap();
        rows.remove("large").and(db.compact()).unwrap();
        for feed in &mut feeds {
            let commits = Vec::from_iter(ready(feed));
            assert!(commits.len() == 3 && only_insert(commits[1].clone()).1 == value);
        }
        let mut batch = db.batch();
        (0..4 * LIMIT_BYTES / 1000).for_each(|number| batch.insert(&rows, key(number), [0; 1000]));
        let len = batch.len();
        batch.commit().and(rows.insert("after", "")).unwrap();
        for feed in &mut feeds {
            assert!(ready(feed).map(|commit| commit.changes().len()).eq([len, 1]));
        }
    }
}

#[test]
fn a_large_commit_that_has_been_read_leaves_no_extra_room_behind() {
    let (db, rows) = cramped(&Disk::new(1));
    let (_, mut feed) = db.watch().unwrap();
    let mut batch = db.batch();
    (0..4 * LIMIT_BYTES / 1000).for_each(|number| batch.insert(&rows, key(number), [0; 1000]));
    batch.commit().unwrap();
    assert_eq!(ready(&mut feed).count(), 1);
    fill(&rows, 0..2 * LIMIT_BYTES / 1000, 0, 1000);
    assert!(matches!(feed.next(), Some(Err(Error::Lagged { .. }))));
}

#[test]
fn large_values_wait_on_disk_past_their_collection_and_the_close_but_not_without_end() {
    let (db, rows) = cramped(&Disk::new(1));
    let [mut stopped, late] = [b"".as_slice(), b"a"].map(|it| rows.watch_prefix(it).unwrap().1);
    let value = |version| noise(version, LIMIT_BYTES);
    (0..4).for_each(|version| rows.insert_until("a", value(version), at_second(0)).unwrap());
    (0..12).for_each(|version| rows.insert("b", value(version)).unwrap());
    assert!(matches!(stopped.next(), Some(Err(Error::Lagged { .. }))));
    rows.remove("b").and(db.compact()).and(db.close()).unwrap();
    assert!(late.map(|commit| only_insert(commit.unwrap()).1).eq((0..4).map(value)));
}

#[test]
fn a_feed_that_starts_among_writers_goes_on_exactly_from_its_snapshot() {
    watchdog(|| {
        for durability in [Durability::Sync, Durability::Buffered] {
            let (db, rows) = open(threaded(&Disk::new(1)).durability(durability));
            let add_one =
                |old: Option<&[u8]>| Some((old.map_or(0, number) + 1).to_be_bytes().into());
            let add = || (0..300).for_each(|_| _ = rows.update("count", add_one).unwrap());
            let follow = |from: u64| {
                while rows.get("count").unwrap().map_or(0, |it| number(&it)) < from {
                    thread::yield_now();
                }
                let (snapshot, feed) = db.watch().unwrap();
                let start = snapshot.get(&rows, "count").unwrap().map_or(0, |it| number(&it));
                for (expected, commit) in (start + 1..=900).zip(feed) {
                    assert_eq!(number(&only_insert(commit.unwrap()).1), expected);
                    assert!(number(&rows.get("count").unwrap().unwrap()) >= expected);
                }
            };
            thread::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(add));
                (0..4).for_each(|index| _ = scope.spawn(move || follow(200 * index)));
            });
        }
    });
}

#[test]
fn a_feed_ends_after_its_last_commit_when_the_database_closes_or_is_dropped() {
    watchdog(|| {
        for is_explicit in [true, false] {
            let disk = Disk::new(1);
            let (db, rows) = open(tiny(&disk));
            let [blocked, late] = [(); 2].map(|()| db.watch().unwrap().1);
            let blocked = thread::spawn(|| blocked.map(Result::unwrap).count());
            fill(&rows, 0..50, 0, 100);
            let mut batch = db.batch();
            batch.insert(&rows, "submitted", "");
            let pending = batch.submit().unwrap();
            if is_explicit {
                db.close().unwrap();
                assert!(matches!(db.watch(), Err(Error::Closed)));
            }
            drop((db, rows));
            pending.wait().unwrap();
            assert_eq!(blocked.join().unwrap(), 51);
            assert_eq!(open(tiny(&disk)).1.iter().count(), 51);
            assert_eq!(late.map(Result::unwrap).count(), 51);
        }
    });
}

#[test]
fn a_commit_is_reported_only_once_it_is_durable_and_never_if_its_sync_fails() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let (_, mut feed) = db.watch().unwrap();
    let mut batch = db.batch();
    batch.insert(&rows, "synced", "");
    let pending = batch.submit().unwrap();
    assert_eq!(lines(&mut feed), [""; 0]);
    pending.wait().unwrap();
    assert_eq!(lines(&mut feed), ["rows:synced="]);

    disk.intercept(|_, operation| (operation.kind == OperationKind::Sync).then_some(Fault::Fail));
    assert!(rows.insert("lost", "").is_err());
    assert!(matches!(feed.next(), Some(Err(Error::Io { action: "sync", .. }))));
    assert!(feed.next().is_none());
}

#[test]
fn a_waiting_feed_ends_with_the_error_that_stops_writes() {
    watchdog(|| {
        for durability in [Durability::Sync, Durability::Buffered] {
            for kind in [OperationKind::Sync, OperationKind::Write] {
                let disk = Disk::new(1);
                let (db, rows) = open(tiny(&disk).durability(durability).mapped(false));
                let (_, mut feed) = rows.watch_prefix("quiet").unwrap();
                let wakes = Arc::<Wakes>::default();
                let waker = Waker::from(wakes.clone());
                assert!(feed.poll_next(&mut Context::from_waker(&waker)).is_pending());
                disk.intercept(move |_, it| (it.kind == kind).then_some(Fault::Fail));
                let error = rows.insert("other", "").and_then(|()| db.sync()).unwrap_err();
                assert!(wakes.0.load(SeqCst) > 0);
                assert_eq!(feed.next().unwrap().unwrap_err().to_string(), error.to_string());
            }
        }
    });
}

#[test]
fn a_wait_ends_at_its_timeout_or_at_the_next_commit() {
    watchdog(|| {
        let (db, rows) = open(tiny(&Disk::new(1)));
        let (_, mut feed) = db.watch().unwrap();
        let (started, timeout) = (Instant::now(), Duration::from_millis(20));
        assert!(feed.next_timeout(timeout).unwrap().is_none() && started.elapsed() >= timeout);
        let waiter = thread::spawn(move || feed.next_timeout(Duration::MAX));
        rows.insert("key", "").unwrap();
        assert_eq!(only_insert(waiter.join().unwrap().unwrap().unwrap()).0, "key");
    });
}

#[test]
fn taking_what_is_there_ends_although_more_keeps_coming() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (_, mut feed) = db.watch().unwrap();
    fill(&rows, 0..3, 0, 0);
    for _ in 0..2 {
        assert_eq!(
            ready(&mut feed).inspect(|_| rows.insert("echo", "").unwrap()).take(9).count(),
            3
        );
    }
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_task_is_woken_by_its_own_commits_and_by_the_close_and_may_be_cancelled() {
    fn sendable<T: Send>(value: T) -> T {
        value
    }
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (_, mut feed) = rows.watch_prefix("own").unwrap();
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    let mut poll_once = || pin!(sendable(feed.next_async())).poll(&mut Context::from_waker(&waker));
    assert!(poll_once().is_pending() && poll_once().is_pending());
    rows.insert("another's", "").unwrap();
    assert_eq!(wakes.0.load(SeqCst), 0);
    rows.insert("own 1", "").and(rows.insert("own 2", "")).unwrap();
    assert_eq!(wakes.0.load(SeqCst), 1);
    for key in ["own 1", "own 2"] {
        let Poll::Ready(Some(commit)) = poll_once() else { panic!("{key} is missing") };
        assert_eq!(only_insert(commit.unwrap()).0, key);
    }
    assert!(poll_once().is_pending());
    db.close().unwrap();
    assert!(wakes.0.load(SeqCst) == 2 && matches!(poll_once(), Poll::Ready(None)));
}

#[test]
fn the_rows_of_a_load_outlast_their_tables_place_in_the_tree_but_not_the_close() {
    let (db, rows) = cramped(&Disk::new(1));
    let (_, mut feed) = db.watch().unwrap();
    let value_of = |number| noise(number, if number % 1000 == 7 { 200_000 } else { 500 });
    let mut load = db.bulk_load();
    (0..6000).for_each(|number| load.insert(&rows, key(number), value_of(number)).unwrap());
    load.commit().and(rows.remove_range(..)).and(db.compact()).unwrap();
    let Some(Change::BulkLoad { rows: loaded, .. }) =
        feed.next().unwrap().unwrap().changes().next()
    else {
        panic!("no load")
    };
    let found = loaded.changes().map(|change| match change.unwrap() {
        Change::Insert { key, value, .. } => (key.to_vec(), value.to_vec()),
        other => panic!("{other:?}"),
    });
    assert!(found.eq((0..6000).map(|number| (key(number), value_of(number)))));
    db.close().unwrap();
    assert!(matches!(Vec::from_iter(loaded.changes())[..], [Err(Error::Closed)]));
}
