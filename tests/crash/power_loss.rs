//! Whenever the power goes, what is left is a prefix of the commits with every synced one.

use std::thread;
use std::time::Duration;

use chastka::Durability;
use chastka::sim::{Fault, OperationKind};

use crate::common::action::Action;
use crate::common::driver::Driver;
use crate::common::ledger::Loss;
use crate::common::model::NAMES;
use crate::common::seeds::{chosen_seeds, for_each_seed};
use crate::common::settings::{DIR, Settings};
use crate::cuts::{Cuts, seeded_driver, write_on_top};

/// One history in five is on a disk that acts as Windows does.
fn driver_on_any_system(seed: u64) -> Driver {
    let driver = seeded_driver(seed);
    if seed % 5 == 1 {
        driver.disk.act_as_windows();
    }
    driver
}

/// With many seeds, this is the soak test.
#[test]
fn a_cut_at_every_step_leaves_a_prefix() {
    let mut crashes = 0;
    // `.ci/run` goes on from here.
    for_each_seed(0..32, |seed| {
        let mut driver = driver_on_any_system(seed);
        // Some histories start from a tree of several levels, which is far slower to check.
        if seed % 64 == 31 {
            driver.settings = Settings::smallest(driver.settings.durability);
            let usual_keys = std::mem::replace(&mut driver.inputs.distinct_keys, 4000);
            driver.open(Loss::Unacknowledged).unwrap();
            driver.fill(800).unwrap();
            driver.inputs.distinct_keys = usual_keys;
            driver.close().unwrap();
        }
        crashes += Cuts::new(driver).run_history();
    });
    println!("{crashes} crashes, nothing lost");
    assert!(crashes >= 10_000 || chosen_seeds().is_some(), "only {crashes} crashes");
}

#[test]
fn cuts_among_background_threads_leave_a_prefix() {
    for_each_seed(100..112, |seed| {
        let mut driver = driver_on_any_system(seed);
        driver.settings.background_threads = true;
        Cuts::new(driver).run_history();
    });
}

/// Cuts from here on, in a database with three keyspaces and the smallest memtables.
fn cuts_with_keyspaces(mut driver: Driver, durability: Durability) -> Cuts {
    driver.settings = Settings::smallest(durability);
    driver.open(Loss::Unacknowledged).unwrap();
    NAMES[..3].iter().for_each(|name| driver.create_keyspace(name).unwrap());
    Cuts::new(driver)
}

#[test]
fn unsynced_writes_across_a_change_of_log_leave_no_hole() {
    for_each_seed(0..4, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings = Settings::smallest(Durability::Buffered);
        driver.settings.background_threads = seed % 2 == 1;
        let mut cuts = Cuts::new(driver);
        cuts.open();
        cuts.during(|driver| NAMES.iter().try_for_each(|it| driver.create_keyspace(it))).unwrap();
        while cuts.driver.db().stats().flushes < 3 {
            cuts.perform([Action::Write]);
        }
        cuts.finish();
    });
}

#[test]
fn a_flushed_or_loaded_table_is_never_ahead_of_lost_log_records() {
    use Action::{BulkLoad, Flush, Write};
    for_each_seed(0..4, |seed| {
        let mut cuts = cuts_with_keyspaces(seeded_driver(seed), Durability::Buffered);
        cuts.perform([Write, Write, Write, BulkLoad, Write, Write, Flush, Write, BulkLoad, Write]);
        cuts.finish();
    });
}

#[test]
fn what_was_replayed_after_a_kill_is_durable_under_later_writes() {
    for_each_seed(0..6, |seed| {
        let mut cuts = cuts_with_keyspaces(seeded_driver(seed), Durability::Buffered);
        cuts.perform([Action::Write; 5]);
        cuts.kill_and_reopen();
        cuts.during(write_on_top).unwrap();
        cuts.perform([Action::Write]);
        cuts.finish();
    });
}

#[test]
fn what_was_replayed_after_a_failed_sync_is_durable_under_later_writes() {
    for_each_seed(0..60, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings.durability = Durability::Buffered;
        driver.open(Loss::Unacknowledged).unwrap();
        (0..5).for_each(|_| driver.perform(Action::Write).unwrap());
        driver.disk.intercept(|_, operation| {
            (operation.kind == OperationKind::Sync).then_some(Fault::FailPartway)
        });
        write_on_top(&mut driver).unwrap_err();
        driver.disk.heal();
        driver.abandon();
        driver.open(Loss::Unsynced).unwrap();
        write_on_top(&mut driver).unwrap();
        driver.disk.lose_power();
        driver.abandon();
        driver.open(Loss::Unacknowledged).unwrap();
    });
}

#[test]
fn a_cut_during_the_very_first_open_leaves_an_empty_writable_database() {
    for_each_seed(0..4, |seed| {
        let mut first = seeded_driver(seed);
        first.open(Loss::Unacknowledged).unwrap();
        for step in 0..first.disk.steps() {
            for fault in [Fault::PowerLoss, Fault::Kill] {
                let mut driver = seeded_driver(seed << 16 | step);
                driver.disk.fail_at(step, fault);
                // A fault in the removal of a stray file need not be reported.
                let _ = driver.builder().open();
                driver.disk.heal();
                driver.open(Loss::Unacknowledged).unwrap();
                assert!(driver.db().keyspace_names().is_empty());
                write_on_top(&mut driver).unwrap();
                driver.disk.lose_power();
                driver.abandon();
                driver.open(Loss::Unacknowledged).unwrap();
            }
        }
    });
}

#[test]
fn a_checkpoint_that_a_kill_left_behind_keeps_what_is_then_written_to_it() {
    for_each_seed(0..20, |seed| {
        let mut driver = seeded_driver(seed);
        driver.open(Loss::Unacknowledged).unwrap();
        driver.disk.intercept(|disk, _| disk.list("/copy").is_ok().then_some(Fault::Kill));
        driver.db().checkpoint("/copy").unwrap_err();
        driver.disk.heal();
        let open = || driver.settings.builder(&driver.disk, "/copy", &driver.clock).open().unwrap();
        let copy = open();
        copy.keyspace("new").unwrap();
        copy.close().unwrap();
        driver.disk.lose_power();
        assert!(open().contains_keyspace("new"));
    });
}

#[test]
fn no_file_is_deleted_before_its_replacement_is_durable() {
    use Action::{Batch, Compact, Flush};
    for_each_seed(0..2, |seed| {
        let mut cuts = cuts_with_keyspaces(seeded_driver(seed), Durability::Sync);
        while cuts.driver.db().stats().compactions < 2 {
            cuts.perform([Batch, Flush, Batch, Flush, Compact]);
        }
        cuts.perform([Batch]);
        cuts.kill_and_reopen();
        cuts.finish();
    });
}

#[test]
fn rows_of_a_deleted_keyspace_stay_gone_and_the_others_whole() {
    use Action::{Batch, Compact, Flush, Write};
    for_each_seed(0..3, |seed| {
        let driver = seeded_driver(seed);
        let durability = driver.settings.durability;
        let mut cuts = cuts_with_keyspaces(driver, durability);
        cuts.perform([Batch, Batch, Flush, Batch, Write]);
        cuts.during(|driver| driver.delete_keyspace(NAMES[0])).unwrap();
        cuts.during(|driver| driver.delete_keyspace(NAMES[2])).unwrap();
        cuts.during(|driver| driver.create_keyspace(NAMES[2])).unwrap();
        cuts.perform([Write, Write]);
        cuts.kill_and_reopen();
        cuts.during(|driver| driver.create_keyspace(NAMES[0])).unwrap();
        cuts.perform([Write, Compact]);
        cuts.finish();
    });
}

#[test]
fn an_interval_makes_a_write_durable_unasked() {
    for_each_seed(0..1, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings.durability = Durability::Interval(Duration::from_millis(2));
        driver.settings.background_threads = true;
        driver.open(Loss::Unacknowledged).unwrap();
        NAMES.iter().for_each(|name| driver.create_keyspace(name).unwrap());
        let survives = |crash| {
            let disk = driver.disk.copy_after_power_loss(crash);
            let db = driver.settings.builder(&disk, DIR, &driver.clock).open().unwrap();
            db.keyspace_names().len() == NAMES.len()
        };
        // Should no sync come, the watchdog ends the wait.
        while !(0..50).all(survives) {
            thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(driver.db().stats().flushes, 0, "a flush did the sync's work");
    });
}
