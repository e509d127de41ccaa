//! Every moment of a backup holds what the model did then, whatever the history has put in the files.

use std::collections::VecDeque;
use std::path::Path;

use chastka::sim::Disk;
use chastka::{Builder, Result};

use crate::common::action::Mix;
use crate::common::driver::Driver;
use crate::common::inputs::Inputs;
use crate::common::ledger::Loss;
use crate::common::model::Model;
use crate::common::seeds::for_each_seed;
use crate::common::settings::{DIR, DURABILITIES, Settings};

const BACKUP: &str = "/backup";
const KEEP: usize = 2;

fn at(driver: &Driver, path: impl AsRef<Path>) -> Builder {
    driver.settings.builder(&driver.disk, path, &driver.clock).read_only(true)
}

/// The next backup has to write an emptied file's rows under another number. Earlier moments keep
/// their own links.
fn harm_files(driver: &mut Driver) {
    for path in driver.disk.list(BACKUP).unwrap() {
        let is_sealed = path.extension().is_some_and(|it| it == "qtable" || it == "qblob");
        match driver.inputs.rng.u8(..6) {
            0 if is_sealed => driver.disk.remove(path).unwrap(),
            1 if is_sealed => driver.disk.write(path, "").unwrap(),
            _ => {}
        }
    }
}

fn run(seed: u64) -> Result<()> {
    let mut inputs = Inputs::new(seed, crate::MOST_KEYS);
    let smallest = Settings::smallest(DURABILITIES[seed as usize % 3]);
    let settings = Settings { background_threads: seed % 4 == 3, ..smallest.vary(&mut inputs.rng) };
    let mix = Mix::draw(&mut inputs.rng);
    let mut driver = Driver::new(Disk::new(seed), settings, inputs);
    driver.open(Loss::Unacknowledged)?;
    // Newest first. One that has been harmed is `None`.
    let mut expected = VecDeque::<Option<Model>>::new();
    for _ in 0..12 {
        for _ in 0..driver.inputs.rng.usize(..60) {
            let action = mix.pick(&mut driver.inputs.rng);
            driver.perform(action)?;
        }
        let source = if driver.inputs.one_in(2) { driver.db() } else { at(&driver, DIR).open()? };
        source.backup_keeping(BACKUP, KEEP)?;
        expected.push_front(Some(driver.model.clone()));
        expected.truncate(KEEP + 1);

        let moments = at(&driver, BACKUP).backup_moments()?;
        assert_eq!(moments.len(), expected.len());
        for (moment, model) in moments.iter().zip(&expected) {
            let Some(model) = model else { continue };
            let copy = at(&driver, &moment.path).open()?;
            copy.verify()?;
            model.assert_found(&Model::read(&copy)?, driver.now());
        }
        if driver.inputs.one_in(3) {
            harm_files(&mut driver);
            expected[0] = None;
        }
        if driver.inputs.one_in(3) && expected[0].is_some() {
            let path = format!("/restored-{:016x}", driver.inputs.rng.u64(..));
            at(&driver, BACKUP).open()?.backup(&path)?;
            let restored = at(&driver, &path).read_only(false).open()?;
            restored.compact()?;
            driver.check_all_of(&restored)?;
        }
    }
    Ok(())
}

#[test]
fn backups_of_histories_match_the_model() {
    for_each_seed(0..8, |seed| run(seed).unwrap());
}
