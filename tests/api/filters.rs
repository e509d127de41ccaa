//! What the tables' filters save, and that they do not drift.

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Error, TableInfo};

use crate::support::*;

#[test]
fn a_get_that_the_filter_rejects_touches_no_data() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    fill(&rows, shuffled(2000).into_iter().map(|number| 2 * number), 0, 50);
    db.compact().unwrap();
    let mut tables = db.tables().unwrap();
    db.close().unwrap();
    // Open must read the list of keyspaces, which comes first.
    tables.retain(|table| table.first.keyspace.is_some());
    tables.iter().for_each(|table| destroy(&disk, &table.file, 0..table.data_bytes));

    let (db, rows) = open(tiny(&disk));
    let destroyed =
        (0..4000).filter(|&number| tables.iter().any(|table| spans(table, &key(number))));
    let mut absent = 0;
    for number in destroyed {
        match (number % 2, rows.get(key(number))) {
            (0, Err(Error::Corruption { .. })) => {}
            (1, Ok(None)) => absent += 1,
            (_, other) => panic!("{number}: {other:?}"),
        }
    }
    assert!(absent > 1500);
    assert_eq!(db.stats().filter.rejected, absent);
}

fn spans(table: &TableInfo, key: &[u8]) -> bool {
    (table.first.keyspace.is_none() || *table.first.key <= *key) && *key <= *table.last.key
}

/// Replaces each of `keys` keys ten times, and probes for all the deleted ones. Returns how many
/// false positives were expected, and the largest table.
fn check_rate_after_ten_replacements(keys: u32) -> (f64, TableInfo) {
    let builder = tiny(&Disk::new(1)).memory_budget(1 << 30).table_size(1 << 30);
    let (db, rows) = open(builder.memtable_size(64 * keys as usize));
    let name = |slot: u32, generation: u8| [&slot.to_be_bytes()[..], &[generation]].concat();
    for generation in 0..=10 {
        for first in (0..keys).step_by(1000) {
            let mut batch = db.batch();
            for slot in first..first + 1000 {
                batch.insert(&rows, name(slot, generation), "");
                if generation > 0 {
                    batch.remove(&rows, name(slot, generation - 1));
                }
            }
            batch.commit().unwrap();
        }
    }
    db.compact().unwrap();
    assert!(db.stats().filter.fingerprints_merged > 3 * u64::from(keys));

    let tables = db.tables().unwrap();
    let rate = |table: &TableInfo| table.filter.false_positive_rate;
    assert!(tables.iter().all(|table| rate(table) <= 0.004));
    let mut expected = 0.0;
    for deleted in (0..keys).flat_map(|slot| (0..10).map(move |generation| name(slot, generation)))
    {
        assert!(!rows.contains_key(&deleted).unwrap());
        let probed =
            tables.iter().filter(|table| table.last.keyspace.is_some() && spans(table, &deleted));
        expected += probed.map(rate).sum::<f64>();
    }
    let filter = db.stats().filter;
    let passed = filter.probes - filter.rejected;
    println!("{passed} of {} probes passed; {expected:.1} were expected to", filter.probes);
    assert!((passed as f64 - expected).abs() <= 4.0 * expected.sqrt());
    (expected, tables.into_iter().max_by_key(|table| table.keys).unwrap())
}

#[test]
fn deleted_keys_pass_only_as_often_as_predicted() {
    assert!(check_rate_after_ten_replacements(40_000).0 > 5.0);
}

#[test]
#[ignore = "ten million writes"]
fn deleted_keys_pass_only_as_often_as_predicted_in_a_full_size_table() {
    let (expected, table) = check_rate_after_ten_replacements(500_000);
    assert!(expected >= 1000.0);
    let gate_bits = 8.0 * table.filter.gate_bytes as f64 / table.keys as f64;
    let bloom_bits = -table.filter.false_positive_rate.log2() / std::f64::consts::LN_2;
    println!("the gate takes {gate_bits:.2} bits a key; an ideal Bloom filter, {bloom_bits:.2}");
    assert!(gate_bits < bloom_bits);
}
