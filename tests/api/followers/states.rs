//! What a follower reads after each thing that a writer can do.

use std::sync::Arc;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Error, Result};
use parking_lot::Mutex;

use super::{crash, follow};
use crate::support::*;

#[test]
fn a_replayed_key_that_is_overwritten_and_flushed_has_its_new_value() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk));
    let old = fill(&rows, 0..5, 0, 10);
    let (follower, followed) = follow(&disk);
    let new = fill(&rows, 0..5, 1, 10);
    db.flush()?;
    assert_reads(&follower, &followed, &old, []);
    assert!(follower.refresh()? && !follower.refresh()? && !db.refresh()?);
    assert_reads(&follower, &followed, &new, []);
    follower.close()?;
    assert!(matches!(follower.refresh(), Err(Error::Closed)));
    Ok(())
}

#[test]
fn snapshots_and_iterators_keep_their_moment_when_its_files_are_gone() -> Result<()> {
    for (mapped, value_bytes) in [(true, 100), (false, 100), (true, 9000), (false, 9000)] {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk));
        let old = fill(&rows, 0..50, 0, value_bytes);
        let (follower, followed) = open(tiny(&disk).read_only(true).mapped(mapped));
        let (snapshot, transaction) = (follower.snapshot(), follower.transaction());
        let (iter, old_files) = (followed.iter(), files(&disk));
        rows.remove_range(..key(10))?;
        let new = fill(&rows, 10..60, 1, value_bytes);
        db.compact()?;
        let is_data =
            |path: &&std::path::PathBuf| holds_data(path) && !path.ends_with("chastka.manifest");
        assert!(files(&disk).keys().filter(is_data).all(|path| !old_files.contains_key(path)));
        follower.refresh()?;
        assert_reads(&follower, &followed, &new, (0..10).map(key));
        assert_reads(&snapshot, &followed, &old, (50..60).map(key));
        assert_reads(&transaction, &followed, &old, (50..60).map(key));
        assert!(collect(iter) == old);
    }
    Ok(())
}

#[test]
fn keyspaces_come_and_go_through_logs_and_tables() -> Result<()> {
    for flushes in [false, true] {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk).memtable_size(1 << 16));
        let (follower, old) = open(tiny(&disk).memtable_size(1 << 16).read_only(true));
        let refresh =
            || if flushes { db.flush() } else { Ok(()) }.and_then(|()| follower.refresh());
        rows.insert("a/old", "")?;
        refresh()?;
        let before = follower.snapshot();
        db.delete_keyspace("rows")?;
        let options = KeyspaceOptions::new().prefix(Prefix::Until(b'/'));
        db.create_keyspace("rows", options)?.insert("a/new", "")?;
        db.keyspace("more")?;
        refresh()?;
        assert_eq!(follower.keyspace_names(), ["more", "rows"]);
        assert_eq!(follower.keyspace("rows")?.prefix("a/").next().unwrap()?.0, "a/new");
        assert!(old.iter().next().is_none() && before.contains_key(&old, "a/old")?);
        db.delete_keyspace("more")?;
        refresh()?;
        assert!(matches!(follower.keyspace("more"), Err(Error::NoSuchKeyspace { .. })));
    }
    Ok(())
}

#[test]
fn a_range_that_was_found_empty_shows_the_rows_that_come_later() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk).memtable_size(1 << 20));
    fill(&rows, 0..200, 0, 1);
    let _keeps_the_deletes = db.snapshot();
    (0..200).try_for_each(|number| rows.remove(key(number)))?;
    db.flush()?;
    let (follower, followed) = follow(&disk);
    // Into a first memtable, the same one, a table, and a bulk load.
    for (step, number) in [150, 120, 90, 60, 30].into_iter().enumerate() {
        (0..2).for_each(|_| assert_eq!(followed.iter().count(), step));
        if step == 3 {
            let mut load = db.bulk_load();
            load.insert(&rows, key(number), "").and_then(|()| load.commit())?;
        } else {
            rows.insert(key(number), "")?;
        }
        if step == 2 {
            db.flush()?;
        }
        follower.refresh()?;
        assert_eq!(followed.iter().next().unwrap()?.0, key(number));
    }
    Ok(())
}

#[test]
fn a_writer_may_close_crash_and_open_again() -> Result<()> {
    let disk = Disk::new(0);
    open(tiny(&disk)).0.close()?;
    let ((follower, followed), mut expected) = (follow(&disk), Rows::new());
    for round in 0..12 {
        let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
        for part in 0..2 {
            let value_bytes = if round % 4 == 3 { 9000 } else { 50 };
            expected.extend(fill(&rows, round..round + 9, 2 * round + part, value_bytes));
            if part == 0 && round % 3 == 0 {
                follower.refresh()?;
            }
        }
        if round % 2 == 0 {
            db.close()?
        } else {
            crash(&disk, db)
        }
        if round % 5 != 1 {
            follower.refresh()?;
            assert_reads(&follower, &followed, &expected, []);
        }
    }
    Ok(())
}

#[test]
fn a_half_written_commit_is_read_once_it_is_whole() -> Result<()> {
    let disk = Disk::new(0);
    let (_db, rows) = open(tiny(&disk).durability(Durability::Buffered));
    let (follower, followed) = follow(&disk);
    let (mut expected, before) = (fill(&rows, 0..3, 0, 10), files(&disk));
    let added = fill(&rows, [4], 0, 10);
    let (log, whole) = files(&disk).into_iter().find(|(path, it)| before[path] != *it).unwrap();
    assert_eq!(before[&log].len(), whole.len(), "it went into the zeros of a mapped log");
    let changed = Vec::from_iter((0..whole.len()).filter(|&at| whole[at] != before[&log][at]));
    disk.overwrite(&log, before[&log].clone()).unwrap();
    assert!(follower.refresh()?);
    for missing in changed {
        let mut torn = whole.clone();
        torn[missing] = 0;
        disk.overwrite(&log, torn).unwrap();
        assert!(!follower.refresh()?);
    }
    disk.overwrite(&log, whole).unwrap();
    assert!(follower.refresh()?);
    expected.extend(added);
    assert_reads(&follower, &followed, &expected, []);
    Ok(())
}

/// The follower looks at each step of a commit that meets a full disk, and of its erasure.
#[test]
fn a_commit_that_is_erased_is_never_seen() -> Result<()> {
    for (seed, value_bytes) in (0..8).zip([100, 9000].repeat(4)) {
        let disk = Disk::new(seed);
        let (_db, rows) = open(tiny(&disk).durability(Durability::Buffered).mapped(false));
        let mut expected = fill(&rows, 0..1, 0, 10);
        let (follower, followed) = follow(&disk);
        let (looking, has_failed) = (follower.clone(), Arc::new(Mutex::new(false)));
        disk.intercept(move |_, operation| {
            if !operation.kind.changes_disk() {
                return None;
            }
            assert!(!looking.refresh().unwrap());
            let is_logged = operation.path.extension().is_some_and(|it| it == "qlog");
            let fails = is_logged && operation.kind == OperationKind::Write;
            (fails && !std::mem::replace(&mut has_failed.lock(), true)).then_some(Fault::Full)
        });
        assert!(rows.insert("erased", noise(9, value_bytes)).is_err());
        disk.heal();
        expected.extend(fill(&rows, 1..3, 0, value_bytes));
        follower.refresh()?;
        assert_reads(&follower, &followed, &expected, [b"erased".to_vec()]);
    }
    Ok(())
}

#[test]
fn a_history_that_is_taken_back_is_refused_and_the_old_state_stays() -> Result<()> {
    for is_flushed in [false, true] {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk));
        let older = files(&disk);
        let expected = fill(&rows, 0..3, 0, 10);
        let (follower, followed) = follow(&disk);
        let mut feed = follower.watch()?.1;
        if is_flushed {
            db.close()?
        } else {
            crash(&disk, db)
        }
        follower.refresh()?;
        older.into_iter().for_each(|(path, bytes)| disk.write(path, bytes).unwrap());
        let (_db, rows) = open(tiny(&disk));
        for _ in 0..2 {
            assert!(matches!(follower.refresh(), Err(Error::Diverged { .. })));
            fill(&rows, 0..100, 1, 100);
        }
        assert!(matches!(feed.next(), Some(Err(Error::Diverged { .. }))));
        assert_reads(&follower, &followed, &expected, []);
    }
    Ok(())
}

#[test]
fn a_commit_that_is_erased_after_it_was_read_is_noticed() -> Result<()> {
    let disk = Disk::new(0);
    let (_db, rows) = open(tiny(&disk).durability(Durability::Buffered).mapped(false));
    let before = files(&disk);
    rows.insert("key", [0; 100])?;
    let (follower, _) = follow(&disk);
    let (log, whole) = files(&disk).into_iter().find(|(path, it)| before[path] != *it).unwrap();
    let mut erased = before[&log].clone();
    erased.resize(whole.len(), 0);
    disk.overwrite(log, erased).unwrap();
    assert!(matches!(follower.refresh(), Err(Error::Diverged { .. })));
    Ok(())
}

#[test]
fn damage_to_a_synced_commit_is_an_error_until_the_writer_has_flushed() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk));
    let (follower, followed) = follow(&disk);
    rows.insert("damaged", "value")?;
    rows.insert("later", "value")?;
    let (log, mut bytes, at) = (files(&disk).into_iter())
        .find_map(|(path, it)| {
            Some((path, it.clone(), it.windows(7).position(|it| it == b"damaged")?))
        })
        .unwrap();
    bytes[at] ^= 1;
    disk.overwrite(&log, bytes).unwrap();
    for _ in 0..2 {
        assert!(matches!(follower.refresh(), Err(Error::Corruption { path, .. }) if path == log));
    }
    db.flush()?;
    assert!(follower.refresh()? && followed.contains_key("damaged")?);
    Ok(())
}

#[test]
fn a_refresh_that_fails_at_any_step_changes_nothing_and_the_next_one_works() -> Result<()> {
    for step in 0.. {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk));
        let old = fill(&rows, 0..3, 0, 10);
        let (follower, followed) = follow(&disk);
        let mut new = fill(&rows, 0..5, 1, 9000);
        db.flush()?;
        db.keyspace("more")?;
        new.extend(fill(&rows, 5..7, 1, 10));
        new.extend(fill(&rows, 7..8, 1, 9000));
        let failure_at = disk.steps() + step;
        disk.fail_at(failure_at, Fault::Fail);
        let (outcome, has_met_it) = (follower.refresh(), disk.steps() > failure_at);
        disk.heal();
        if outcome.is_err() {
            assert_reads(&follower, &followed, &old, (3..8).map(key));
            assert_eq!(follower.keyspace_names(), ["rows"]);
            assert!(follower.refresh()?);
        }
        assert_reads(&follower, &followed, &new, []);
        assert_eq!(follower.keyspace_names(), ["more", "rows"]);
        if !has_met_it {
            assert!(step > 20);
            break;
        }
    }
    Ok(())
}
