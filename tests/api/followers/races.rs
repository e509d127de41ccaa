//! A writer that moves on in the middle of a refresh, and reads that run beside one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Builder, Change, Error, Result};

use super::follow;
use crate::support::*;

#[test]
fn the_writer_may_delete_a_file_just_as_the_follower_reaches_for_it() -> Result<()> {
    for step in 0.. {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk));
        let (follower, followed) = follow(&disk);
        fill(&rows, 0..3, 0, 9000);
        db.flush()?;
        fill(&rows, 0..2, 1, 10);
        let mut least = fill(&rows, 2..3, 1, 9000);
        least.extend(collect(rows.iter()));
        let (moves_at, has_moved) = (disk.steps() + step, Arc::new(AtomicBool::new(false)));
        let (writer, written, moved) = (db.clone(), rows.clone(), has_moved.clone());
        disk.intercept(move |_, operation| {
            if operation.step == moves_at {
                let mut load = writer.bulk_load();
                (0..3).for_each(|number| load.insert(&written, key(number), "loaded").unwrap());
                load.commit().and_then(|()| writer.compact()).unwrap();
                written
                    .insert(key(0), "loaded")
                    .and_then(|()| written.insert(key(1), "loaded"))
                    .unwrap();
                moved.store(true, SeqCst);
            }
            None
        });
        follower.refresh()?;
        disk.heal();
        let found = collect(followed.iter());
        assert!(found == least || found == collect(rows.iter()), "at step {step}");
        follower.refresh()?;
        assert_reads(&follower, &followed, &collect(rows.iter()), []);
        if !has_moved.load(SeqCst) {
            assert!(step > 20);
            break;
        }
    }
    Ok(())
}

#[test]
fn reads_beside_refreshes_see_whole_commits_and_never_go_back() {
    let disk = Disk::new(0);
    race(threaded(&disk), tiny(&disk));
}

/// Here the writer stores to its logs through a map while they are read.
#[test]
fn so_they_do_on_a_real_disk() {
    let dir = tempfile::tempdir().unwrap();
    let builder = || Database::builder(&dir).memtable_size(64 << 10);
    race(builder().durability(Durability::Buffered), builder());
}

/// Every commit gives all of its keys the next number.
fn race(writer: Builder, follower: Builder) {
    const COMMITS: u64 = 1500;
    watchdog(move || {
        let (db, rows) = open(writer);
        let commit = |count: u64| {
            let mut batch = db.batch();
            (0..4).for_each(|it| batch.insert(&rows, key(it), count.to_be_bytes()));
            batch.commit().unwrap();
        };
        commit(0);
        let (follower, followed) = open(follower.read_only(true));
        let read = |way: usize| {
            let mut last = 0;
            while last < COMMITS {
                if way < 2 {
                    follower.refresh().unwrap();
                }
                let (snapshot, keys) = (follower.snapshot(), (0..4).map(key));
                let values = Vec::from_iter(match way {
                    0 => keys.map(|key| snapshot.get(&followed, key).unwrap()).collect(),
                    1 => followed.get_many(keys).unwrap(),
                    _ => followed.iter().map(|row| Some(row.unwrap().1)).collect(),
                });
                let counts = Vec::from_iter(values.iter().flatten().map(|value| number(value)));
                assert!(counts == [counts[0]; 4] && counts[0] >= last, "{counts:?} after {last}");
                last = counts[0];
                thread::yield_now();
            }
        };
        let watch = |mut feed: chastka::Feed| {
            let mut last = 0;
            while last < COMMITS {
                let commit = match feed.next().unwrap() {
                    Err(Error::Lagged { .. }) => return,
                    commit => commit.unwrap(),
                };
                let Some(Change::Insert { value, .. }) = commit.changes().next() else { panic!() };
                assert!(number(&value) == last + 1 || commit.is_summary() && number(&value) > last);
                last = number(&value);
                assert!(number(&followed.get(key(0)).unwrap().unwrap()) >= last);
            }
        };
        let feed = follower.watch().unwrap().1.with_summaries();
        thread::scope(|scope| {
            (0..3).for_each(|way| drop(scope.spawn(move || read(way))));
            scope.spawn(|| watch(feed));
            (1..=COMMITS).for_each(commit);
        });
    });
}
