//! Crashes a history at every step. The history runs once; before each operation that changes
//! the disk, copies are taken of what a crash would leave, and each copy is then recovered.

use std::sync::Arc;
use std::time::SystemTime;

use chastka::sim::{Disk, Fault, Operation, OperationKind};
use chastka::{Error, Result};
use fastrand::Rng;
use parking_lot::Mutex;

use crate::common::action::{Action, Mix, USUAL_WEIGHTS};
use crate::common::driver::Driver;
use crate::common::inputs::Inputs;
use crate::common::ledger::{Ledger, Loss};
use crate::common::model::{Bytes, Change, Model, Row};
use crate::common::seeds::OnFailure;
use crate::common::settings::{Clock, DURABILITIES, Settings};

const MOST_KEYS: u32 = 64;

/// One crash in this many is also crashed at every step of its recovery.
const SECOND_CUT_ODDS: u32 = 12;

/// Sees every operation of a history and of its recoveries, and may make it fail.
pub type Tamper = Arc<dyn Fn(&Operation) -> Option<Fault> + Send + Sync>;

/// Makes checkpoints copy their tables, as they must across file systems.
pub fn refuse_links(operation: &Operation) -> Option<Fault> {
    (operation.kind == OperationKind::Link).then_some(Fault::Fail)
}

/// What one crash left, and what had been promised by then.
struct Image {
    disk: Disk,
    loss: Loss,
    ledger: Ledger,
    now: SystemTime,
    moment: String,
}

/// A driver on an empty disk, whose settings and data follow from the seed.
pub fn seeded_driver(seed: u64) -> Driver {
    let mut inputs = Inputs::new(seed, MOST_KEYS);
    let settings = Settings::smallest(DURABILITIES[seed as usize % 3]).vary(&mut inputs.rng);
    Driver::new(Disk::new(seed), settings, inputs)
}

pub struct Cuts {
    pub driver: Driver,
    images: Arc<Mutex<Vec<Image>>>,
    tamper: Tamper,
    is_second_cut: bool,
    /// How many crashes have been recovered from and checked.
    pub crashes: u64,
}

impl Cuts {
    pub fn new(driver: Driver) -> Self {
        let tamper = if driver.disk.seed() % 4 == 3 { refuse_links } else { |_: &Operation| None };
        Self::tampered(driver, Arc::new(tamper))
    }

    pub fn tampered(driver: Driver, tamper: Tamper) -> Self {
        let cuts =
            Self { driver, images: Arc::default(), tamper, is_second_cut: false, crashes: 0 };
        cuts.watch(Loss::Unacknowledged);
        cuts
    }

    /// Starts taking images. `kill_loss` is what a kill may take, given what went before.
    fn watch(&self, kill_loss: Loss) {
        let (ledger, clock) = (self.driver.ledger.clone(), self.driver.clock.clone());
        let (images, tamper) = (self.images.clone(), self.tamper.clone());
        self.driver.disk.intercept(move |disk, operation| {
            if operation.kind.changes_disk() {
                let mut rng = Rng::with_seed(disk.seed() ^ operation.step.rotate_left(32));
                // Holding the ledger keeps promises from being made while the disk is copied.
                let ledger = ledger.lock();
                let take = |disk, loss, crash| {
                    let Operation { step, kind, path, .. } = operation;
                    let moment = format!("{crash} before step {step}: {kind:?} {path:?}");
                    let (ledger, now) = (ledger.clone(), clock.now());
                    images.lock().push(Image { disk, loss, ledger, now, moment });
                };
                // A sync ends the moment at which most is in doubt.
                for _ in 0..if operation.kind.is_sync() { 2 } else { 1 } {
                    take(disk.copy_after_power_loss(rng.u64(..)), Loss::Unsynced, "power loss");
                }
                if rng.u8(..3) == 0 {
                    take(disk.copy_after_kill(rng.u64(..)), kill_loss, "kill");
                }
            }
            tamper(operation)
        });
    }

    /// Does something to the database, then recovers from every crash that could have met it.
    pub fn during<T>(&mut self, work: impl FnOnce(&mut Driver) -> T) -> T {
        let outcome = work(&mut self.driver);
        let images = std::mem::take(&mut *self.images.lock());
        images.into_iter().for_each(|image| self.recover(image));
        outcome
    }

    pub fn open(&mut self) {
        self.during(|driver| driver.open(Loss::Unacknowledged)).unwrap();
    }

    pub fn perform(&mut self, actions: impl IntoIterator<Item = Action>) {
        for action in actions {
            self.during(|driver| driver.perform(action)).unwrap();
        }
    }

    /// Closes the database, and checks that a power cut then takes nothing.
    pub fn finish(mut self) -> u64 {
        self.during(Driver::close).unwrap();
        self.driver.disk.lose_power();
        self.open();
        self.crashes + 1
    }

    /// Every action once, among others in the seed's own mix, and a kill that the history
    /// itself goes on from.
    pub fn run_history(mut self) -> u64 {
        let rng = &mut self.driver.inputs.rng;
        let mix = Mix::draw(rng);
        let mut actions: Vec<_> = (0..40).map(|_| mix.pick(rng)).collect();
        actions.extend(USUAL_WEIGHTS.map(|(action, _)| action));
        rng.shuffle(&mut actions);
        let after_kill = actions.split_off(rng.usize(..actions.len()));
        self.open();
        self.perform(actions);
        self.kill_and_reopen();
        self.perform(after_kill);
        self.finish()
    }

    pub fn kill_and_reopen(&mut self) {
        self.driver.disk.kill_process();
        self.driver.abandon();
        self.open();
    }

    fn recover(&mut self, Image { disk, loss, ledger, now, moment }: Image) {
        let _context = OnFailure(|| format!("after a {moment}"));
        let mut inputs = Inputs::new(disk.seed(), MOST_KEYS);
        let settings = self.driver.settings.vary(&mut inputs.rng);
        let settings = Settings { background_threads: false, ..settings };
        let cut_again = !self.is_second_cut && inputs.one_in(SECOND_CUT_ODDS);
        let driver = Driver::resuming(disk, settings, inputs, ledger, Clock::at(now));
        let (images, tamper) = (Arc::default(), self.tamper.clone());
        let mut second = Self { driver, images, tamper, is_second_cut: true, crashes: 1 };
        if cut_again {
            second.watch(loss);
        }
        second.during(|driver| check_recovery(driver, loss)).unwrap();
        if cut_again {
            second.during(write_on_top).unwrap();
            second.driver.disk.heal();
            second.driver.disk.lose_power();
            second.driver.abandon();
            second.open();
            second.crashes += 1;
        }
        // Spares the work of a clean close.
        second.driver.disk.fail_from(0, Fault::Fail);
        self.crashes += second.crashes;
    }
}

fn check_recovery(driver: &mut Driver, loss: Loss) -> Result<()> {
    let is_copying = driver.ledger.lock().checkpoint.as_ref().is_some_and(|it| !it.is_acknowledged);
    if is_copying || driver.inputs.one_in(4) {
        driver.check_checkpoint();
    }
    if driver.inputs.one_in(8) {
        let found = match driver.builder().read_only(true).open() {
            Err(Error::NotFound { .. }) => Model::default(),
            opened => Model::read(&opened?)?,
        };
        driver.ledger.lock().assert_allows(&found, loss, driver.now());
    }
    driver.open(loss)?;
    if driver.inputs.one_in(4) { driver.db().verify() } else { Ok(()) }
}

/// Makes one more commit durable, and with it all that was recovered.
pub fn write_on_top(driver: &mut Driver) -> Result<()> {
    let name = driver.some_keyspace()?;
    let value = Bytes::new(driver.inputs.rng.u64(..).to_le_bytes());
    driver.write(name, Change::Insert(Bytes::new("on top"), Row::lasting(value)))?;
    driver.perform(Action::Sync)
}
