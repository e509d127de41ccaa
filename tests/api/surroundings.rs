//! Nothing is lost when the world around a database changes: its path, its mounts, its copies.

use std::collections::BTreeMap;
use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Error};

use crate::support::*;

fn paths_in(dir: &Path) -> Vec<PathBuf> {
    dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Does what `cp -al` does.
fn link_all(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for path in paths_in(from) {
        fs::hard_link(&path, to.join(path.file_name().unwrap())).unwrap();
    }
}

fn at(disk: &Disk, path: &str) -> Builder {
    Database::builder(path).simulated(disk).memtable_size(TINY_BYTES).table_size(TINY_BYTES)
}

#[track_caller]
fn assert_holds(builder: Builder, expected: &Rows) {
    let (db, rows) = open(builder.create_if_missing(false));
    assert!(collect(rows.iter()) == *expected);
    db.verify().unwrap();
}

#[test]
#[cfg(unix)]
fn a_handle_stays_with_its_directory_when_a_link_to_it_is_changed() {
    let dir = tempfile::tempdir().unwrap();
    let [a, b, current] = ["a", "b", "current"].map(|name| dir.path().join(name));
    let in_b = fill(&open(Database::builder(&b)).1, 0..20, 0, 10);
    fs::create_dir(&a).unwrap();
    symlink(&a, &current).unwrap();
    let (db, rows) = open(Database::builder(&current));
    let in_a = fill(&rows, 0..3, 1, 10);
    fs::remove_file(&current).and_then(|()| symlink(&b, &current)).unwrap();
    db.compact().and_then(|()| db.verify()).unwrap();
    db.checkpoint(dir.path().join("copy")).and_then(|()| db.close()).unwrap();
    assert_holds(Database::builder(a), &in_a);
    assert_holds(Database::builder(dir.path().join("copy")), &in_a);
    assert_holds(Database::builder(b), &in_b);
}

#[test]
fn a_handle_stays_with_its_directory_when_another_takes_its_name() {
    for mapped in [true, false] {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk).mapped(mapped));
        let mut first = fill(&rows, shuffled(300), 0, 100);
        let (_reader, seen) = open(tiny(&disk).read_only(true).mapped(mapped));
        disk.rename(DIR, "/moved").unwrap();
        let second = fill(&open(tiny(&disk)).1, shuffled(300), 1, 100);
        assert!(collect(seen.iter()) == first);
        first.extend(fill(&rows, shuffled(400), 2, 100));
        db.close().unwrap();
        assert_holds(at(&disk, "/moved"), &first);
        assert_holds(tiny(&disk), &second);
    }
}

#[test]
#[cfg(unix)]
fn no_synced_commit_is_acknowledged_into_a_removed_directory() {
    for (durability, has_written) in
        [(Durability::Sync, true), (Durability::Buffered, true), (Durability::Sync, false)]
    {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        drop(open(Database::builder(&path)));
        let (db, rows) = open(Database::builder(&path).durability(durability));
        fill(&rows, 0..usize::from(has_written), 0, 10);
        // The files live on under other names, and a new database takes the path.
        link_all(&path, &dir.path().join("links"));
        fs::remove_dir_all(&path).unwrap();
        let (_successor, new_rows) = open(Database::builder(&path));
        let error = rows.insert("late", "").and_then(|()| db.sync()).unwrap_err();
        assert!(
            matches!(&error, Error::Io { path: file, .. } if file.starts_with(&path)),
            "{error}"
        );
        drop((rows, db));
        new_rows.insert("new", "").unwrap();
        assert!(matches!(Database::open(&path), Err(Error::Locked { .. })));
    }
}

#[test]
fn no_synced_commit_is_acknowledged_into_a_log_that_was_removed_or_replaced() {
    for replaces in [false, true] {
        let disk = Disk::new(1);
        let (_db, rows) = open(tiny(&disk));
        let (log, bytes) = files(&disk).pop_first().unwrap();
        if replaces { disk.write(&log, bytes) } else { disk.remove(&log) }.unwrap();
        assert!(matches!(rows.insert("late", ""), Err(Error::Io { path, .. }) if path == log));
    }
}

#[test]
fn a_writer_on_another_mount_is_refused_even_after_a_hard_linked_copy() {
    let disk = Disk::new(1);
    disk.ignore_directory_locks();
    let (db, rows) = open(tiny(&disk));
    let expected = fill(&rows, 0..3, 0, 10);
    let assert_locked = |path| {
        assert!(matches!(at(&disk, path).open(), Err(Error::Locked { .. })));
        assert!(matches!(at(&disk, path).repair("/saved"), Err(Error::Locked { .. })));
    };
    assert_locked(DIR);
    disk.create_dir("/copy").unwrap();
    for path in disk.list(DIR).unwrap() {
        disk.hard_link(&path, Path::new("/copy").join(path.file_name().unwrap())).unwrap();
    }
    assert_locked(DIR);
    let _copy = open(at(&disk, "/copy"));
    [DIR, "/copy"].into_iter().for_each(assert_locked);
    db.close().unwrap();
    assert_holds(tiny(&disk), &expected);
}

#[test]
fn a_writer_that_slips_in_at_any_step_of_an_open_is_the_only_one() {
    let original = Disk::new(1);
    let _killed = open(tiny(&original));
    for step in 0..12 {
        let disk = original.copy_after_kill(step);
        disk.ignore_directory_locks();
        let rival = std::sync::Arc::new(std::sync::OnceLock::new());
        let opened = rival.clone();
        disk.intercept(move |disk, operation| {
            (operation.step == step).then(|| opened.set(tiny(disk).open()));
            None
        });
        let own = tiny(&disk).open();
        disk.heal();
        assert!(own.is_ok() != rival.get().unwrap().is_ok(), "at step {step}");
    }
}

#[test]
#[cfg(unix)]
fn this_release_and_the_first_exclude_each_other() {
    // Release 0.1.0 locks only the directory itself.
    let dir = tempfile::tempdir().unwrap();
    let first_release = fs::File::open(&dir).unwrap();
    let db = Database::open(&dir).unwrap();
    assert!(first_release.try_lock().is_err());
    db.close().unwrap();
    first_release.try_lock().unwrap();
    assert!(matches!(Database::open(&dir), Err(Error::Locked { .. })));
}

#[test]
fn hard_linked_copies_open_side_by_side_and_share_no_fate() {
    check_hard_linked_copy(true);
}

#[test]
fn a_hard_linked_copy_of_an_open_database_opens_beside_it() {
    check_hard_linked_copy(false);
}

fn check_hard_linked_copy(is_closed: bool) {
    let dir = tempfile::tempdir().unwrap();
    let [original, copy] = ["original", "copy"].map(|name| dir.path().join(name));
    let (mut db, mut rows) = open(Database::builder(&original));
    let mut expected = fill(&rows, 0..10, 0, 10);
    if is_closed {
        db.close().unwrap();
    }
    link_all(&original, &copy);
    if is_closed {
        (db, rows) = open(Database::builder(&original));
    }
    let (copy_db, copy_rows) = open(Database::builder(&copy));
    rows.remove_range(..).unwrap();
    expected.extend(fill(&copy_rows, 10..12, 0, 10));
    db.compact().and_then(|()| db.close()).and_then(|()| copy_db.close()).unwrap();
    assert_holds(Database::builder(copy), &expected);
    assert_holds(Database::builder(original), &Rows::new());
}

#[test]
fn no_file_that_was_there_at_open_is_written_to() {
    for is_closed in [true, false] {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        fill(&rows, shuffled(300), 0, 100);
        if is_closed {
            db.close().unwrap()
        } else {
            disk.kill_process()
        };
        let before = files(&disk);
        let second_name = |path: &PathBuf| Path::new("/").join(path.file_name().unwrap());
        before.keys().for_each(|path| disk.hard_link(path, second_name(path)).unwrap());
        fill(&open(tiny(&disk)).1, shuffled(3000), 1, 100);
        assert!(before.iter().all(|(path, bytes)| disk.read(second_name(path)).unwrap() == *bytes));
    }
}

#[test]
fn a_closed_database_has_no_empty_file_and_reopens_with_no_sync() {
    let disk = Disk::new(1);
    let expected = fill(&open(tiny(&disk)).1, shuffled(300), 0, 100);
    let closed = files(&disk);
    assert!(closed.values().all(|bytes| !bytes.is_empty()));
    disk.intercept(|_, operation| {
        let is_lock = operation.path.ends_with("chastka.lock");
        assert!(is_lock || !operation.kind.changes_disk(), "{operation:?}");
        None
    });
    assert_holds(tiny(&disk), &expected);
    assert!(files(&disk) == closed);
}

#[test]
fn runs_that_exit_without_closing_leave_a_bounded_number_of_files() {
    let (disk, mut most_files, mut last_run_steps) = (Disk::new(1), 0, Vec::new());
    for run in 0..400 {
        let steps = disk.steps();
        let (_db, rows) = open(Database::builder(DIR).simulated(&disk).background_threads(true));
        rows.insert(key(run), "").unwrap();
        disk.kill_process();
        most_files = most_files.max(disk.list(DIR).unwrap().len());
        last_run_steps.push(disk.steps() - steps);
    }
    let mean_steps = |runs: &[u64]| runs.iter().sum::<u64>() / runs.len() as u64;
    assert!(most_files < 90, "{most_files} files");
    assert!(mean_steps(&last_run_steps[272..]) < mean_steps(&last_run_steps[..128]) * 3 / 2);
    assert_eq!(open(Database::builder(DIR).simulated(&disk)).1.iter().count(), 400);
}

#[test]
#[cfg(unix)]
fn a_copy_is_as_private_as_its_source_unless_its_directory_exists() {
    let dir = tempfile::tempdir().unwrap();
    let [path, copy, made, saved] = ["db", "copy", "made", "saved"].map(|it| dir.path().join(it));
    let db = Database::open(&path).unwrap();
    fs::create_dir(&made).unwrap();
    for (dir, mode) in [(&path, 0o700), (&made, 0o750)] {
        fs::set_permissions(dir, fs::Permissions::from_mode(mode)).unwrap();
    }
    db.checkpoint(&copy).and_then(|()| db.checkpoint(&made)).and_then(|()| db.close()).unwrap();
    Database::builder(&path).repair(&saved).unwrap();
    let modes = [copy, saved, made].map(|dir| dir.metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o700, 0o750]);
}

#[test]
fn the_next_checkpoint_removes_what_a_killed_one_left() {
    let original = Disk::new(1);
    let expected = fill(&open(tiny(&original)).1, shuffled(100), 0, 100);
    // A closed database, and another program's directory, whose names only look unfinished.
    drop(open(at(&original, "/kept.partial-0123abcd")));
    original.create_dir("/other.partial-0123abcd").unwrap();
    let mut leftovers = 0;
    for step in 0.. {
        let disk = original.copy_after_kill(step);
        let db = tiny(&disk).open().unwrap();
        disk.fail_at(disk.steps() + step, Fault::Kill);
        let _ = db.checkpoint("/copy");
        disk.heal();
        if disk.list("/copy").is_ok() {
            break;
        }
        let partial =
            disk.list("/").unwrap().into_iter().find(|it| it.to_str().unwrap().contains("copy."));
        let has_files = partial.is_some_and(|path| disk.list(path).unwrap().len() > 1);
        leftovers += usize::from(has_files);
        let next = if has_files && step % 2 == 0 { "/later" } else { "/copy" };
        tiny(&disk).open().unwrap().checkpoint(next).unwrap();
        assert_eq!(disk.list("/").unwrap().len(), 4, "after a kill at step {step}");
        assert_holds(at(&disk, next), &expected);
    }
    assert!(leftovers > 5);
}

#[test]
fn a_checkpoint_leaves_alone_another_that_is_under_way() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let expected = fill(&rows, 0..10, 0, 10);
    let rival = std::sync::Mutex::new(Some(db.clone()));
    disk.intercept(move |_, operation| {
        let db = rival.lock().unwrap().take_if(|_| operation.kind == OperationKind::Sync)?;
        db.checkpoint("/second").unwrap();
        None
    });
    db.checkpoint("/first").unwrap();
    ["/first", "/second"].into_iter().for_each(|path| assert_holds(at(&disk, path), &expected));
}

#[test]
fn copies_never_give_one_name_to_different_tables() {
    let (disk, mut tables) = (Disk::new(1), BTreeMap::new());
    let mut note_tables = |dir: &str| {
        for path in disk.list(dir).unwrap().iter().filter(|it| it.extension().unwrap() == "qtable")
        {
            let bytes = disk.read(path).unwrap();
            let earlier = tables.insert(path.file_name().unwrap().to_owned(), bytes.clone());
            assert!(earlier.is_none_or(|earlier| earlier == bytes), "{path:?}");
        }
    };
    for version in 0..6 {
        let (db, rows) = open(tiny(&disk));
        fill(&rows, 0..3, version, 10);
        let [live, seen, saved] = ["live", "seen", "saved"].map(|it| format!("/{it}-{version}"));
        db.checkpoint(&live).unwrap();
        fill(&rows, 0..3, version + 100, 10);
        tiny(&disk).read_only(true).open().unwrap().checkpoint(&seen).unwrap();
        if version % 2 == 0 {
            db.close().unwrap()
        } else {
            disk.kill_process()
        };
        tiny(&disk).repair(&saved).unwrap();
        fill(&open(at(&disk, &live)).1, 0..3, version + 200, 10);
        [DIR, &live, &seen, &saved].into_iter().for_each(&mut note_tables);
    }
    assert!(tables.len() > 24);
}

/// Each load begins before the writes that it must end up above.
#[test]
fn repair_without_the_manifest_puts_a_bulk_load_above_what_it_replaced() {
    let repaired = |disk: &Disk, lost: &[&str]| {
        let disk = disk.copy_after_kill(0);
        lost.iter().for_each(|name| disk.remove(Path::new(DIR).join(name)).unwrap());
        tiny(&disk).repair("/saved").unwrap();
        collect(open(at(&disk, "/saved")).1.iter())
    };
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    for round in 0..3 {
        let loaded: Rows = (0..200).map(|number| (key(number), noise(round, 100))).collect();
        rows.insert(key(5), "old").unwrap();
        let (mut load, mut loses) = (db.bulk_load(), db.bulk_load());
        loaded.iter().for_each(|(key, value)| load.insert(&rows, key, value).unwrap());
        if round > 0 {
            (0..200).for_each(|number| loses.insert(&rows, key(number), noise(9, 100)).unwrap());
            rows.insert(key(150), "old").unwrap();
            loses.commit().unwrap();
        }
        load.commit().unwrap();
        assert!(repaired(&disk, &["chastka.manifest"]) == loaded, "in round {round}");
        assert!(round > 0 || repaired(&disk, &["chastka.manifest", "chastka.spare"]) == loaded);
    }
}
