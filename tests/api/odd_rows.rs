//! Rows that are far from what the layout of a table is tuned for.

use chastka::Compression;
use chastka::prelude::*;
use chastka::sim::Disk;

use crate::support::{DIR, key, noise, open};

/// Without maps, each read of a table is a step of the disk.
fn unmapped(disk: &Disk) -> (Database, Keyspace) {
    let builder = Database::builder(DIR).simulated(disk).durability(Durability::Buffered);
    open(builder.mapped(false).compression(Compression::None))
}

fn steps_of(disk: &Disk, work: impl FnOnce()) -> u64 {
    let before = disk.steps();
    work();
    disk.steps() - before
}

#[test]
fn keys_with_a_long_common_prefix_share_it() {
    for (len, count) in [(400, 3000), (4000, 3000), (65_535, 600)] {
        let (db, rows) = unmapped(&Disk::new(1));
        let long_key = |number| [vec![7; len - key(0).len()], key(number)].concat();
        (0..count).for_each(|number| rows.insert(long_key(number), "v").unwrap());
        db.compact().unwrap();
        let size_bytes: u64 = db.tables().unwrap().iter().map(|table| table.size_bytes).sum();
        assert!(size_bytes < (len * count / 5) as u64, "keys of {len} take {size_bytes}");
        for number in (0..count).step_by(37) {
            assert_eq!(rows.get(long_key(number)).unwrap().unwrap(), "v");
            let (before, _) = rows.range(..long_key(number + 1)).next_back().unwrap().unwrap();
            assert!(before == long_key(number));
        }
    }
}

#[test]
fn a_key_with_very_many_versions_is_not_read_again_and_again() {
    const VERSIONS: usize = 5000;
    let disk = Disk::new(1);
    let (db, rows) = unmapped(&disk);
    (0..9).for_each(|number| rows.insert(key(number), "").unwrap());
    let overwrite = |version| {
        rows.insert(key(5), noise(version, 100)).unwrap();
        db.snapshot()
    };
    let held = Vec::from_iter((0..VERSIONS).map(overwrite));
    let settle = || db.compact().and_then(|()| db.wait_idle()).unwrap();
    let steps = steps_of(&disk, settle);
    assert!(steps < 20 * VERSIONS as u64, "settling took {steps} steps");

    let read = || {
        assert_eq!(rows.get(key(5)).unwrap().unwrap(), noise(VERSIONS - 1, 100));
        [4, 6].into_iter().for_each(|near| assert_eq!(rows.get(key(near)).unwrap().unwrap(), ""));
    };
    read();
    let steps = steps_of(&disk, read);
    assert!(steps < 20, "three gets took {steps} steps");
    for version in (0..VERSIONS).step_by(499) {
        assert_eq!(held[version].get(&rows, key(5)).unwrap().unwrap(), noise(version, 100));
    }
}
