//! The hand-off from writers to a feed's subscribers.

use super::*;
use crate::{Change, Commit};

fn keys_in(commit: Commit) -> Vec<Vec<u8>> {
    let keys_of_change = |change| match change {
        Change::Insert { key, .. } => vec![key.to_vec()],
        Change::BulkLoad { .. } => vec![b"loaded".to_vec()],
        other => panic!("{other:?}"),
    };
    commit.into_iter().flat_map(keys_of_change).collect()
}

/// Nothing closes the database here, so a subscriber that misses a wake-up is a deadlock.
#[test]
fn a_snapshot_and_its_feed_have_each_commit_once_and_only_when_it_is_visible() {
    explore(|| {
        let durability = either_durability();
        let (disk, db, rows) = open(durability, false);
        let promises = on_threads(5, |role| {
            if role < 2 {
                (0..2).for_each(|round| rows.insert([role, round], VALUE).unwrap());
                return None;
            } else if role == 2 {
                let mut load = db.bulk_load();
                load.insert(&rows, "loaded", "").and(load.commit()).unwrap();
                return None;
            }
            let (snapshot, mut feed) = if role == 3 { db.watch() } else { rows.watch() }.unwrap();
            let mut seen = Vec::from_iter(snapshot.iter(&rows).map(|row| row.unwrap().0.to_vec()));
            while seen.len() < 5 {
                let commit = match role {
                    3 => feed.next(),
                    _ => shuttle::future::block_on(feed.next_async()),
                };
                for key in keys_in(commit.unwrap().unwrap()) {
                    assert!(rows.contains_key(&key).unwrap(), "{key:?} came before it was visible");
                    assert!(!seen.contains(&key), "{key:?} came twice");
                    assert!(key[1] != 1 || seen.contains(&vec![key[0], 0]), "{key:?} came early");
                    seen.push(key);
                }
            }
            (durability == Durability::Sync).then(|| Promise::new(&disk, seen))
        });
        promises.into_iter().flatten().for_each(Promise::check);
    });
}

#[test]
fn a_close_ends_a_feed_after_exactly_the_acknowledged_commits() {
    explore(|| {
        let (_disk, db, rows) = open(either_durability(), true);
        let (_, feed) = db.watch().unwrap();
        let subscriber = thread::spawn(|| Vec::from_iter(feed.flat_map(|it| keys_in(it.unwrap()))));
        let acknowledged = on_threads(WRITERS, |writer| {
            let keys = (0..2).map(|round| vec![writer, round]);
            let keys = Vec::from_iter(keys.filter(|key| rows.insert(key, VALUE).is_ok()));
            if writer == 0 {
                db.close().unwrap();
            }
            keys
        });
        let mut reported = subscriber.join().unwrap();
        reported.sort();
        assert_eq!(reported, acknowledged.concat());
    });
}

#[test]
fn a_subscriber_gets_an_unbroken_run_of_commits_and_then_the_rest_or_word_that_it_lagged() {
    explore(|| {
        let builder = builder(&Disk::new(SEED)).memory_budget(2 << 20).memtable_size(1 << 19);
        let db = builder.durability(either_durability()).open().unwrap();
        let (rows, (_, feed)) = (db.keyspace("rows").unwrap(), db.watch().unwrap());
        let subscriber = thread::spawn(|| {
            for (number, commit) in (0..7).zip(feed) {
                match commit {
                    Ok(commit) => assert_eq!(keys_in(commit)[0][0], number),
                    Err(error) => return assert!(matches!(error, Error::Lagged { .. }), "{error}"),
                }
            }
        });
        // Keys are never stored apart, so six of these are more than a feed may hold.
        (0..7).for_each(|number| rows.insert([number; 65_535], "").unwrap());
        subscriber.join().unwrap();
    });
}

/// The flush thread announces nothing, although it may lead the sync that publishes a commit.
#[test]
fn a_subscriber_hears_of_commits_that_nobody_waits_for_whoever_syncs_them() {
    explore(|| {
        let (_disk, db, rows) = open(Durability::Sync, true);
        let (_, feed) = db.watch().unwrap();
        let subscriber = thread::spawn(|| feed.take(5).map(Result::unwrap).count());
        for number in 0..5 {
            let mut batch = db.batch();
            (0..16).for_each(|part| batch.insert(&rows, [number, part], ""));
            drop(batch.submit().unwrap());
        }
        assert_eq!(subscriber.join().unwrap(), 5);
    });
}
