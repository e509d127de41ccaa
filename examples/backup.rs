//! Backs up a shop while it takes orders, loses the shop, and restores it.
//!
//! Run it with `cargo run --example backup`.

use std::ops::Range;
use std::path::Path;
use std::{fs, thread};

use chastka::Result;
use chastka::prelude::*;

/// Copies the present moment to `target` while writers go on, and reads the copy through.
///
/// On one file system the copy shares tables with the database, which guards against mistakes but
/// not against a failing disk. For that, put `target` on another disk.
fn back_up(db: &Database, target: &Path) -> Result<()> {
    db.checkpoint(target)?;
    Database::builder(target).read_only(true).open()?.verify()
}

/// A backup is a database, so it could be opened where it lies. A copy keeps it fit for next time.
fn restore(backup: &Path, target: &Path) -> Result<Database> {
    Database::builder(backup).read_only(true).open()?.checkpoint(target)?;
    Database::open(target)
}

/// Each order and its invoice are one commit, so no backup can hold one without the other.
fn take_orders(db: &Database, numbers: Range<u32>) -> Result<()> {
    let (orders, invoices) = (db.keyspace("orders")?, db.keyspace("invoices")?);
    for number in numbers {
        let mut batch = db.batch();
        batch.insert(&orders, number.to_be_bytes(), "one lamp");
        batch.insert(&invoices, number.to_be_bytes(), "19.90");
        batch.commit()?;
    }
    Ok(())
}

/// Checks that the orders are numbered without a gap and match the invoices, and counts them.
fn audit(db: &Database) -> Result<u32> {
    let (orders, invoices) = (db.keyspace("orders")?, db.keyspace("invoices")?);
    let mut count = 0u32;
    for order in orders.iter() {
        let (number, _) = order?;
        assert_eq!(number, count.to_be_bytes(), "an order is missing");
        assert!(invoices.contains_key(number)?, "order {count} has no invoice");
        count += 1;
    }
    assert!(invoices.range(count.to_be_bytes()..).next().is_none(), "an invoice has no order");
    Ok(count)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let (shop, backup) = (dir.path().join("shop"), dir.path().join("monday"));

    let db = Database::builder(&shop).durability(Durability::Buffered).open()?;
    take_orders(&db, 0..1_000)?;
    thread::scope(|scope| {
        let customers = scope.spawn(|| take_orders(&db, 1_000..20_000));
        back_up(&db, &backup)?;
        customers.join().unwrap()
    })?;
    println!("the shop has {} orders", audit(&db)?);

    db.close()?;
    fs::remove_dir_all(&shop)?;

    let db = restore(&backup, &shop)?;
    let restored = audit(&db)?;
    assert!(restored >= 1_000, "the backup lacks orders from before it began");
    println!("restored the {restored} orders that it had when the backup began");

    take_orders(&db, restored..restored + 10)?;
    assert_eq!(audit(&db)?, restored + 10);
    assert_eq!(audit(&Database::builder(&backup).read_only(true).open()?)?, restored);
    println!("the shop takes orders again, and the backup is unchanged");
    Ok(db.close()?)
}

#[test]
fn the_backup_restores_one_moment() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
