//! The earlier moments that a backup keeps.

use chastka::Error;
use chastka::sim::{Fault, OperationKind};

use super::*;

fn listed(disk: &Disk) -> Vec<PathBuf> {
    at(disk, BACKUP).backup_moments().unwrap().into_iter().map(|it| it.path).collect()
}

#[test]
fn earlier_moments_open_share_files_and_are_pruned() {
    for can_link in [true, false] {
        let (disk, clock) = (Disk::new(1), ManualClock::default());
        disk.intercept(move |_, it| {
            (it.kind == OperationKind::Link && !can_link).then_some(Fault::Fail)
        });
        let (db, rows) = open(tiny(&disk).clock(clock.source()));
        let mut states = vec![fill(&rows, 0..300, 0, 100)];
        db.compact().unwrap();
        let database_bytes = disk.used_bytes();
        let backup_bytes = db.backup_keeping(BACKUP, 3).unwrap().copied_bytes as usize;
        for day in 1..6 {
            clock.set(day as u64);
            rows.remove(key(day)).unwrap();
            states.push(states[day - 1].clone());
            states[day].remove(&key(day));
            db.backup(BACKUP).unwrap();
            let moments = at(&disk, BACKUP).backup_moments().unwrap();
            assert_eq!(moments.len(), (day + 1).min(4));
            for (moment, day) in moments.iter().zip((0..=day).rev()) {
                assert_eq!(moment.made, at_second(day as u64));
                assert_holds(&disk, &moment.path, &states[day]);
            }
        }
        assert_eq!(disk.used_bytes() - database_bytes < 2 * backup_bytes, can_link);
        db.backup_keeping(BACKUP, 0).unwrap();
        assert_eq!(disk.list(BACKUP).unwrap().len(), files_in(&disk, BACKUP).len());
        assert!(matches!(tiny(&disk).backup_moments(), Err(Error::InvalidInput { .. })));
    }
}

#[test]
fn a_moment_that_is_written_to_or_open_is_not_pruned_and_harms_no_other() {
    let disk = Disk::new(1);
    let (db, _, expected) = filled(&disk);
    (0..4).for_each(|_| _ = db.backup_keeping(BACKUP, 3).unwrap());
    let paths = listed(&disk);
    let (written, rows) = open(at(&disk, &paths[1]));
    rows.remove_range(..).and_then(|()| rows.insert("new", "row")).unwrap();
    written.compact().and_then(|()| written.close()).unwrap();
    assert_eq!(listed(&disk), [0, 2, 3].map(|it| paths[it].clone()));
    let open_one = at(&disk, &paths[2]).open().unwrap();

    db.backup_keeping(BACKUP, 0).unwrap();
    assert_holds(&disk, &paths[1], &Rows::from([("new".into(), "row".into())]));
    assert_holds(&disk, &paths[2], &expected);
    assert_holds(&disk, BACKUP, &expected);
    assert!(disk.list(&paths[3]).is_err());
    open_one.close().and_then(|()| db.backup(BACKUP)).unwrap();
    assert_eq!(listed(&disk), [Path::new(BACKUP)]);
}

#[test]
fn keeping_fewer_moments_makes_room_on_a_full_disk() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let rewrite = |version| {
        let expected = fill(&rows, 0..100, version, 100);
        db.compact().map(|()| expected).unwrap()
    };
    let old = [0, 1, 2].map(|version| (rewrite(version), db.backup_keeping(BACKUP, 3).unwrap()).0);
    let new = rewrite(3);
    disk.set_capacity(disk.used_bytes() + 1000);
    assert!(matches!(db.backup(BACKUP), Err(Error::Io { .. })));
    assert_eq!(listed(&disk).len(), 3);
    db.backup_keeping(BACKUP, 1).unwrap();
    assert_holds(&disk, BACKUP, &new);
    assert_holds(&disk, &listed(&disk)[1], &old[2]);
}

#[test]
fn a_backup_that_fails_late_costs_no_earlier_moment() {
    let disk = Disk::new(1);
    let (db, _, _) = filled(&disk);
    (0..2).for_each(|_| _ = db.backup_keeping(BACKUP, 1).unwrap());
    let before = listed(&disk);
    // By then, the newest moment has a directory of its own too.
    disk.intercept(|_, it| {
        let is_record = it.kind == OperationKind::Create && it.path.ends_with("000003.qbackup");
        is_record.then_some(Fault::Fail)
    });
    (0..2).for_each(|_| _ = db.backup(BACKUP).unwrap_err());
    assert_eq!(listed(&disk), before);
}
