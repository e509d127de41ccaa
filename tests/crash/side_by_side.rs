//! Crashes and errors while several merges run at once.

use chastka::Durability;
use chastka::sim::Fault;

use crate::common::action::Action;
use crate::common::driver::Driver;
use crate::common::ledger::Loss;
use crate::common::seeds::{chosen_seeds, for_each_seed};
use crate::common::settings::Settings;
use crate::cuts::{Cuts, seeded_driver, write_on_top};

/// An open database whose last level has several stacks, each more than one table deep.
fn with_several_stacks(seed: u64, background_threads: bool) -> Driver {
    let mut driver = seeded_driver(seed);
    driver.settings = Settings::smallest(Durability::Buffered);
    driver.inputs.distinct_keys = 4000;
    driver.open(Loss::Unacknowledged).unwrap();
    let is_layered = |driver: &Driver| {
        driver.db().stats().levels.last().is_some_and(|it| it.runs > 1 && it.tables >= 4 * it.runs)
    };
    while !is_layered(&driver) {
        driver.fill(40).unwrap();
    }
    driver.close().unwrap();
    driver.settings =
        Settings { background_threads, ..Settings::side_by_side(Durability::Buffered) };
    driver.open(Loss::Unacknowledged).unwrap();
    driver
}

#[test]
fn a_cut_at_every_step_of_overlapping_merges_leaves_a_prefix() {
    for_each_seed(0..2, |seed| {
        let has_threads = seed % 2 == 1;
        let mut cuts = Cuts::new(with_several_stacks(seed, has_threads));
        cuts.perform([Action::Write, Action::Compact]);
        let most = cuts.driver.db().stats().most_compactions_at_once;
        assert!(most > 1 || has_threads || chosen_seeds().is_some(), "no merges overlapped");
        cuts.finish();
    });
}

#[test]
fn an_error_in_one_of_several_merges_loses_nothing() {
    let mut failures = 0;
    for_each_seed(0..12, |seed| {
        let mut driver = with_several_stacks(seed, seed % 3 == 2);
        let step = driver.disk.steps() + driver.inputs.rng.u64(..400);
        driver.disk.fail_at(step, [Fault::Fail, Fault::Full][seed as usize % 2]);
        failures += u32::from(driver.perform(Action::Compact).is_err());
        driver.disk.heal();
        driver.carry_on().unwrap();
        driver.abandon();
        driver.disk.lose_power();
        driver.open(Loss::Unacknowledged).unwrap();
        write_on_top(&mut driver).unwrap();
        driver.perform(Action::Compact).and_then(|()| driver.perform(Action::Verify)).unwrap();
    });
    assert!(failures > 0 || chosen_seeds().is_some(), "no compaction failed");
}
