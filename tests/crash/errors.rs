//! An I/O error at every step: no panic, no hang, no false success.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use chastka::sim::{Disk, Fault, Operation, OperationKind};
use chastka::{Durability, Error, Result};
use parking_lot::Mutex;

use crate::common::action::{Action, USUAL_WEIGHTS};
use crate::common::driver::Driver;
use crate::common::ledger::Loss;
use crate::common::seeds::{OnFailure, for_each_seed};
use crate::common::settings::{Clock, DURABILITIES};
use crate::cuts::{seeded_driver, write_on_top};
use crate::writers::{self, Progress, WRITERS};

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Once(Fault),
    /// Every change to the disk fails from then on, and reads work.
    Lasting(Fault),
    /// Everything fails from then on.
    Dead,
}

impl Trouble {
    const ALL: [Self; 8] = [
        Self::Once(Fault::Kill),
        Self::Once(Fault::Fail),
        Self::Once(Fault::FailAfterEffect),
        Self::Once(Fault::FailPartway),
        Self::Once(Fault::Full),
        Self::Lasting(Fault::Full),
        Self::Lasting(Fault::FailAfterEffect),
        Self::Dead,
    ];

    /// Returns a flag that is set once a failed sync may have dropped acknowledged pages.
    fn inject(self, disk: &Disk, step: u64) -> Arc<AtomicBool> {
        let dropped_pages = Arc::new(AtomicBool::new(false));
        let flag = dropped_pages.clone();
        disk.intercept(move |_, operation| {
            let fault = match self {
                Self::Once(fault) if operation.step == step => fault,
                _ if operation.step < step => return None,
                Self::Lasting(fault) if operation.kind.changes_disk() => fault,
                Self::Dead => Fault::Fail,
                _ => return None,
            };
            let drops = matches!(fault, Fault::FailPartway | Fault::Full);
            flag.fetch_or(drops && operation.kind == OperationKind::Sync, SeqCst);
            Some(fault)
        });
        dropped_pages
    }
}

/// A short piece of history that starts from a killed database, and can be run again and again.
struct Episode {
    start: Driver,
    actions: Vec<Action>,
}

impl Episode {
    fn new(seed: u64, actions: Vec<Action>) -> Self {
        let mut start = seeded_driver(seed);
        // One in seven starts from nothing, to meet errors in the very first open.
        if seed % 7 != 6 {
            start.open(Loss::Unacknowledged).unwrap();
            for action in [Action::Batch, Action::CreateKeyspace, Action::Batch, Action::Flush] {
                start.perform(action).unwrap();
                start.perform(Action::Write).unwrap();
            }
            start.disk.kill_process();
            start.abandon();
        }
        Self { start, actions }
    }

    fn driver(&self, disk_seed: u64) -> Driver {
        let Driver { disk, settings, inputs, ledger, .. } = &self.start;
        let (ledger, clock) = (ledger.lock().clone(), Clock::at(self.start.now()));
        Driver::resuming(disk.copy_after_kill(disk_seed), *settings, inputs.clone(), ledger, clock)
    }

    fn steps(&self) -> u64 {
        let mut driver = self.driver(0);
        driver.open_watched(Loss::Unacknowledged).unwrap();
        self.actions.iter().for_each(|&action| driver.perform(action).unwrap());
        driver.check_feeds().and_then(|()| driver.close()).unwrap();
        driver.disk.steps()
    }

    /// Carries on through errors, as a careless program would. Returns whether it saw one.
    fn run(&self, step: u64, trouble: Trouble) -> bool {
        let _context =
            OnFailure(|| format!("with {trouble:?} at step {step} of {:?}", self.actions));
        let mut driver = self.driver(step);
        let dropped_pages = trouble.inject(&driver.disk, step);
        let mut saw_error = failed(driver.open_watched(Loss::Unacknowledged));
        for &action in &self.actions {
            // A reader of the log may see dropped pages, or not, which the ledger cannot follow.
            let reads_log = matches!(action, Action::OpenReadOnly | Action::Follow) && saw_error;
            if driver.is_open() && !reads_log && failed(driver.perform(action)) {
                saw_error = true;
                if matches!(trouble, Trouble::Dead) {
                    driver.disk.heal();
                }
                match driver.is_open().then(|| driver.carry_on()) {
                    // The disk serves a dead process only what that has mapped.
                    Some(Err(Error::Io { .. }))
                        if matches!(trouble, Trouble::Once(Fault::Kill)) =>
                    {
                        driver.abandon();
                    }
                    // Nothing else held the large values in those pages.
                    Some(Err(Error::Io { action: "sync", path, .. }))
                        if dropped_pages.load(SeqCst)
                            && path.extension().is_some_and(|it| it == "qblob")
                            && driver.settings.durability != Durability::Sync =>
                    {
                        driver.abandon();
                    }
                    outcome => outcome.unwrap_or(Ok(())).expect("reads go on after an error"),
                }
            }
        }
        saw_error |= failed(driver.check_feeds());
        saw_error |= driver.is_open() && failed(driver.close());
        driver.abandon();
        driver.disk.heal();

        let mut loss =
            if dropped_pages.load(SeqCst) { Loss::Unsynced } else { Loss::Unacknowledged };
        if step.is_multiple_of(2) {
            driver.disk.lose_power();
            loss = Loss::Unsynced;
        }
        driver.check_checkpoint();
        driver.open(loss).expect("the healed disk opens");
        write_on_top(&mut driver).expect("the healed disk takes writes");
        driver.disk.lose_power();
        driver.abandon();
        driver.open(Loss::Unacknowledged).unwrap();
        driver.db().verify().unwrap();
        saw_error
    }
}

fn failed(outcome: Result<()>) -> bool {
    match outcome {
        Ok(()) => false,
        Err(Error::Io { .. }) => true,
        Err(other) => panic!("an I/O error was reported as: {other}"),
    }
}

#[test]
fn an_error_at_every_step_of_every_action_loses_nothing() {
    let (mut runs, mut errors) = (0, 0);
    // Each action meets each durability once. `.ci/run` takes as many seeds again.
    for_each_seed(0..3 * USUAL_WEIGHTS.len() as u64, |seed| {
        let round = seed as usize / USUAL_WEIGHTS.len();
        let (action, _) = USUAL_WEIGHTS[(seed as usize + round) % USUAL_WEIGHTS.len()];
        let mut actions =
            vec![Action::Write, Action::OpenView, action, Action::Batch, Action::Sync];
        if action == Action::Follow {
            // It needs something to catch up with.
            actions.splice(..0, [Action::Follow, Action::Batch, Action::Flush]);
        }
        let episode = Episode::new(seed, actions);
        for step in 0..episode.steps() {
            for trouble in Trouble::ALL {
                runs += 1;
                errors += u32::from(episode.run(step, trouble));
            }
        }
    });
    println!("{runs} injected faults, {errors} of them reported");
    assert!(errors > runs / 2, "only {errors} of {runs} faults were reported");
}

#[test]
fn an_error_among_threads_loses_no_acknowledged_commit() {
    for_each_seed(0..150, |seed| {
        let (disk, durability) = (Disk::new(seed), DURABILITIES[seed as usize % 3]);
        let db = writers::simulated(&disk, durability, true).open().unwrap();
        let trouble = Trouble::ALL[seed as usize % Trouble::ALL.len()];
        trouble.inject(&disk, disk.steps() + fastrand::Rng::with_seed(seed).u64(..400));
        let durable = Mutex::new(Progress::default());
        for outcome in writers::write_together(&db, durability, 100, &durable) {
            failed(outcome);
        }
        failed(db.close());
        disk.heal();
        disk.lose_power();
        writers::check(
            &writers::simulated(&disk, durability, false).open().unwrap(),
            *durable.lock(),
        );
    });
}

fn is_on(operation: &Operation, kind: OperationKind, extension: &str) -> bool {
    operation.kind == kind && operation.path.extension().is_some_and(|found| found == extension)
}

#[test]
fn no_commit_lands_behind_a_half_written_record() {
    for_each_seed(0..30, |seed| {
        let mut driver = seeded_driver(seed);
        driver.open(Loss::Unacknowledged).unwrap();
        write_on_top(&mut driver).unwrap();
        driver.disk.intercept(|_, operation| {
            is_on(operation, OperationKind::Write, "qlog").then_some(Fault::FailPartway)
        });
        let broken = write_on_top(&mut driver).unwrap_err();
        driver.disk.heal();
        assert_eq!(write_on_top(&mut driver).unwrap_err().to_string(), broken.to_string());
        driver.carry_on().unwrap();
        driver.abandon();
        driver.open(Loss::Unacknowledged).unwrap();
        write_on_top(&mut driver).unwrap();
    });
}

#[test]
fn a_manifest_that_was_saved_despite_an_error_keeps_its_tables() {
    for_each_seed(0..24, |seed| {
        let mut driver = seeded_driver(seed);
        driver.open(Loss::Unacknowledged).unwrap();
        for action in [Action::Flush, Action::Flush, Action::Sync] {
            write_on_top(&mut driver).unwrap();
            driver.perform(action).unwrap();
        }
        let renamed = AtomicBool::new(false);
        driver.disk.intercept(move |_, operation| {
            renamed.fetch_or(operation.kind == OperationKind::Rename, SeqCst);
            (operation.kind.is_sync() && renamed.load(SeqCst)).then_some(Fault::FailAfterEffect)
        });
        let action = [Action::Flush, Action::Compact][seed as usize % 2];
        assert!(failed(driver.perform(action)));
        driver.abandon();
        driver.disk.heal();
        driver.disk.lose_power();
        driver.open(Loss::Unacknowledged).unwrap();
        driver.db().verify().unwrap();
    });
}

#[test]
fn a_full_disk_is_an_error_and_with_room_again_all_is_well() {
    for_each_seed(0..90, |seed| {
        let mut driver = seeded_driver(seed);
        driver.settings.background_threads = seed % 5 == 4;
        driver.open(Loss::Unacknowledged).unwrap();
        driver.disk.set_capacity(driver.disk.used_bytes() + seed as usize % 90 * 331);
        // Fresh keys, so that compaction cannot keep making room.
        driver.inputs.distinct_keys = 10_000;
        let mut actions = [Action::Batch, Action::Write, Action::BulkLoad].into_iter().cycle();
        let error = actions.find_map(|action| driver.perform(action).err()).unwrap();
        let is_full =
            matches!(&error, Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull);
        assert!(is_full, "{error}");
        driver.carry_on().unwrap();
        driver.abandon();
        driver.disk.heal();
        driver.open(Loss::Unacknowledged).unwrap();
        write_on_top(&mut driver).unwrap();
        driver.perform(Action::Verify).unwrap();
    });
}

/// Holds back every table until the writers have stopped for want of memtables, then lets
/// `strike` loose on it. Returns what each writer was told.
fn strike_while_writers_wait(seed: u64, strike: fn() -> Fault) -> [Error; WRITERS] {
    let (disk, durability) = (Disk::new(seed), DURABILITIES[seed as usize % 3]);
    let db = writers::simulated(&disk, durability, true).open().unwrap();
    let written = Arc::new(Mutex::new(Progress::default()));
    let watched = written.clone();
    disk.intercept(move |_, operation| {
        is_on(operation, OperationKind::Write, "qtable").then(|| {
            let mut seen = None;
            while seen.replace(*watched.lock()) != seen {
                thread::sleep(Duration::from_millis(50));
            }
            strike()
        })
    });
    let errors = writers::together(|writer| {
        let acknowledge = |count| {
            written.lock()[writer] = count;
            Ok(())
        };
        writers::write(&db, writer, 0..100_000, acknowledge).unwrap_err()
    });
    writers::check(&db, *written.lock());
    db.close().unwrap_err();
    disk.heal();
    writers::check(
        &writers::simulated(&disk, Durability::Sync, false).open().unwrap(),
        *written.lock(),
    );
    errors
}

#[test]
fn waiting_writers_get_the_error_of_background_work() {
    for_each_seed(0..3, |seed| {
        let errors = strike_while_writers_wait(seed, || Fault::Fail);
        assert!(errors.iter().all(|error| matches!(error, Error::Io { .. })), "{errors:?}");
    });
}

#[test]
fn waiting_writers_get_the_panic_of_background_work() {
    for_each_seed(0..3, |seed| {
        for error in strike_while_writers_wait(seed, || panic!("planted")) {
            assert!(
                matches!(&error, Error::Panicked { message } if message == "planted"),
                "{error}"
            );
        }
    });
}
