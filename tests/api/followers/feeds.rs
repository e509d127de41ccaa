//! A follower's feed has every commit once and in order, or says that it has not.

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};
use chastka::{Change, Error, Feed, Result};

use super::follow;
use crate::support::*;

fn describe(change: Change) -> String {
    match change {
        Change::Insert { key, value, .. } => format!("{}={}", key.escape_ascii(), value.len()),
        Change::Remove { key, .. } => format!("-{}", key.escape_ascii()),
        Change::RemoveRange { .. } => "range".to_owned(),
        Change::BulkLoad { rows, .. } => format!("load of {}", rows.changes().count()),
        change => format!("-{}", change.keyspace()),
    }
}

fn commits(feed: &mut Feed) -> Vec<String> {
    let commits = feed.try_iter().map(|commit| match commit {
        Ok(commit) => {
            let opening = commit.is_summary().then(|| "summary".to_owned());
            Vec::from_iter(opening.into_iter().chain(commit.changes().map(describe))).join(" ")
        }
        Err(Error::Lagged { .. }) => "lagged".to_owned(),
        Err(error) => panic!("{error}"),
    });
    commits.collect()
}

/// One whole life of a writer, which leaves no log.
fn run(disk: &Disk, work: impl FnOnce(&Database, &Keyspace) -> Result<()>) {
    let (db, rows) = open(tiny(disk).memtable_size(1 << 20));
    work(&db, &rows).and_then(|()| db.close()).unwrap();
}

fn load(db: &Database, rows: &Keyspace) -> Result<()> {
    let mut load = db.bulk_load();
    ["x", "y"].iter().try_for_each(|key| load.insert(rows, key, ""))?;
    load.commit()
}

#[test]
fn logs_that_were_flushed_and_deleted_are_read_to_their_end() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk));
    let (follower, followed) = follow(&disk);
    let (mut feed, mut narrow) = (follower.watch()?.1, followed.watch_prefix("b")?.1);
    rows.insert("a", "1").and_then(|()| rows.insert("a", noise(0, 9000)))?;
    load(&db, &rows)?;
    rows.insert("b", "").and_then(|()| rows.remove("b"))?;
    db.flush()?;
    rows.insert("c", "")?;
    assert!(commits(&mut feed).is_empty());
    follower.refresh()?;
    assert_eq!(commits(&mut feed), ["a=1", "a=9000", "load of 2", "b=0", "-b", "c=0"]);
    assert_eq!(commits(&mut narrow), ["b=0", "-b"]);
    follower.close()?;
    assert!(feed.next().is_none());
    Ok(())
}

#[test]
fn single_writes_of_short_lived_writers_are_found_in_their_tables() -> Result<()> {
    let disk = Disk::new(0);
    run(&disk, |_, rows| rows.insert("b", "old"));
    let (follower, _) = follow(&disk);
    let mut feed = follower.watch()?.1;
    run(&disk, |_, rows| rows.insert("z", "1"));
    run(&disk, |_, rows| rows.insert("z", "1"));
    run(&disk, |_, rows| rows.insert("a", noise(0, 9000)));
    run(&disk, |_, rows| rows.remove_range("aa".."b"));
    run(&disk, load);
    run(&disk, |_, rows| rows.remove("b"));
    run(&disk, |db, _| db.keyspace("more")?.insert("m", ""));
    follower.refresh()?;
    assert_eq!(commits(&mut feed), ["z=1", "z=1", "a=9000", "range", "load of 2", "-b", "m=0"]);

    // And by comparing two states, if they have been merged.
    run(&disk, |db, rows| rows.insert("c", "22").and_then(|()| db.compact()));
    follower.refresh()?;
    run(&disk, |db, _| db.delete_keyspace("more").and_then(|()| db.compact()));
    follower.refresh()?;
    assert_eq!(commits(&mut feed), ["c=2", "-more"]);
    Ok(())
}

#[test]
fn what_tables_cannot_tell_is_a_summary_or_an_error() -> Result<()> {
    type Work = fn(&Database, &Keyspace) -> Result<()>;
    let cases: [(Work, &str); 5] = [
        (|_, rows| rows.insert("b", "").and_then(|()| rows.insert("a", "")), "summary a=0 b=0"),
        (|_, rows| rows.insert("a", "").and_then(|()| rows.insert("a", "1")), "summary a=1"),
        (|_, rows| rows.insert("z", "").and_then(|()| rows.remove("z")), "summary"),
        (|db, rows| rows.remove_range(..).and_then(|()| db.compact()), "summary -k -l"),
        (
            |db, _| db.delete_keyspace("rows").and_then(|()| db.keyspace("rows")?.insert("a", "")),
            "summary -rows a=0",
        ),
    ];
    for (work, expected) in cases {
        let disk = Disk::new(0);
        run(&disk, |_, rows| rows.insert("k", "").and_then(|()| rows.insert("l", "")));
        let (follower, _) = follow(&disk);
        let (mut strict, mut lenient) = (follower.watch()?.1, follower.watch()?.1.with_summaries());
        run(&disk, |_, rows| rows.insert("l", "1"));
        follower.refresh()?;
        run(&disk, work);
        run(&disk, |_, rows| rows.insert("last", ""));
        follower.refresh()?;
        assert_eq!(commits(&mut strict), ["l=1", "lagged"]);
        assert_eq!(commits(&mut lenient), ["l=1", expected, "last=0"]);
    }
    Ok(())
}

#[test]
fn a_gap_that_begins_with_a_bulk_load_has_a_summary_too() -> Result<()> {
    let disk = Disk::new(0);
    run(&disk, |_, _| Ok(()));
    let (follower, _) = follow(&disk);
    let mut feed = follower.watch()?.1.with_summaries();
    run(&disk, load);
    run(&disk, |_, rows| rows.insert("x", "1").and_then(|()| rows.insert("x", "22")));
    follower.refresh()?;
    assert_eq!(commits(&mut feed), ["summary x=2 y=0"]);
    Ok(())
}

#[test]
fn a_gap_that_is_too_large_to_summarize_ends_the_feed() -> Result<()> {
    let disk = Disk::new(0);
    run(&disk, |_, _| Ok(()));
    let (follower, followed) = follow(&disk);
    let mut feed = follower.watch()?.1.with_summaries();
    run(&disk, |_, rows| (0..30).try_for_each(|it| rows.insert(key(it), [1; 50_000])));
    follower.refresh()?;
    assert_eq!((commits(&mut feed), followed.iter().count()), (vec!["lagged".to_owned()], 30));
    Ok(())
}

#[test]
fn a_refresh_that_fails_costs_no_feed_a_commit_in_silence() -> Result<()> {
    for step in 0..50 {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk));
        let (follower, followed) = follow(&disk);
        let mut early = follower.watch()?.1;
        rows.insert("a", "").and_then(|()| rows.insert("b", "")).and_then(|()| db.flush())?;
        rows.insert("c", "").and_then(|()| rows.insert("d", noise(0, 9000)))?;
        disk.fail_at(disk.steps() + step, Fault::Fail);
        drop(follower.refresh());
        disk.heal();
        let (snapshot, mut late) = follower.watch()?;
        follower.refresh()?;
        let (all, told) = (["a=0", "b=0", "c=0", "d=9000"], commits(&mut early));
        assert!(told == all || told == ["lagged"], "{told:?}");
        assert_eq!(commits(&mut late), all[snapshot.iter(&followed).count()..]);
    }
    Ok(())
}
