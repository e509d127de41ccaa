//! What long calls tell an observer.

use std::sync::{Arc, Mutex, mpsc};

use chastka::{Compression, KeyspaceOptions, Progress};

use super::*;

#[test]
fn each_long_call_reports_its_progress_up_to_the_total() {
    let disk = Disk::new(1);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let builder = tiny(&disk).on_progress({
        let reports = reports.clone();
        move |it| reports.lock().unwrap().push((it.done_bytes, it.total_bytes))
    });
    let (db, rows) = open(builder.clone());
    fill(&rows, shuffled(1000), 0, 100);
    fill(&rows, 0..20, 1, LARGE_BYTES);
    let check = |call: &str| {
        let reports = std::mem::take(&mut *reports.lock().unwrap());
        let &(done, total) = reports.last().expect(call);
        assert!(done == total && total > 100_000, "{call}: {reports:?}");
        assert!(reports.is_sorted_by_key(|it| it.0) && reports.iter().all(|it| it.0 <= it.1));
        let is_halfway = |&(done, total): &(u64, u64)| (total / 4..total * 3 / 4).contains(&done);
        assert!(reports.iter().any(is_halfway), "{call}: {reports:?}");
    };
    db.verify().map(|()| check("verify")).unwrap();
    db.checkpoint("/copy").map(|()| check("checkpoint")).unwrap();
    db.backup(BACKUP).map(|_| check("backup")).unwrap();
    db.compact().map(|()| check("compact")).unwrap();
    db.close().unwrap();
    builder.repair("/mended").map(|_| check("repair")).unwrap();
}

#[test]
fn a_repair_reports_progress_within_a_table_of_large_values() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    let mut load = db.bulk_load();
    (0..10).for_each(|it| load.insert(&rows, key(it), noise(it, 10_000)).unwrap());
    load.commit().and_then(|()| db.close()).unwrap();
    let (sender, reports) = mpsc::channel();
    let observe = move |it: Progress| sender.send(it.done_bytes / 10_000).unwrap();
    tiny(&disk).on_progress(observe).repair("/mended").unwrap();
    let mut values_done = Vec::from_iter(reports.try_iter());
    values_done.dedup();
    assert_eq!(values_done, Vec::from_iter(0..=10));
}

#[test]
fn a_compaction_counts_the_large_values_that_it_compresses_anew() {
    let (sender, reports) = mpsc::channel();
    let (db, rows) = open(tiny(&Disk::new(1)).on_progress(move |it| sender.send(it).unwrap()));
    fill(&rows, 0..10, 0, 10_000);
    let first_total = || db.compact().map(|()| Vec::from_iter(reports.try_iter())[0].total_bytes);
    first_total().unwrap();
    assert!(first_total().unwrap() < 10_000);
    db.create_keyspace(rows.name(), KeyspaceOptions::new().compression(Compression::None)).unwrap();
    assert!(first_total().unwrap() > 100_000);
}
