//! Most unsynced commits reach the log through a map. A crash or an error there loses nothing either.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use chastka::Durability;
use chastka::sim::{Fault, Operation};

use crate::common::action::Action;
use crate::common::driver::Driver;
use crate::common::ledger::Loss;
use crate::common::seeds::{OnFailure, chosen_seeds, for_each_seed};
use crate::cuts::{Cuts, seeded_driver, write_on_top};

const WRITES: usize = 40;

fn buffered(seed: u64) -> Driver {
    let mut driver = seeded_driver(seed);
    driver.settings.durability = Durability::Buffered;
    driver
}

#[test]
fn a_cut_at_every_store_leaves_a_prefix() {
    let stores = Arc::new(AtomicU32::new(0));
    for_each_seed(0..6, |seed| {
        let stores = stores.clone();
        let count = move |operation: &Operation| {
            stores.fetch_add(operation.is_mapped.into(), Relaxed);
            None
        };
        let mut cuts = Cuts::tampered(buffered(seed), Arc::new(count));
        cuts.open();
        cuts.perform([Action::Write; WRITES]);
        cuts.finish();
    });
    assert!(stores.load(Relaxed) > 50 || chosen_seeds().is_some(), "only {stores:?} stores");
}

#[test]
fn a_store_that_fails_or_is_killed_half_way_loses_no_acknowledged_commit() {
    let mut faults = 0;
    for_each_seed(0..4, |seed| {
        for fault in [Fault::Fail, Fault::FailPartway, Fault::Full, Fault::Kill] {
            for store in 0.. {
                let _context = OnFailure(|| format!("with {fault:?} at store {store}"));
                let (mut driver, stores) = (buffered(seed), Arc::new(AtomicU32::new(0)));
                driver.open(Loss::Unacknowledged).unwrap();
                let counter = stores.clone();
                driver.disk.intercept(move |_, operation| {
                    (operation.is_mapped && counter.fetch_add(1, Relaxed) == store).then_some(fault)
                });
                let outcome = (0..WRITES).try_for_each(|_| driver.perform(Action::Write));
                if stores.load(Relaxed) <= store {
                    break;
                }
                // A plain write makes up for the store.
                assert_eq!(outcome.is_err(), fault == Fault::Kill);
                faults += 1;
                driver.disk.kill_process();
                driver.disk.heal();
                driver.abandon();
                driver.open(Loss::Unacknowledged).unwrap();
                write_on_top(&mut driver).unwrap();
            }
        }
    });
    assert!(faults > 100 || chosen_seeds().is_some(), "only {faults} faults");
}
