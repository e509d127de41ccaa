//! What long scans check, and what many short ones ask of compaction.

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Error, Result};

use crate::support::{DIR, Rows, assert_reads, destroy, eventually, fill, key, open, shuffled};

/// Checks that a scan gives true rows up to an error, and says how many.
fn rows_before_damage<'a>(
    scan: impl Iterator<Item = Result<(Slice, Slice)>>,
    mut expected: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>,
) -> usize {
    for (index, row) in scan.enumerate() {
        let Ok((key, value)) = row else {
            assert!(matches!(row, Err(Error::Corruption { .. })), "{row:?}");
            return index;
        };
        assert_eq!(Some((&key.to_vec(), &value.to_vec())), expected.next());
    }
    panic!("the scan noticed nothing");
}

#[test]
fn a_long_scan_stops_at_the_very_row_that_is_damaged() {
    const ROWS: usize = 3000;
    for is_even in [true, false] {
        let disk = Disk::new(1);
        let (db, rows) = open(Database::builder(DIR).simulated(&disk));
        db.flush().unwrap();
        let value_bytes = |number| if is_even { 100 } else { [0, 37, 300, 3000][number % 7 % 4] };
        let expected: Rows =
            (0..ROWS).flat_map(|number| fill(&rows, [number], 0, value_bytes(number))).collect();
        db.flush().unwrap();
        let table = db.tables().unwrap().into_iter().max_by_key(|table| table.keys).unwrap();
        let path = std::path::Path::new(DIR).join(&table.file);
        db.close().unwrap();

        let middle = table.data_bytes / 2 / 4096 * 4096;
        for offset in (middle - 130..middle + 130).step_by(13).chain([middle - 1, middle]) {
            destroy(&disk, &path, offset..offset + 1);
            let (_db, rows) = open(Database::builder(DIR).simulated(&disk).read_only(true));
            let before = rows_before_damage(rows.iter(), expected.iter());
            let after = rows_before_damage(rows.iter().rev(), expected.iter().rev());
            assert_eq!(before + after, ROWS - 1, "at {offset}");
            destroy(&disk, &path, offset..offset + 1);
        }
    }
}

#[test]
fn scans_have_a_deep_stack_merged_and_gets_do_not() {
    const ROWS: usize = 1000;
    let builder = Database::builder(DIR).simulated(&Disk::new(1)).background_threads(true);
    let (db, rows) = open(builder);
    let mut expected = Rows::new();
    for numbers in shuffled(ROWS).chunks(ROWS / 5) {
        expected.extend(fill(&rows, numbers.iter().copied(), 0, 20));
        db.flush().unwrap();
    }
    let runs = || db.stats().levels.iter().map(|level| level.runs).sum::<u64>();

    (0..30_000).for_each(|number| assert!(rows.contains_key(key(number % ROWS)).unwrap()));
    assert_reads(&db.snapshot(), &rows, &expected, []);
    db.wait_idle().unwrap();
    assert_eq!(runs(), 5);

    (0..10_000).for_each(|number| assert!(rows.range(key(number % ROWS)..).next().is_some()));
    eventually(|| runs() == 1);
    assert_reads(&db.snapshot(), &rows, &expected, []);
}
