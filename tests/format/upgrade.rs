//! From format 1 to the current one: whole at every step, and with no key hashed again.

use std::path::{Path, PathBuf};

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};
use chastka::{Builder, Error, Result};

use crate::{READ_AT, builder, contents, expected_contents};

const DIR: &str = "/db";

fn disk_with(fixture: &str) -> Disk {
    let disk = Disk::new(1);
    disk.create_dir(DIR).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format").join(fixture);
    for file in fixture.read_dir().unwrap().map(Result::unwrap) {
        let bytes = std::fs::read(file.path()).unwrap();
        disk.write(Path::new(DIR).join(file.file_name()), bytes).unwrap();
    }
    disk
}

fn at(disk: &Disk, path: &str) -> Builder {
    builder(path.as_ref(), READ_AT).simulated(disk).memory_budget(1 << 20).table_size(8 << 10)
}

fn paths_with(disk: &Disk, extension: &str) -> Vec<PathBuf> {
    let mut paths = disk.list(DIR).unwrap();
    paths.retain(|path| path.extension().unwrap() == extension);
    paths
}

fn formats(db: &Database) -> Result<Vec<u32>> {
    let mut formats = Vec::from_iter(db.tables()?.iter().map(|table| table.format));
    formats.sort();
    formats.dedup();
    Ok(formats)
}

#[test]
fn a_read_only_open_replays_the_log_and_changes_nothing() -> Result<()> {
    let disk = disk_with("version-1");
    disk.intercept(|_, operation| {
        assert!(!operation.kind.changes_disk(), "{operation:?}");
        None
    });
    for mapped in [true, false] {
        let db = at(&disk, DIR).read_only(true).mapped(mapped).open()?;
        assert_eq!((contents(&db)?, formats(&db)?), (expected_contents(), vec![1]));
        db.verify().and_then(|()| db.wait_idle()).and_then(|()| db.close())?;
    }
    Ok(())
}

#[test]
fn a_follower_goes_through_the_upgrade_with_its_writer() -> Result<()> {
    for fixture in ["version-1", "version-1-closed"] {
        let disk = disk_with(fixture);
        let follower = at(&disk, DIR).read_only(true).open()?;
        let (before, mut feed) = (contents(&follower)?, follower.watch()?.1);
        let db = at(&disk, DIR).open()?;
        assert!(!follower.refresh()? && contents(&follower)? == before);
        db.keyspace("upgraded")?.insert("key", "value")?;
        db.compact()?;
        assert!(follower.refresh()?);
        assert_eq!((contents(&follower)?, formats(&follower)?), (contents(&db)?, vec![2]));
        assert_eq!(feed.try_iter().collect::<Result<Vec<_>>>()?.len(), 1);
    }
    Ok(())
}

#[test]
fn compact_rewrites_every_table_from_the_old_filters() -> Result<()> {
    let db = at(&disk_with("version-1"), DIR).open()?;
    assert_eq!(formats(&db)?, [1, 2]);
    db.compact()?;
    let keys: u64 = db.tables()?.iter().map(|table| table.keys).sum();
    assert!(keys > 500 && db.stats().filter.fingerprints_merged >= keys);
    assert_eq!(db.stats().blobs.files, 2, "each large value has moved out of its table");
    assert_eq!((contents(&db)?, formats(&db)?), (expected_contents(), vec![2]));
    db.verify()
}

#[test]
fn an_idle_database_and_compact_leave_no_table_in_the_old_format() -> Result<()> {
    for fixture in ["version-1", "version-1-closed"] {
        for settle in [Database::wait_idle, Database::compact] {
            let db = at(&disk_with(fixture), DIR).table_size(4 << 10).open()?;
            let before = contents(&db)?;
            assert!(formats(&db)?.contains(&1));
            settle(&db)?;
            assert_eq!((contents(&db)?, formats(&db)?), (before, vec![2]));
        }
    }
    Ok(())
}

#[test]
fn a_crash_or_an_error_at_any_step_loses_nothing_and_the_upgrade_goes_on() -> Result<()> {
    let (original, expected) = (disk_with("version-1"), expected_contents());
    let upgrade = |disk: &Disk| {
        let db = at(disk, DIR).open()?;
        db.compact().and_then(|()| db.close())
    };
    let rehearsal = original.copy_after_kill(0);
    upgrade(&rehearsal)?;
    for step in 0..rehearsal.steps() {
        for fault in [Fault::Kill, Fault::PowerLoss, Fault::Full] {
            let disk = original.copy_after_kill(step);
            disk.fail_at(step, fault);
            let _ = upgrade(&disk);
            disk.heal();
            let db = at(&disk, DIR).open()?;
            assert!(contents(&db)? == expected, "after {fault:?} at step {step}");
            db.compact().and_then(|()| db.verify())?;
            assert_eq!(formats(&db)?, [2]);
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_and_a_full_disk_keep_the_unreplayed_log() -> Result<()> {
    let disk = disk_with("version-1");
    at(&disk, DIR).read_only(true).open()?.checkpoint("/copy")?;
    assert_eq!(contents(&at(&disk, "/copy").open()?)?, expected_contents());
    disk.set_capacity(0);
    assert_eq!(contents(&at(&disk, DIR).open()?)?, expected_contents());
    Ok(())
}

#[test]
fn repair_saves_all_of_a_sound_database_and_all_but_a_damaged_row() -> Result<()> {
    let expected = expected_contents();
    let repaired = |disk: &Disk| {
        let report = at(disk, DIR).repair("/saved")?;
        let saved = at(disk, "/saved").open()?;
        saved.verify()?;
        Ok::<_, Error>((report, contents(&saved)?))
    };
    let (report, found) = repaired(&disk_with("version-1"))?;
    assert!(report.damage.is_empty() && found == expected);

    let mut lost_rows = 0;
    for table in paths_with(&disk_with("version-1"), "qtable") {
        let sound = disk_with("version-1").read(&table).unwrap();
        for offset in (0..sound.len()).step_by(sound.len() / 30 + 1) {
            let (disk, mut damaged) = (disk_with("version-1"), sound.clone());
            damaged[offset] ^= 1;
            disk.write(&table, damaged).unwrap();
            let (report, found) = repaired(&disk)?;
            assert!(report.keyspace_list_is_suspect || found.keys().eq(expected.keys()));
            for (name, rows) in found.iter().filter(|(name, _)| expected.contains_key(*name)) {
                let keys = rows.keys().chain(expected[name].keys());
                for key in keys.filter(|&key| rows.get(key) != expected[name].get(key)) {
                    let mut ranges = report.suspect_ranges.iter();
                    assert!(ranges.any(|range| range.keyspace == *name && range.contains(key)));
                    lost_rows += 1;
                }
            }
        }
    }
    assert!(lost_rows > 20);
    Ok(())
}

/// `version-1-closed` is what 0.1.0's program left after `put DIR ada 1815`.
#[test]
fn a_closed_database_opens_with_or_without_its_empty_logs_and_writes_to_none() -> Result<()> {
    for dropped in 0..=3 {
        let disk = disk_with("version-1-closed");
        let logs = paths_with(&disk, "qlog");
        disk.hard_link(&logs[0], "/shared").unwrap();
        logs[3 - dropped..].iter().for_each(|log| disk.remove(log).unwrap());
        assert!(at(&disk, DIR).repair("/saved")?.damage.is_empty());
        for read_only in [true, false] {
            let db = at(&disk, DIR).read_only(read_only).open()?;
            let rows = db.keyspace("default")?;
            assert_eq!(rows.get("ada")?.unwrap(), "1815");
            db.verify()?;
            assert_eq!(rows.insert("grace", "1906").is_err(), read_only);
        }
        assert!(disk.read("/shared").unwrap().is_empty());
    }
    Ok(())
}

#[test]
fn a_killed_database_without_its_log_is_still_damaged() {
    let disk = disk_with("version-1");
    let log = &paths_with(&disk, "qlog")[0];
    disk.remove(log).unwrap();
    assert!(matches!(at(&disk, DIR).open(), Err(Error::Corruption { path, .. }) if path == *log));
}
