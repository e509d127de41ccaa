//! Crash-tests a small program: whenever the power goes, no money is made or lost.

use chastka::sim::{Disk, Fault};
use chastka::{Database, Result, Writable};

/// The program under test. It counts the transfers that it has reported as done.
fn pay(disk: &Disk, reported: &mut u8) -> Result<()> {
    let db = Database::builder("bank").simulated(disk).open()?;
    let accounts = db.keyspace("accounts")?;
    for paid in 1..=20 {
        // With two separate inserts in place of this batch, the test fails.
        let mut batch = db.batch();
        batch.insert(&accounts, "payer", [100 - paid]);
        batch.insert(&accounts, "payee", [paid]);
        batch.commit()?;
        *reported = paid;
    }
    db.close()
}

fn main() -> Result<()> {
    let rehearsal = Disk::new(0);
    pay(&rehearsal, &mut 0)?;
    for step in 0..rehearsal.steps() {
        let (disk, mut reported) = (Disk::new(step), 0);
        disk.fail_at(step, Fault::PowerLoss);
        let _cut_short = pay(&disk, &mut reported);
        disk.heal();

        let accounts = Database::builder("bank").simulated(&disk).open()?.keyspace("accounts")?;
        let payer = accounts.get("payer")?.map_or(100, |balance| balance[0]);
        let payee = accounts.get("payee")?.map_or(0, |balance| balance[0]);
        assert_eq!(payer + payee, 100, "half a transfer, after a cut at step {step}");
        assert!(payee >= reported, "a lost transfer, after a cut at step {step}");
    }
    println!("The books balance after each of {} power cuts.", rehearsal.steps());
    Ok(())
}
