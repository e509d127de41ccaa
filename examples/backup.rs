//! Backs up a shop while it takes orders, loses the orders by mistake, and restores them.
//!
//! Run it with `cargo run --example backup`.

use std::ops::Range;
use std::path::Path;
use std::{fs, thread};

use chastka::Result;
use chastka::prelude::*;

/// A backup is a database, so it could be opened where it lies. A copy keeps it fit for next time.
fn restore(backup: &Path, target: &Path) -> Result<Database> {
    Database::builder(backup).read_only(true).open()?.backup(target)?;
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
    let (shop, backup) = (dir.path().join("shop"), dir.path().join("backup"));

    let db = Database::builder(&shop).durability(Durability::Buffered).open()?;
    take_orders(&db, 0..1_000)?;
    db.backup_keeping(&backup, 7)?;
    thread::scope(|scope| {
        let customers = scope.spawn(|| take_orders(&db, 1_000..20_000));
        let report = db.backup(&backup)?;
        println!("copied {} bytes, and kept {}", report.copied_bytes, report.kept_bytes);
        customers.join().unwrap()
    })?;
    println!("the shop has {} orders", audit(&db)?);

    // The next backup copies the mistake too, but keeps the moment before it.
    db.delete_keyspace("orders")?;
    db.backup(&backup)?;
    db.close()?;
    fs::remove_dir_all(&shop)?;

    let before_mistake = &Database::builder(&backup).backup_moments()?[1].path;
    let db = restore(before_mistake, &shop)?;
    let restored = audit(&db)?;
    assert!(restored >= 1_000, "the backup lacks orders from before it began");
    println!("restored the {restored} orders that it had when the backup began");

    take_orders(&db, restored..restored + 10)?;
    assert_eq!(audit(&db)?, restored + 10);
    db.backup(&backup)?;
    assert_eq!(audit(&Database::builder(&backup).read_only(true).open()?)?, restored + 10);
    println!("the shop takes orders again, and its backups go on");
    Ok(db.close()?)
}

#[test]
fn the_backup_restores_one_moment() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
