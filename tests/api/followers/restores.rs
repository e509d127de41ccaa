//! A follower whose database is put back to an earlier moment must not pass for up to date.

use std::assert_matches;
use std::collections::BTreeMap;
use std::path::PathBuf;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Error, Result};

use super::{crash, follow};
use crate::support::*;

fn put(disk: &Disk, value: &[u8]) {
    let (db, rows) = open(tiny(disk));
    rows.insert("key", value).and_then(|()| db.close()).unwrap();
}

/// As `rsync --delete` does it: files that are the same stay.
fn restore_in_place(disk: &Disk, saved: &BTreeMap<PathBuf, Vec<u8>>) {
    let found = files(disk);
    for path in found.keys().filter(|path| !saved.contains_key(*path)) {
        disk.remove(path).unwrap();
    }
    for (path, bytes) in saved.iter().filter(|(path, bytes)| found.get(*path) != Some(bytes)) {
        disk.write(path, bytes.clone()).unwrap();
    }
}

#[test]
fn another_database_at_its_path_is_noticed_and_a_mere_move_is_followed() -> Result<()> {
    let disk = Disk::new(0);
    let (db, rows) = open(tiny(&disk));
    db.backup("/backup")?;
    let (follower, followed) = follow(&disk);
    let mut feed = follower.watch()?.1;
    disk.rename(DIR, "/moved").unwrap();
    rows.insert("a", "")?;
    assert!(follower.refresh()?);
    disk.create_dir(DIR).unwrap();
    assert!(!follower.refresh()?);

    Database::builder("/backup").simulated(&disk).read_only(true).open()?.backup(DIR)?;
    assert_matches!(follower.refresh(), Err(Error::Diverged { .. }));
    assert_matches!(Vec::from_iter(feed.try_iter())[..], [Ok(_), Err(Error::Diverged { .. })]);
    assert!(followed.contains_key("a")?);
    Ok(())
}

/// After one write, even the manifest has the same bytes as the one that the follower read.
#[test]
fn files_of_a_new_history_do_not_pass_for_those_with_their_numbers() -> Result<()> {
    for (value_bytes, writes, mapped) in
        [(9, 1, true), (9, 1, false), (9000, 1, true), (9, 2, true)]
    {
        let disk = Disk::new(0);
        put(&disk, b"saved");
        let (saved, lost) = (files(&disk), noise(1, value_bytes));
        put(&disk, &lost);
        let (follower, followed) = open(tiny(&disk).read_only(true).mapped(mapped));
        restore_in_place(&disk, &saved);
        (0..writes).for_each(|_| put(&disk, &noise(2, value_bytes)));
        assert_matches!(follower.refresh(), Err(Error::Diverged { .. }));
        assert!(followed.get("key")?.unwrap() == lost);
    }
    Ok(())
}

/// A follower on another machine can outlive the power cut that does this.
#[test]
fn a_log_that_has_lost_its_end_is_noticed() -> Result<()> {
    for is_overtaken in [false, true] {
        let disk = Disk::new(0);
        let (db, rows) = open(tiny(&disk).durability(Durability::Buffered).mapped(false));
        let before = files(&disk);
        rows.insert("lost", "")?;
        let (follower, _) = follow(&disk);
        crash(&disk, db);
        before.into_iter().for_each(|(path, bytes)| disk.overwrite(path, bytes).unwrap());
        if is_overtaken {
            put(&disk, b"later");
        }
        assert_matches!(follower.refresh(), Err(Error::Diverged { .. }));
    }
    Ok(())
}
