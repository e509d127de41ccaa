//! What is copied, what is kept, and what damage does.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chastka::Error;
use chastka::sim::{Fault, OperationKind};

use super::*;

fn largest(disk: &Disk, directory: &str, extension: &str) -> (PathBuf, Vec<u8>) {
    let files = files_in(disk, directory).into_iter();
    let is_sealed = |path: &Path| disk.read(Path::new(DIR).join(path.file_name().unwrap())).is_ok();
    let files = files.filter(|(it, _)| it.extension().unwrap() == extension && is_sealed(it));
    files.max_by_key(|(_, bytes)| bytes.len()).unwrap()
}

#[test]
fn a_later_backup_neither_reads_nor_writes_the_files_that_it_has() {
    let disk = Disk::new(1);
    let (db, _, mut expected) = filled(&disk);
    db.compact().and_then(|()| db.close()).unwrap();
    let (db, rows) = open(tiny(&disk).mapped(false));
    let first = db.backup(BACKUP).unwrap();
    assert_eq!((first.kept_files, first.kept_bytes), (0, 0));
    let sealed = files(&disk).into_iter().filter(|(path, _)| holds_data(path));
    let sealed: Vec<_> = sealed.filter(|(path, _)| !path.ends_with("chastka.manifest")).collect();
    assert_eq!(first.copied_files, sealed.len() as u64);
    assert_eq!(first.copied_bytes, sealed.iter().map(|(_, bytes)| bytes.len() as u64).sum());

    expected.extend(fill(&rows, [500], 0, LARGE_BYTES));
    // From here on, any read of an old file or of its copy fails.
    let copy_of = |path: &Path| Path::new(BACKUP).join(path.file_name().unwrap());
    let set_unreadable = |end| {
        for path in sealed.iter().flat_map(|(path, _)| [path.clone(), copy_of(path)]) {
            disk.set_unreadable(path, 0..end).unwrap();
        }
    };
    set_unreadable(u64::MAX);
    let second = db.backup(BACKUP).unwrap();
    set_unreadable(0);
    assert_eq!((second.kept_files, second.kept_bytes), (first.copied_files, first.copied_bytes));
    assert_eq!(second.copied_files, 2, "a table and a blob file for the memtable");
    assert_holds(&disk, BACKUP, &expected);

    rows.remove_range(..).and_then(|()| db.compact()).unwrap();
    db.backup(BACKUP).unwrap();
    assert!(files_in(&disk, BACKUP).values().map(Vec::len).sum::<usize>() < 1000);
}

#[test]
fn a_backup_links_nothing_and_needs_to_change_nothing_in_the_database() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    disk.intercept(|_, operation| {
        assert!(operation.kind != OperationKind::Link);
        (operation.kind.changes_disk() && operation.path.starts_with(DIR)).then_some(Fault::Full)
    });
    db.backup(BACKUP).unwrap();
    tiny(&disk).read_only(true).open().unwrap().backup("/other").unwrap();
    assert_holds(&disk, BACKUP, &expected);
    assert_holds(&disk, "/other", &expected);
    disk.heal();
}

#[test]
fn damage_in_the_database_never_replaces_a_good_backup() {
    for extension in ["qtable", "qblob"] {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        let old = fill(&rows, 0..3, 0, 10);
        db.backup(BACKUP).unwrap();
        let before = files_in(&disk, BACKUP);
        let mut new = fill(&rows, 0..20, 1, 100);
        new.extend(fill(&rows, 20..22, 1, LARGE_BYTES));
        db.compact().unwrap();
        let (path, sound) = largest(&disk, DIR, extension);
        for offset in (0..sound.len()).step_by(29) {
            let mut bytes = sound.clone();
            bytes[offset] ^= 0x10;
            disk.overwrite(&path, bytes).unwrap();
            let outcome = db.backup(BACKUP);
            let names_it =
                matches!(&outcome, Err(Error::Corruption { path: it, .. }) if *it == path);
            assert!(names_it, "at {offset}: {outcome:?}");
            assert!(files_in(&disk, BACKUP) == before);
        }
        assert_holds(&disk, BACKUP, &old);
        disk.overwrite(&path, sound).unwrap();
        db.backup(BACKUP).unwrap();
        assert_holds(&disk, BACKUP, &new);
    }
}

#[test]
fn bytes_that_are_read_wrong_only_once_do_not_get_into_a_backup() {
    let disk = Disk::new(1);
    let (db, _, _) = filled(&disk);
    db.compact().unwrap();
    let (path, sound) = largest(&disk, DIR, "qtable");
    let name = path.file_name().unwrap().to_owned();
    disk.intercept(move |disk, operation| {
        let mut bytes = sound.clone();
        match operation.kind {
            _ if !operation.path.ends_with(&name) => return None,
            OperationKind::Create => bytes[20] ^= 1,
            OperationKind::Write => {}
            _ => return None,
        }
        disk.overwrite(&path, bytes).unwrap();
        None
    });
    assert!(matches!(db.backup(BACKUP), Err(Error::Corruption { .. })));
    assert_eq!(disk.list("/").unwrap(), [Path::new(DIR)]);
    db.verify().unwrap();
}

#[test]
fn a_kept_file_that_is_damaged_cut_or_lost_is_replaced() {
    for (extension, harm) in
        ["qtable", "qblob"].into_iter().flat_map(|it| [0, 1, 2].map(|n| (it, n)))
    {
        let disk = Disk::new(1);
        let (db, _, expected) = filled(&disk);
        db.backup_keeping(BACKUP, 1).unwrap();
        let (path, mut bytes) = largest(&disk, BACKUP, extension);
        bytes[100] ^= 1;
        match harm {
            0 => disk.overwrite(&path, bytes),
            1 => disk.overwrite(&path, &bytes[..50]),
            _ => disk.remove(&path),
        }
        .unwrap();
        for _ in 0..2 {
            assert!(db.backup(BACKUP).unwrap().kept_files > 0);
            assert_holds(&disk, BACKUP, &expected);
        }
    }
}

/// That is the manual's cure for a file in which `verify` has found decay.
#[test]
fn a_file_that_is_removed_from_a_backup_is_copied_once_and_its_moment_stays_whole() {
    for extension in ["qtable", "qblob"] {
        let disk = Disk::new(1);
        let (db, _, expected) = filled(&disk);
        db.backup_keeping(BACKUP, 1).unwrap();
        let (path, bytes) = largest(&disk, BACKUP, extension);
        disk.remove(&path).unwrap();
        assert_eq!(db.backup(BACKUP).unwrap().copied_bytes, bytes.len() as u64);
        assert_holds(&disk, BACKUP, &expected);
        assert_holds(&disk, "/backup/moment-000001", &expected);
        assert_eq!(db.backup(BACKUP).unwrap().copied_bytes, 0);
    }
}

#[test]
fn a_file_that_a_killed_backup_put_back_is_made_durable_by_the_next() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    db.backup(BACKUP).unwrap();
    let (path, _) = largest(&disk, BACKUP, "qtable");
    disk.remove(&path).unwrap();
    disk.intercept(move |_, it| (it.kind.is_sync() && it.path == path).then_some(Fault::Kill));
    db.backup(BACKUP).unwrap_err();
    disk.heal();
    assert_eq!(tiny(&disk).read_only(true).open().unwrap().backup(BACKUP).unwrap().copied_files, 0);
    (0..8).for_each(|seed| assert_holds(&disk.copy_after_power_loss(seed), BACKUP, &expected));
}

/// The two histories write the same keys, so that their files differ only in the values.
#[test]
fn two_files_with_one_number_are_never_taken_for_one() {
    let disk = Disk::new(1);
    let (db, _, before) = filled(&disk);
    db.backup(BACKUP).and_then(|_| db.close()).unwrap();
    let mut names = Vec::new();
    let mut histories = Vec::new();
    for (version, path) in [(2, "/one"), (3, "/two")] {
        copy_files(&disk, BACKUP, path);
        let (db, rows) = open(at(&disk, path));
        let mut expected = before.clone();
        expected.extend(fill(&rows, 300..303, version, LARGE_BYTES));
        expected.extend(fill(&rows, 310..390, version, 100));
        rows.remove_range(key(5)..key(9)).and_then(|()| db.flush()).unwrap();
        expected.retain(|it, _| !(key(5)..key(9)).contains(it));
        let files = files_in(&disk, path).into_iter();
        names.push(Vec::from_iter(
            files.map(|(it, bytes)| (it.file_name().unwrap().to_owned(), bytes.len())),
        ));
        histories.push((db, expected));
    }
    assert_eq!(names[0], names[1]);
    for (db, expected) in [0, 1, 1, 0, 1].map(|number| &histories[number]) {
        assert!(db.backup(BACKUP).unwrap().kept_files > 0);
        assert_holds(&disk, BACKUP, expected);
    }
}

#[test]
fn a_database_of_format_1_is_backed_up_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let read = |path: &Path| Database::builder(path).read_only(true).open().unwrap();
    let (old, backup) = (read(Path::new("tests/format/version-1")), dir.path().join("backup"));
    old.backup(&backup).unwrap();
    assert_eq!(old.backup(&backup).unwrap().kept_files, 5);
    // Its tables can be written anew, too.
    std::fs::write(backup.join("000004.qtable"), "").unwrap();
    assert_eq!(old.backup(&backup).unwrap().kept_files, 4);
    let copy = read(&backup);
    copy.verify().unwrap();
    assert_eq!(copy.keyspace_names(), old.keyspace_names());
    for name in old.keyspace_names() {
        let rows = |db: &Database| collect(db.keyspace(&name).unwrap().iter());
        assert!(rows(&copy) == rows(&old));
    }
}

#[test]
fn backups_beside_a_writer_and_a_reader_each_hold_one_moment() {
    let dir = tempfile::tempdir().unwrap();
    let (data, backup) = (dir.path().join("data"), dir.path().join("backup"));
    let builder = Database::builder(&data).durability(Durability::Buffered).memtable_size(64 << 10);
    let (db, rows) = open(builder);
    db.backup_keeping(&backup, 1).unwrap();
    let check = || {
        let (_copy, rows) = open(Database::builder(&backup).read_only(true));
        let found = collect(rows.iter());
        let last = found.get(&b"last"[..]).map_or(0, |it| number(it) as usize);
        assert!((1..=last).all(|it| found[&key(it)] == noise(it, it % 10 * 1000)));
        assert_eq!(found.len(), last + last.min(1));
        last
    };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for it in 1..=600 {
                let mut batch = db.batch();
                batch.insert(&rows, key(it), noise(it, it % 10 * 1000));
                batch.insert(&rows, "last", (it as u64).to_be_bytes());
                batch.commit().unwrap();
                if it % 100 == 0 {
                    db.backup(&backup).map(drop).or_else(ignore_locked).unwrap();
                }
            }
            is_done.store(true, SeqCst);
        });
        for _ in (0..20).take_while(|_| !is_done.load(SeqCst)) {
            check();
            assert!(!Database::builder(&backup).backup_moments().unwrap().is_empty());
            let reader = Database::builder(&data).read_only(true).open().unwrap();
            reader.backup(&backup).map(drop).or_else(ignore_locked).unwrap();
        }
    });
    db.backup(&backup).unwrap();
    assert_eq!(check(), 600);
}

fn ignore_locked(error: Error) -> chastka::Result<()> {
    if matches!(error, Error::Locked { .. }) { Ok(()) } else { Err(error) }
}
