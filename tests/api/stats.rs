//! What a database reports about itself, and how that is printed for Prometheus.

use std::collections::BTreeSet;
use std::path::Path;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Error, Prometheus};

use crate::support::*;

fn keys(db: &Database) -> Vec<u64> {
    db.stats().keyspaces.iter().map(|keyspace| keyspace.keys).collect()
}

fn is_table(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "qtable")
}

/// The value of one series, unless it is absent.
fn metric(db: &Database, series: &str) -> Option<f64> {
    let (page, start) = (db.stats().prometheus().to_string(), format!("chastka_{series} "));
    page.lines().find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
}

#[test]
fn each_keyspace_has_its_own_keys_and_bytes_in_memtables_and_in_shared_tables() {
    let disk = Disk::new(1);
    let builder = Database::builder(DIR).simulated(&disk).mapped(false);
    let db = builder.clone().durability(Durability::Buffered).open().unwrap();
    // Ids above 127 take two bytes, and do not sort as numbers do.
    let keyspaces = Vec::from_iter((0..300).map(|n| db.keyspace(&format!("{n:03}")).unwrap()));
    let mut expected = Vec::from_iter((0..300).map(|n| n % 7));
    for version in 0..2 {
        for (keyspace, &rows) in keyspaces.iter().zip(&expected) {
            fill(keyspace, 0..rows as usize, version, 200);
        }
        assert_eq!(keys(&db), expected);
    }
    fill(&keyspaces[7], 0..2, 0, 100_000);
    expected[7] = 2;
    assert_eq!(keys(&builder.read_only(true).open().unwrap()), expected);
    db.flush().unwrap();
    assert_eq!(keys(&db), expected);

    let steps = disk.steps();
    let stats = db.stats();
    assert_eq!(disk.steps(), steps, "a table is read again");
    for (stats, keyspace) in stats.keyspaces.iter().zip(&keyspaces) {
        let estimate = keyspace.estimate(..).unwrap();
        assert_eq!((&*stats.name, stats.disk_bytes), (keyspace.name(), estimate.disk_bytes));
        assert_eq!((stats.tables, stats.unreadable_tables), (stats.keys.min(1), 0));
    }
    assert!(stats.keyspaces[7].disk_bytes > 200_000);
    db.delete_keyspace("001").unwrap();
    expected.remove(1);
    db.flush().unwrap();
    assert_eq!(keys(&db), expected);
}

#[test]
fn a_keyspace_of_many_tables_adds_them_up() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    fill(&rows, shuffled(500), 0, 100);
    db.compact().unwrap();
    let stats = db.stats();
    let (rows, tables) =
        (&stats.keyspaces[0], stats.levels.iter().map(|it| it.tables).sum::<u64>());
    assert!(rows.keys == 500 && tables > 5 && (tables - 1..=tables).contains(&rows.tables));
    assert!((table_bytes(&db) - 1000..=table_bytes(&db)).contains(&rows.disk_bytes));
}

#[test]
fn a_shared_table_that_cannot_be_read_is_reported_and_tried_again() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk).mapped(false));
    fill(&rows, 0..3, 0, 10);
    db.flush().unwrap();
    let figures = || db.stats().keyspaces.pop().map(|it| (it.keys, it.unreadable_tables));
    disk.intercept(|_, operation| is_table(operation.path).then_some(Fault::Fail));
    assert_eq!(figures(), Some((0, 1)));
    disk.heal();
    assert_eq!(figures(), Some((3, 0)));
}

#[test]
fn the_cache_counts_the_hits_and_misses_of_reads_alone() {
    let (db, rows) = open(Database::builder(DIR).simulated(&Disk::new(1)));
    fill(&rows, 0..3, 0, 100_000);
    db.compact().unwrap();
    let counts = || [db.stats().cache_hits, db.stats().cache_misses];
    assert_eq!(counts(), [0, 0]);
    let read_all = || (0..3).for_each(|n| assert!(rows.get(key(n)).unwrap().is_some()));
    read_all();
    assert_eq!(counts(), [0, 3]);
    read_all();
    assert_eq!(counts(), [3, 3]);
    assert!((300_000..db.stats().cache_capacity_bytes).contains(&db.stats().cache_bytes));
}

#[test]
fn a_failed_flush_shows_until_it_has_been_done_and_a_failed_sync_for_good() {
    for has_threads in [false, true] {
        let disk = Disk::new(1);
        let (db, rows) = open(threaded(&disk).background_threads(has_threads));
        let errors = || ["retried_error", "fatal_error"].map(|name| metric(&db, name).unwrap());
        assert_eq!((errors(), db.stats().failed_jobs), ([0.0, 0.0], 0));
        disk.intercept(|_, operation| is_table(operation.path).then_some(Fault::Full));
        fill(&rows, 0..30, 0, 100);
        eventually(|| errors() == [1.0, 0.0]);
        let stats = db.stats();
        assert!(matches!(stats.retried_error, Some(Error::Io { .. })) && stats.failed_jobs > 0);
        disk.heal();
        db.flush().unwrap();
        assert_eq!(errors(), [0.0, 0.0]);

        rows.insert("last", "").unwrap();
        disk.intercept(|_, operation| operation.kind.is_sync().then_some(Fault::Fail));
        let error = db.flush().unwrap_err();
        assert_eq!(errors(), [0.0, 1.0]);
        assert_eq!(db.stats().fatal_error.unwrap().to_string(), error.to_string());
    }
}

#[test]
fn a_clean_close_is_no_error() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    rows.insert("key", "value").unwrap();
    db.clone().close().unwrap();
    assert_eq!(["fatal_error", "flushes_total"].map(|it| metric(&db, it)), [Some(0.0), Some(1.0)]);
}

#[test]
fn a_flush_that_fails_for_its_caller_is_tried_again_with_no_further_call() {
    let disk = Disk::new(1);
    let (db, rows) = open(threaded(&disk));
    rows.insert("key", "value").unwrap();
    disk.intercept(|_, operation| is_table(operation.path).then_some(Fault::Full));
    db.flush().unwrap_err();
    disk.heal();
    eventually(|| db.stats().flushes == 1 && db.stats().retried_error.is_none());
}

#[test]
fn a_large_batch_that_waits_for_the_one_before_counts_as_a_stall() {
    let (db, rows) = open(threaded(&Disk::new(1)).memory_budget(16 << 20).background_rate_limit(1));
    let commit = || {
        let mut batch = db.batch();
        (0..3000).for_each(|n| batch.insert(&rows, key(n), [0; 2000]));
        batch.commit().unwrap();
    };
    commit();
    assert_eq!(db.stats().stalls, 0);
    std::thread::scope(|scope| {
        scope.spawn(commit);
        eventually(|| db.stats().stalled_writers == 1);
        db.set_background_rate_limit(None).unwrap();
    });
    assert_eq!(db.stats().stalls, 1);
}

#[test]
fn a_failed_merge_shows_although_flushes_succeed() {
    let disk = Disk::new(1);
    let (db, rows) = open(threaded(&disk));
    disk.intercept(|_, operation| {
        let is_merging = std::thread::current().name() == Some("chastka-compact");
        let creates_table = operation.kind == OperationKind::Create && is_table(operation.path);
        (is_merging && creates_table).then_some(Fault::Full)
    });
    fill(&rows, shuffled(250), 0, 100);
    eventually(|| db.stats().retried_error.is_some());
    rows.insert("more", "").unwrap();
    db.flush().unwrap();
    assert!(db.stats().retried_error.is_some());
    disk.heal();
    eventually(|| db.stats().retried_error.is_none());
    assert!(db.stats().compactions > 0);
}

#[test]
fn a_read_only_database_prints_nothing_that_only_the_writer_knows() {
    let disk = Disk::new(1);
    let (writer, rows) = open(tiny(&disk));
    fill(&rows, 0..3, 0, 10);
    let reader = tiny(&disk).read_only(true).open().unwrap();
    let series = ["keyspace_keys{keyspace=\"rows\"}", "cache_hits_total", "fatal_error"];
    assert_eq!(series.map(|it| metric(&writer, it)), [Some(3.0), Some(0.0), Some(0.0)]);
    assert_eq!(series.map(|it| metric(&reader, it)), [Some(3.0), Some(0.0), None]);
    assert_eq!(metric(&writer, "rate_limit_bytes_per_second"), None);
    writer.set_background_rate_limit(Some(5 << 30)).unwrap();
    assert_eq!(metric(&writer, "rate_limit_bytes_per_second"), Some(5_368_709_120.0));
}

#[test]
fn any_keyspace_name_is_a_label_of_its_own_under_one_heading() {
    let labels = [
        ("", r#""""#),
        ("\u{1b}[2J\r", r#""\\u{1b}[2J\\u{d}""#),
        ("\\u{1b}[2J\r", r#""\\u{5c}u{1b}[2J\\u{d}""#),
        ("a\"} 1\nb\\", r#""a\"} 1\nb\\""#),
        ("частка\u{202e}", r#""частка\\u{202e}""#),
    ];
    let db = tiny(&Disk::new(1)).open().unwrap();
    labels.iter().for_each(|(name, _)| drop(db.keyspace(name).unwrap()));
    let stats = db.stats();
    let page = Prometheus::labelled([("a", &stats), ("b\"", &stats)]).to_string();
    for (_, label) in labels {
        let line = format!(r#"chastka_keyspace_keys{{database="b\"",keyspace={label}}} 0"#);
        assert!(page.lines().any(|it| it == line), "{line} is not in {page}");
    }
    assert_eq!(BTreeSet::from_iter(page.lines()).len(), page.lines().count());
    assert!(page.contains("\n# TYPE chastka_stalls_total counter\nchastka_stalls_total{"));
    assert!(page.contains("\n# TYPE chastka_stalled_writers gauge\n") && page.ends_with('\n'));
}
