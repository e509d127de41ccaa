//! Which directories a backup takes, and which it refuses.

use std::sync::Mutex;

use chastka::Error;
use chastka::sim::{Fault, OperationKind};

use super::*;

#[track_caller]
fn assert_refused(disk: &Disk, db: &Database, path: &'static str, cause: &str) {
    disk.intercept(|_, operation| {
        assert!(!operation.kind.changes_disk(), "{operation:?}");
        None
    });
    let message = db.backup(path).unwrap_err().to_string();
    disk.heal();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_directory_that_holds_anything_else_is_refused_untouched() {
    let disk = Disk::new(1);
    let (db, _, _) = filled(&disk);
    assert_refused(&disk, &db, DIR, "is the database itself");
    db.checkpoint("/checkpoint").unwrap();
    assert_refused(&disk, &db, "/checkpoint", "not a backup");
    // On one simulated disk, the two even have the same hash seed.
    let (other, _) = open(at(&disk, "/other"));
    assert_refused(&disk, &db, "/other", "not a backup");
    other.backup("/others").unwrap();
    assert_refused(&disk, &db, "/others", "a backup of another database");
    disk.create_dir("/photos").and_then(|()| disk.write("/photos/ada.jpg", "")).unwrap();
    assert_refused(&disk, &db, "/photos", "ada.jpg");
    assert_refused(&disk, &db, "/photos/ada.jpg", "ada.jpg");
    db.backup(BACKUP).unwrap();
    disk.write("/backup/notes.txt", "").unwrap();
    assert_refused(&disk, &db, BACKUP, "notes.txt");
    disk.remove("/backup/notes.txt").unwrap();
    for name in ["/backup/000001.qbackup", "/backup/chastka.manifest"] {
        destroy(&disk, Path::new(name), 0..1);
        assert_refused(&disk, &db, BACKUP, name.rsplit('/').next().unwrap());
        destroy(&disk, Path::new(name), 0..1);
    }
    db.backup(BACKUP).unwrap();
}

#[test]
fn a_backup_that_has_been_written_to_is_refused() {
    for way in ["closed", "killed", "loaded"] {
        let disk = Disk::new(1);
        filled(&disk).0.backup(BACKUP).unwrap();
        let (copy, rows) = open(at(&disk, BACKUP));
        assert!(matches!(tiny(&disk).open().unwrap().backup(BACKUP), Err(Error::Locked { .. })));
        if way == "loaded" {
            let mut load = copy.bulk_load();
            load.insert(&rows, "new", "row").and_then(|()| load.commit()).unwrap();
        } else {
            rows.insert("new", "row").unwrap();
        }
        if way == "closed" {
            copy.close().unwrap()
        } else {
            disk.kill_process()
        }
        assert_refused(&disk, &tiny(&disk).open().unwrap(), BACKUP, "has been written to");
        assert!(open(at(&disk, BACKUP)).1.contains_key("new").unwrap());
    }
}

#[test]
fn a_backup_that_has_only_been_opened_goes_on() {
    let disk = Disk::new(1);
    let (db, rows, mut expected) = filled(&disk);
    db.backup(BACKUP).unwrap();
    let (reader, seen) = open(at(&disk, BACKUP).read_only(true));
    let old = expected.clone();
    for round in 0..3 {
        let (copy, _) = open(at(&disk, BACKUP));
        copy.sync().and_then(|()| copy.flush()).and_then(|()| copy.verify()).unwrap();
        if round == 1 {
            copy.compact().unwrap();
        }
        copy.close().unwrap();
        expected.extend(fill(&rows, 0..50, round + 2, 100));
        db.backup_keeping(BACKUP, 1).unwrap();
        assert_holds(&disk, BACKUP, &expected);
    }
    assert_reads(&reader.snapshot(), &seen, &old, []);
}

#[test]
fn a_backup_goes_on_after_a_restart_a_crash_and_a_restore() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    db.backup(BACKUP).unwrap();
    disk.lose_power();
    tiny(&disk).open().unwrap().backup(BACKUP).unwrap();
    at(&disk, BACKUP).read_only(true).open().unwrap().backup("/restored").unwrap();
    assert_eq!(at(&disk, "/restored").open().unwrap().backup(BACKUP).unwrap().copied_files, 0);
    assert_holds(&disk, BACKUP, &expected);
}

#[test]
fn a_mount_point_is_used_where_it_is() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    db.flush().unwrap();
    disk.create_dir(BACKUP).and_then(|()| disk.create_dir("/backup/lost+found")).unwrap();
    disk.intercept(|_, operation| {
        let is_outside = !operation.path.parent().is_some_and(|it| it.starts_with(BACKUP));
        assert!(!(is_outside && operation.kind.changes_disk()) || operation.kind.is_sync());
        None
    });
    db.backup(BACKUP).unwrap();
    disk.write("/backup/._chastka.manifest", "what macOS adds on exFAT").unwrap();
    db.backup_keeping(BACKUP, 1).unwrap();
    disk.heal();
    assert_holds(&disk, BACKUP, &expected);
    assert!(disk.list("/backup/lost+found").is_ok());
}

#[test]
fn a_first_backup_that_was_killed_is_no_database_and_resumes() {
    for exists in [false, true] {
        let disk = Disk::new(1);
        let (db, _, expected) = filled(&disk);
        db.flush().unwrap();
        if exists {
            disk.create_dir(BACKUP).unwrap();
        }
        disk.intercept(|_, it| it.path.ends_with("000001.qbackup").then_some(Fault::Kill));
        db.backup(BACKUP).unwrap_err();
        disk.heal();
        for builder in
            [at(&disk, BACKUP).read_only(true), at(&disk, BACKUP).create_if_missing(exists)]
        {
            assert!(matches!(builder.open(), Err(Error::NotFound { .. })));
        }
        let report = tiny(&disk).read_only(true).open().unwrap().backup(BACKUP).unwrap();
        assert!(report.copied_files == 0 && report.kept_files > 0, "{report:?}");
        assert_holds(&disk, BACKUP, &expected);
        assert_eq!(disk.list("/").unwrap(), [BACKUP, DIR].map(Path::new));
    }
}

#[test]
fn of_two_backups_at_once_the_second_is_refused() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    for _first_and_update in 0..2 {
        let rival = std::sync::Arc::new(Mutex::new(Some(db.clone())));
        let waiting = rival.clone();
        disk.intercept(move |_, operation| {
            let db = waiting.lock().unwrap().take_if(|_| operation.kind == OperationKind::Sync)?;
            assert!(matches!(db.backup(BACKUP), Err(Error::Locked { .. })));
            None
        });
        db.backup(BACKUP).unwrap();
        assert!(rival.lock().unwrap().is_none());
        assert_holds(&disk, BACKUP, &expected);
    }
}
