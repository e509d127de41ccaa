//! Seeded histories of every feature must read exactly as a `BTreeMap` does.

mod backups;
#[path = "../common/mod.rs"]
mod common;
mod empty_ranges;
mod side_by_side;

use chastka::sim::Disk;
use chastka::{Durability, Result, Stats};

use common::action::{Action, Mix};
use common::driver::Driver;
use common::inputs::Inputs;
use common::ledger::Loss;
use common::seeds::{chosen_seeds, for_each_seed};
use common::settings::{COMPRESSIONS, Clock, DIR, DURABILITIES, Settings};

const ACTIONS: usize = 1500;
const MOST_KEYS: u32 = 1000;

/// Returns the figures of the history's last open, and its disk.
fn run_history(seed: u64, background_threads: bool) -> Result<(Stats, Disk)> {
    let mut inputs = Inputs::new(seed, MOST_KEYS);
    let smallest = Settings::smallest(DURABILITIES[seed as usize % 3]);
    let settings = Settings { background_threads, ..smallest.vary(&mut inputs.rng) };
    let mix = Mix::draw(&mut inputs.rng);
    let mut driver = Driver::new(Disk::new(seed), settings, inputs);
    if seed % 5 == 1 {
        driver.disk.act_as_windows();
    }
    driver.open(Loss::Unacknowledged)?;
    for _ in 0..ACTIONS {
        let action = mix.pick(&mut driver.inputs.rng);
        driver.perform(action)?;
    }
    driver.perform(Action::Verify)?;
    let stats = driver.db().stats();
    // Dropping the last handle must close the database as well as `close` does.
    driver.abandon();
    driver.ledger.lock().mark_synced();
    driver.disk.lose_power();
    driver.open(Loss::Unacknowledged)?;
    driver.perform(Action::Compact)?;
    driver.perform(Action::Verify)?;
    Ok((stats, driver.disk.clone()))
}

fn run_histories(seeds: std::ops::Range<u64>, background_threads: bool) {
    let mut compactions = 0;
    for_each_seed(seeds, |seed| {
        compactions += run_history(seed, background_threads).unwrap().0.compactions;
    });
    assert!(compactions > 100 || chosen_seeds().is_some(), "only {compactions} compactions ran");
}

#[test]
fn histories_match_the_model_without_threads() {
    run_histories(0..60, false);
}

#[test]
fn histories_match_the_model_with_threads() {
    run_histories(1000..1030, true);
}

#[test]
fn deep_trees_match_the_model() {
    let mut most_levels = 0;
    for_each_seed(2000..2006, |seed| {
        let mut inputs = Inputs::new(seed, MOST_KEYS);
        inputs.distinct_keys = 20_000;
        let mix = Mix::draw(&mut inputs.rng);
        let settings = Settings::smallest(Durability::Buffered);
        let settings = Settings { background_threads: seed % 4 == 3, ..settings };
        let mut driver = Driver::new(Disk::new(seed), settings, inputs);
        driver.open(Loss::Unacknowledged).unwrap();
        for rows in [9000, 1000, 1000, 1000] {
            driver.fill(rows).unwrap();
            most_levels = most_levels.max(driver.db().stats().levels.len());
            for _ in 0..60 {
                let action = mix.pick(&mut driver.inputs.rng);
                driver.perform(action).unwrap();
            }
            driver.perform(Action::Verify).unwrap();
        }
    });
    assert!(most_levels >= 4 || chosen_seeds().is_some(), "no tree passed {most_levels} levels");
}

/// The other histories' tables are too small for a dictionary, or for more than one partition.
#[test]
fn large_tables_match_the_model() {
    let mut most_keys = 0;
    for_each_seed(3000..3004, |seed| {
        let mut inputs = Inputs::new(seed, MOST_KEYS);
        inputs.distinct_keys = 40_000;
        let mix = Mix::draw(&mut inputs.rng);
        let mut driver =
            Driver::new(Disk::new(seed), Settings::smallest(Durability::Buffered), inputs);
        for rows in [7000, 2000] {
            let (memtable_bytes, table_bytes, memory_budget_bytes) = (1 << 20, 8 << 20, 16 << 20);
            let compression = COMPRESSIONS[(seed as usize + rows / 7000) % COMPRESSIONS.len()];
            driver.settings = Settings {
                compression,
                memtable_bytes,
                table_bytes,
                memory_budget_bytes,
                ..driver.settings
            };
            driver.open(Loss::Unacknowledged).unwrap();
            driver.fill(rows).unwrap();
            driver.perform(Action::Compact).unwrap();
            let keys = driver.db().tables().unwrap().into_iter().map(|table| table.keys);
            most_keys = keys.fold(most_keys, u64::max);
            for _ in 0..40 {
                let action = mix.pick(&mut driver.inputs.rng);
                driver.perform(action).and_then(|()| driver.read()).unwrap();
            }
            driver.perform(Action::Verify).and_then(|()| driver.close()).unwrap();
        }
    });
    assert!(most_keys > 4096 || chosen_seeds().is_some(), "no table passed {most_keys} keys");
}

/// If they counted as dead, an idle database would sweep them again and again.
#[test]
fn deletes_that_a_snapshot_pins_are_not_dead_space() {
    for_each_seed(0..1, |seed| {
        let settings = Settings::smallest(Durability::Buffered);
        let db = settings.builder(&Disk::new(seed), DIR, &Clock::default()).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        let keys = || (0..2000u32).map(u32::to_be_bytes);
        keys().for_each(|key| rows.insert(key, "").unwrap());
        let _snapshot = db.snapshot();
        keys().for_each(|key| rows.remove(key).unwrap());
        db.compact().unwrap();
        let compactions = db.stats().compactions;
        db.wait_idle().unwrap();
        assert_eq!(db.stats().compactions, compactions, "there was nothing left to reclaim");
    });
}

#[test]
fn a_seed_repeats_step_for_step_without_threads() {
    for_each_seed(0..2, |seed| {
        let [first, second] = [(); 2].map(|()| {
            let (_, disk) = run_history(seed, false).unwrap();
            let file = |path| (disk.read(&path).unwrap(), path);
            (disk.steps(), Vec::from_iter(disk.list(DIR).unwrap().into_iter().map(file)))
        });
        assert!(first == second, "{} steps, and then {}", first.0, second.0);
    });
}
