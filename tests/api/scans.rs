//! What long scans check, and what many short ones ask of compaction.

use std::path::{Path, PathBuf};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Error, Result};

use crate::support::{
    DIR, Rows, assert_reads, destroy, eventually, fill, key, noise, open, shuffled, tiny,
};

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
fn a_long_scan_stops_at_the_very_block_that_is_damaged() {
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
        let path = Path::new(DIR).join(&table.file);
        db.close().unwrap();

        let middle = table.data_bytes / 2 / 4096 * 4096;
        for offset in (middle - 130..middle + 130).step_by(13).chain([middle - 1, middle]) {
            destroy(&disk, &path, offset..offset + 1);
            let (_db, rows) = open(Database::builder(DIR).simulated(&disk).read_only(true));
            let before = rows_before_damage(rows.iter(), expected.iter());
            let after = rows_before_damage(rows.iter().rev(), expected.iter().rev());
            assert!((1..=8).contains(&(ROWS - before - after)), "at {offset}: {before}, {after}");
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

#[test]
fn the_merges_that_scans_ask_for_come_to_an_end() {
    let (db, rows) =
        open(tiny(&Disk::new(1)).durability(Durability::Buffered).table_size(32 << 10));
    let mut expected = fill(&rows, shuffled(1000), 0, 50);
    let before = (db.snapshot(), expected.clone());
    expected.extend(fill(&rows, shuffled(1000).into_iter().take(200), 1, 50));
    db.flush().and_then(|()| db.wait_idle()).unwrap();
    let runs = || db.stats().levels.iter().map(|level| level.runs).sum::<u64>();
    let scan_and_merge = || {
        let mut cursor = rows.cursor(..);
        for number in 0..10_000 {
            cursor.seek(key(number % 1000));
            assert!(cursor.next_row().unwrap().is_some());
        }
        db.wait_idle().unwrap();
        db.stats().compactions
    };
    assert!(runs() > 2);
    let merges = (0..30).map(|_| scan_and_merge()).find(|_| runs() == 1).expect("one run is left");
    // Enough seeks to pay for another merge of each table, were any due.
    (0..3 * db.tables().unwrap().len()).for_each(|_| assert_eq!(scan_and_merge(), merges));
    assert_reads(&db.snapshot(), &rows, &expected, []);
    assert_reads(&before.0, &rows, &before.1, []);
}

/// Empty, raw, compressed, longer than half a page, and long enough to skip the writer's buffer.
fn varied_value(random: &mut fastrand::Rng) -> Vec<u8> {
    let seed = random.usize(..);
    match random.u16(..2000) {
        0 => noise(seed, random.usize(260_000..270_000)),
        1..40 => noise(seed, random.usize(2000..4200)),
        40..200 => Vec::new(),
        200..1000 => noise(seed, random.usize(..200)),
        _ => format!(r#"{{"id":{seed},"status":"active","roles":["reader","writer"]}}"#).into(),
    }
}

#[test]
fn long_scans_and_merges_read_every_kind_of_record() {
    const KEYS: usize = 4000;
    for seed in 0..2 {
        let (disk, mut random) = (Disk::new(seed), fastrand::Rng::with_seed(seed));
        let builder = Database::builder(DIR).simulated(&disk).durability(Durability::Buffered);
        let (db, rows) = open(builder.table_size([200 << 10, 8 << 20][seed as usize]));
        let (mut expected, mut moments) = (Rows::new(), Vec::new());
        for step in 1..=3 * KEYS {
            let number = random.usize(..KEYS);
            match random.u16(..1000) {
                0 => {
                    let range = key(number)..key(number + random.usize(..60));
                    expected.retain(|key, _| !range.contains(key));
                    rows.remove_range(range).unwrap();
                }
                1..150 => {
                    expected.remove(&key(number));
                    rows.remove(key(number)).unwrap();
                }
                _ => {
                    let value = varied_value(&mut random);
                    rows.insert(key(number), &value).unwrap();
                    expected.insert(key(number), value);
                }
            }
            if step % (KEYS / 2) == 0 {
                moments.push((db.snapshot(), expected.clone()));
            }
            if step % KEYS == 0 {
                db.flush().unwrap();
            }
        }
        for is_merged in [false, true] {
            if is_merged {
                db.compact().unwrap();
            }
            let tables = db.tables().unwrap();
            assert!(tables.iter().any(|table| table.data_bytes > 128 << 10));
            for (snapshot, expected) in &moments {
                assert_reads(snapshot, &rows, expected, []);
            }
            let mut cursor = rows.cursor(..);
            for _ in 0..30 {
                let from = key(random.usize(..KEYS));
                cursor.seek(&from);
                for (key, value) in expected.range(from..).take(random.usize(..KEYS / 2)) {
                    let row = cursor.next_row().unwrap().unwrap();
                    assert!((row.key(), row.value()) == (&key[..], &value[..]), "seed {seed}");
                }
            }
            db.verify().unwrap();
        }
    }
}

/// A closed database with one table of evenly spaced rows, and how many bytes those take.
fn even_table(rows_count: usize) -> (Disk, PathBuf, u64) {
    let disk = Disk::new(1);
    let (db, rows) = open(Database::builder(DIR).simulated(&disk));
    db.flush().unwrap();
    fill(&rows, 0..rows_count, 0, 100);
    db.flush().unwrap();
    let table = db.tables().unwrap().into_iter().max_by_key(|table| table.keys).unwrap();
    db.close().unwrap();
    (disk, Path::new(DIR).join(&table.file), table.data_bytes)
}

#[test]
fn a_merge_does_not_pass_on_damage_that_lies_deep_in_a_table() {
    let (disk, path, data_bytes) = even_table(2000);
    destroy(&disk, &path, data_bytes - 50..data_bytes - 49);
    let (db, rows) = open(Database::builder(DIR).simulated(&disk));
    fill(&rows, [7], 1, 100);
    assert!(matches!(db.compact(), Err(Error::Corruption { path: found, .. }) if found == path));
    assert!(matches!(rows.get(key(1999)), Err(Error::Corruption { .. })));
}

#[test]
fn a_sound_block_in_the_wrong_place_is_damage() {
    let (disk, path, data_bytes) = even_table(2000);
    let sound = disk.read(&path).unwrap();
    // One of these shifts is a whole number of blocks, so each still has the form of one.
    for shift in 200..1000 {
        let (mut bytes, middle) = (sound.clone(), data_bytes as usize / 2);
        bytes.copy_within(middle + shift..middle + shift + 3000, middle);
        disk.write(&path, bytes).unwrap();
        let (_db, rows) = open(Database::builder(DIR).simulated(&disk).read_only(true));
        let mut keys = rows.range(key(900)..).map(|row| row.map(|(key, _)| key));
        let sound_rows = (900..).take_while(|&at| match keys.next().unwrap() {
            Ok(found) => found == key(at) || panic!("{found:?} is out of place"),
            Err(error) => !matches!(error, Error::Corruption { .. }),
        });
        assert!((80..120).contains(&sound_rows.count()));
    }
}
