//! A backup opens at its old moment or its new one, whatever goes wrong at any step, and the next
//! backup succeeds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Error, Result};
use parking_lot::Mutex;

use crate::common::seeds::OnFailure;
use crate::cuts::Tamper;

const BACKUP: &str = "/safe/backup";
const KEEP: usize = 1;
/// The second has the first's file numbers, for other bytes.
const SOURCES: [&str; 4] = ["/first", "/twin", "/twin", "/first"];

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

fn at(disk: &Disk, path: impl AsRef<Path>) -> Builder {
    Database::builder(path).simulated(disk).memtable_size(4 << 10).table_size(4 << 10)
}

fn read(disk: &Disk, path: impl AsRef<Path>) -> Result<Rows> {
    let db = at(disk, path).read_only(true).open()?;
    db.verify()?;
    db.keyspace("rows")?.iter().map(|row| row.map(|(k, v)| (k.to_vec(), v.to_vec()))).collect()
}

/// Two histories of one database, each with tables, blob files and a log, and no writer.
fn sources(seed: u64) -> Disk {
    let (disk, mut rng) = (Disk::new(seed), fastrand::Rng::with_seed(seed));
    let mut write = |path: &str, keys: [u8; 2]| {
        let db = at(&disk, path).open().unwrap();
        let rows = db.keyspace("rows").unwrap();
        let mut insert =
            |key, len| rows.insert([key], Vec::from_iter((0..len).map(|_| rng.u8(..))));
        insert(keys[0], 600).and_then(|()| db.flush()).and_then(|()| insert(keys[1], 600)).unwrap();
        disk.kill_process();
    };
    write("/first", [1, 2]);
    at(&disk, "/first").open().unwrap().close().unwrap();
    disk.create_dir("/twin").unwrap();
    for path in disk.list("/first").unwrap() {
        disk.write(Path::new("/twin").join(path.file_name().unwrap()), disk.read(&path).unwrap())
            .unwrap();
    }
    write("/first", [2, 3]);
    write("/twin", [2, 3]);
    if seed % 4 == 2 {
        disk.act_as_windows();
    }
    if seed % 2 == 1 {
        disk.create_dir("/safe").and_then(|()| disk.create_dir(BACKUP)).unwrap();
    }
    disk
}

fn back_up(disk: &Disk, round: usize) -> Result<()> {
    at(disk, SOURCES[round]).read_only(true).open()?.backup_keeping(BACKUP, KEEP).map(drop)
}

/// What the backup of each round holds.
#[derive(Clone)]
struct Expected(Vec<Rows>);

impl Expected {
    fn of(disk: &Disk) -> Self {
        Self(SOURCES.iter().map(|path| read(disk, path).unwrap()).collect())
    }

    /// Checks every moment, after `round` has ended or been cut short.
    fn check(&self, disk: &Disk, round: usize, is_acknowledged: bool) {
        let found = match read(disk, BACKUP) {
            Err(Error::NotFound { .. }) if round == 0 && !is_acknowledged => return,
            found => found.unwrap(),
        };
        let is_old = !is_acknowledged && round > 0 && found == self.0[round - 1];
        assert!(is_old || found == self.0[round], "it holds neither moment");
        let moments = at(disk, BACKUP).backup_moments().unwrap();
        let promised = if is_acknowledged { round } else { round.saturating_sub(1) };
        assert!(moments.len() > promised.min(KEEP), "an earlier moment is lost");
        for path in earlier(disk).iter().filter(|it| it.extension().is_none()) {
            let number: usize = path.to_str().unwrap().rsplit('-').next().unwrap().parse().unwrap();
            assert!(read(disk, path).unwrap() == self.0[number - 1], "{path:?} is wrong");
        }
    }

    /// Checks that the round can be done again, and leaves nothing over.
    fn check_retry(&self, disk: &Disk, round: usize) {
        back_up(disk, round).unwrap();
        disk.lose_power();
        assert!(read(disk, BACKUP).unwrap() == self.0[round]);
        let kept = at(disk, BACKUP).backup_moments().unwrap();
        kept.iter().for_each(|moment| assert!(self.0.contains(&read(disk, &moment.path).unwrap())));
        let tables = at(disk, BACKUP).read_only(true).open().unwrap().tables().unwrap().len();
        let is_table = |path: &&PathBuf| path.extension().is_some_and(|it| it == "qtable");
        assert_eq!(disk.list(BACKUP).unwrap().iter().filter(is_table).count(), tables);
        assert!(kept.len() <= KEEP + 1);
    }
}

fn earlier(disk: &Disk) -> Vec<PathBuf> {
    let mut paths = disk.list(BACKUP).unwrap();
    paths.retain(|path| disk.list(path).is_ok());
    paths
}

/// The next run must make the backup's own name durable. Keeping a moment would do that by the way.
fn kill_a_first_backup_that_keeps_no_moment(seed: u64, tamper: Tamper) {
    let back_up = |disk: &Disk| at(disk, SOURCES[0]).read_only(true).open()?.backup(BACKUP);
    let start = sources(seed);
    let expected = read(&start, SOURCES[0]).unwrap();
    for step in 0.. {
        let (disk, tamper) = (start.copy_after_kill(seed), tamper.clone());
        disk.fail_at(disk.steps() + step, Fault::Kill);
        if back_up(&disk).is_ok() {
            return;
        }
        disk.heal();
        disk.intercept(move |_, operation| tamper(operation));
        back_up(&disk).unwrap();
        for seed in 0..4 {
            assert!(read(&disk.copy_after_power_loss(seed), BACKUP).unwrap() == expected);
        }
    }
}

/// Cuts the power and kills the process before each step of a first backup and of three updates.
pub fn cut_at_every_step(seed: u64, tamper: Tamper) {
    kill_a_first_backup_that_keeps_no_moment(seed, tamper.clone());
    let disk = sources(seed);
    let (expected, images) = (Expected::of(&disk), Arc::new(Mutex::new(Vec::new())));
    let (taken, on_retry) = (images.clone(), tamper.clone());
    disk.intercept(move |disk, operation| {
        if operation.kind.changes_disk() {
            let (seed, step) = (seed ^ operation.step << 8, format!("{operation:?}"));
            taken.lock().push((disk.copy_after_power_loss(seed), step.clone()));
            taken.lock().push((disk.copy_after_kill(seed), step));
        }
        let is_refused = operation.kind == OperationKind::Link && seed % 4 == 3;
        is_refused.then_some(Fault::Fail).or(tamper(operation))
    });
    for round in 0..SOURCES.len() {
        back_up(&disk, round).unwrap();
        (0..4).for_each(|seed| expected.check(&disk.copy_after_power_loss(seed), round, true));
        for (image, step) in std::mem::take(&mut *images.lock()) {
            let _context =
                OnFailure(|| format!("seed {seed}, round {round}, a crash before {step}"));
            expected.check(&image, round, false);
            let tamper = on_retry.clone();
            image.intercept(move |_, operation| tamper(operation));
            expected.check_retry(&image, round);
        }
    }
}

#[test]
fn a_crash_at_any_step_leaves_the_old_moment_or_the_new() {
    for seed in 0..4 {
        cut_at_every_step(seed, Arc::new(|_| None));
    }
}

#[test]
fn an_error_at_any_step_leaves_the_old_moment_or_the_new() {
    const FAULTS: [Fault; 4] =
        [Fault::Fail, Fault::FailAfterEffect, Fault::FailPartway, Fault::Full];
    for seed in 0..2 {
        let disk = sources(seed);
        let expected = Expected::of(&disk);
        for (round, source) in SOURCES.iter().enumerate().take(3) {
            for step in 0.. {
                let fault = FAULTS[(step + seed) as usize % FAULTS.len()];
                let _context =
                    OnFailure(|| format!("seed {seed}, round {round}, {fault:?} at {step}"));
                let trial = disk.copy_after_kill(step);
                let db = at(&trial, source).read_only(true).open().unwrap();
                let failing = trial.steps() + step;
                // Half of the faults last, so that nothing can be cleaned up.
                if step / 4 % 2 == seed {
                    trial.fail_at(failing, fault)
                } else {
                    trial.fail_from(failing, fault)
                }
                let outcome = db.backup_keeping(BACKUP, KEEP);
                if trial.steps() <= failing {
                    break;
                }
                trial.heal();
                expected.check(&trial.copy_after_power_loss(step), round, outcome.is_ok());
                expected.check(&trial, round, outcome.is_ok());
                expected.check_retry(&trial, round);
            }
            back_up(&disk, round).unwrap();
        }
    }
}

#[test]
fn a_full_disk_fails_a_backup_and_gets_its_space_back() {
    let disk = sources(0);
    let expected = Expected::of(&disk);
    for round in 0..SOURCES.len() {
        for room_bytes in (0..).step_by(97) {
            let (trial, used_bytes) = (disk.copy_after_kill(room_bytes as u64), disk.used_bytes());
            trial.set_capacity(used_bytes + room_bytes);
            let outcome = back_up(&trial, round);
            expected.check(&trial, round, outcome.is_ok());
            let Err(error) = outcome else { break };
            assert!(
                matches!(&error, Error::Io { source, .. } if source.kind() == std::io::ErrorKind::StorageFull),
                "{error}"
            );
            // An earlier moment's own manifest may stay.
            assert!(
                trial.used_bytes() < used_bytes + 600,
                "round {round}, {room_bytes} bytes free"
            );
            trial.heal();
            expected.check_retry(&trial, round);
        }
        back_up(&disk, round).unwrap();
    }
}
