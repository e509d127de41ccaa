//! Histories in which several merges run at once.

use chastka::sim::Disk;
use chastka::{Durability, Result};

use crate::common::action::{Action, Mix};
use crate::common::driver::Driver;
use crate::common::inputs::Inputs;
use crate::common::ledger::Loss;
use crate::common::seeds::{chosen_seeds, for_each_seed};
use crate::common::settings::Settings;

/// Every action comes between the batches of a load, so that it meets merges in every stage.
fn run_history(seed: u64, background_threads: bool, rounds: usize) -> Result<Driver> {
    let mut inputs = Inputs::new(seed, 1000);
    inputs.distinct_keys = [1500, 6000][seed as usize % 2];
    let mix = Mix::draw(&mut inputs.rng);
    let settings = Settings { background_threads, ..Settings::side_by_side(Durability::Buffered) };
    let mut driver = Driver::new(Disk::new(seed), settings, inputs);
    driver.open(Loss::Unacknowledged)?;
    for _ in 0..rounds {
        driver.fill(40)?;
        for _ in 0..3 {
            let action = mix.pick(&mut driver.inputs.rng);
            // A reopen would draw other settings.
            driver.perform(if action == Action::Reopen { Action::Read } else { action })?;
        }
    }
    for action in [Action::Verify, Action::Compact, Action::Verify] {
        driver.perform(action)?;
    }
    Ok(driver)
}

#[test]
fn merges_that_overlap_in_a_seeded_order_match_the_model() {
    let mut most = 0;
    for_each_seed(4000..4006, |seed| {
        let stats = run_history(seed, false, 100).unwrap().db().stats();
        most = most.max(stats.most_compactions_at_once);
    });
    assert!(most == 4 || chosen_seeds().is_some(), "{most} merges ran at once");
}

#[test]
fn merges_on_several_threads_match_the_model() {
    for_each_seed(4100..4104, |seed| drop(run_history(seed, true, 100).unwrap()));
}

#[test]
fn overlapping_merges_repeat_step_for_step() {
    for_each_seed(4001..4002, |seed| {
        let [first, second] = [(); 2].map(|()| {
            let driver = run_history(seed, false, 40).unwrap();
            (driver.disk.steps(), driver.db().stats().most_compactions_at_once)
        });
        assert!(
            first == second && (first.1 > 1 || chosen_seeds().is_some()),
            "{first:?} {second:?}"
        );
    });
}
