//! kvdb's own tests on a real directory, and what they leave out.

use std::io;

use chastka::{Database, MAX_KEY_BYTES, sim::Disk};
use chastka_kvdb::Columns;
use kvdb::KeyValueDB;

macro_rules! shared_tests {
    ($($name:ident: $columns:expr,)*) => {$(
        #[test]
        fn $name() -> io::Result<()> {
            let dir = tempfile::tempdir()?;
            kvdb_shared_tests::$name(&Columns::open(&Database::open(&dir)?, $columns)?)
        }
    )*};
}

shared_tests! {
    test_put_and_get: 1,
    test_delete_and_get: 1,
    test_get_fails_with_non_existing_column: 1,
    test_write_clears_buffered_ops: 1,
    test_iter: 1,
    test_iter_with_prefix: 1,
    test_io_stats: kvdb_shared_tests::IO_STATS_NUM_COLUMNS,
    test_delete_prefix: kvdb_shared_tests::DELETE_PREFIX_NUM_COLUMNS,
    test_complex: 1,
}

fn open(disk: &Disk, count: u32) -> chastka::Result<Columns> {
    Columns::open(&Database::builder("db").simulated(disk).open()?, count)
}

#[test]
fn a_transaction_applies_in_order_and_survives_power_loss() -> io::Result<()> {
    let disk = Disk::new(1);
    let columns = open(&disk, 2)?;
    let mut transaction = columns.transaction();
    transaction.put(0, b"\xff1", b"removed");
    transaction.put(1, b"\xff1", b"other column");
    transaction.delete_prefix(0, b"\xff");
    transaction.put(0, b"\xff2", b"kept");
    columns.write(transaction)?;
    disk.lose_power();

    let columns = open(&disk, 3)?;
    assert!(!columns.has_key(0, b"\xff1")?);
    assert_eq!(columns.get_by_prefix(0, b"\xff")?.unwrap(), b"kept");
    assert_eq!(columns.get(1, b"\xff1")?.unwrap(), b"other column");
    assert_eq!(columns.iter(2).count(), 0);
    Ok(())
}

#[test]
fn a_refused_transaction_writes_nothing() -> io::Result<()> {
    let columns = open(&Disk::new(1), 1)?;
    for (column, prefix_bytes) in [(1, 1), (0, MAX_KEY_BYTES + 1)] {
        let mut transaction = columns.transaction();
        transaction.put(0, b"ada", b"1815");
        transaction.delete_prefix(column, &vec![0; prefix_bytes]);
        assert_eq!(columns.write(transaction).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        assert!(!columns.has_key(0, b"ada")?);
    }
    Ok(())
}

#[test]
fn scanning_a_missing_column_is_an_error() -> io::Result<()> {
    let error = open(&Disk::new(1), 2)?.iter(2).next().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "there is no column 2: 2 are open");
    Ok(())
}
