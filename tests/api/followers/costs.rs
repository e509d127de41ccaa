//! What a refresh asks of the disk, and what a follower holds.

use std::path::PathBuf;
use std::sync::Arc;

use chastka::Result;
use chastka::prelude::*;
use chastka::sim::{Disk, OperationKind};
use parking_lot::Mutex;

use super::follow;
use crate::support::*;

/// The steps of a refresh, and the tables and blob files that it opens.
fn cost_of_refresh(disk: &Disk, follower: &Database) -> (u64, Vec<PathBuf>) {
    let (opened, before) = (Arc::new(Mutex::new(Vec::new())), disk.steps());
    let noted = opened.clone();
    disk.intercept(move |_, operation| {
        assert!(!operation.kind.changes_disk());
        let is_sealed =
            operation.path.extension().is_some_and(|it| it == "qtable" || it == "qblob");
        if is_sealed && operation.kind == OperationKind::Open {
            noted.lock().push(operation.path.to_owned());
        }
        None
    });
    follower.refresh().unwrap();
    disk.heal();
    (disk.steps() - before, opened.lock().clone())
}

#[test]
fn the_cost_follows_what_changed_and_not_the_size_of_the_database() -> Result<()> {
    let [small, large] = [10, 3000].map(|count| {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk).memtable_size(1 << 20).durability(Durability::Buffered));
        fill(&rows, 0..count, 0, 100);
        fill(&rows, 0..3, 0, 9000);
        db.flush().unwrap();
        fill(&rows, 0..count, 1, 100);
        let (follower, _) = follow(&disk);
        let (idle_steps, _) = cost_of_refresh(&disk, &follower);

        // What has been read is not read again: here, the middle of the log and of the manifest.
        for (path, bytes) in files(&disk).into_iter().filter(|(_, it)| it.len() > 2000) {
            disk.set_unreadable(path, 100..bytes.len() as u64 / 2).unwrap();
        }
        rows.insert("one", "more").unwrap();
        let (steps, opened) = cost_of_refresh(&disk, &follower);
        assert!(steps <= idle_steps + 6 && opened.is_empty(), "{steps} steps");
        let before = files(&disk);
        before.keys().for_each(|path| disk.set_unreadable(path, 0..0).unwrap());

        db.flush().and_then(|()| follower.refresh()).unwrap();
        let before = files(&disk);
        rows.insert("two", "more").and_then(|()| db.flush()).unwrap();
        let (_, opened) = cost_of_refresh(&disk, &follower);
        assert!(!opened.is_empty() && opened.iter().all(|path| !before.contains_key(path)));
        idle_steps
    });
    assert!(small == large && large <= 12, "{small} and {large} steps");
    Ok(())
}

#[test]
fn a_follower_holds_no_more_than_the_writer_has_yet_to_flush() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk).durability(Durability::Buffered));
    let (follower, _) = follow(&disk);
    for round in 0..300 {
        fill(&rows, round % 20..round % 20 + 7, round, if round % 9 == 0 { 9000 } else { 60 });
        follower.refresh()?;
        let (ours, theirs) = (follower.stats(), db.stats());
        assert!(ours.memtable_bytes <= 2 * theirs.memtable_bytes, "in round {round}");
        assert_eq!(ours.blobs.files, theirs.blobs.files);
    }
    assert!(db.stats().flushes > 50);
    Ok(())
}

/// A file that has lost its name takes space for as long as anybody has it open.
#[cfg(target_os = "linux")]
#[test]
fn a_refresh_lets_go_of_the_files_that_the_writer_has_deleted() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let builder = || Database::builder(&dir).durability(Durability::Buffered).mapped(false);
    let (db, rows) = open(builder().background_threads(false));
    let (follower, _) = open(builder().read_only(true));
    let deleted_files = || {
        let links = std::fs::read_dir("/proc/self/fd").unwrap();
        let links = links.filter_map(|it| std::fs::read_link(it.ok()?.path()).ok());
        links
            .filter(|it| it.starts_with(&dir) && it.to_string_lossy().ends_with("(deleted)"))
            .count()
    };
    let mut feed = follower.watch()?.1.with_summaries();
    for round in 0..3 {
        fill(&rows, 0..3, round, 9000);
        let mut load = db.bulk_load();
        load.insert(&rows, key(1), "the feed has its table").and_then(|()| load.commit())?;
        follower.refresh()?;
        assert!(feed.try_iter().all(|commit| commit.is_ok()));
        db.compact()?;
        assert!(deleted_files() > 0);
        follower.refresh()?;
        assert_eq!(deleted_files(), 0);
    }
    Ok(())
}
