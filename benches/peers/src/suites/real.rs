//! Real rows, with compression on in every engine.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::bench::{BATCH_ROWS, Bench, rate, repeat};
use crate::engines::{Compression, Direction, Engine, EngineName, KeyValue, Settings, Unsupported};
use crate::inputs::read_through;
use crate::results::{Figure, Results};
use crate::rows::{Row, Table, Unit};
use crate::sets::{RowRef, Rows, Set};
use crate::system;

const WARM_UP_GETS: usize = 200_000;
/// Stands for a set in the ids of the geometric means.
const MEAN: &str = "mean";
/// What the summary shows of each set.
const SUMMARY: [(Mode, Work, &str); 5] = [
    (Mode::Lz4, Work::Compacted, "Disk"),
    (Mode::Zstd, Work::Compacted, "Disk with zstd"),
    (Mode::Lz4, Work::Load, "Load"),
    (Mode::Lz4, Work::Get, "Get"),
    (Mode::Lz4, Work::Scan, "Full scan"),
];

/// The most rows in a set.
pub fn row_limit(records: u64) -> usize {
    (records / 5 * 2) as usize
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Compacted,
    Random,
    Ascending,
    Bulk,
    Load,
    Get,
    Scan,
}

impl Mode {
    const ALL: [Self; 2] = [Self::Lz4, Self::Zstd];

    fn name(self) -> &'static str {
        if self == Self::Lz4 { "LZ4" } else { "zstd" }
    }

    /// fjall has nothing denser than LZ4, so its one set of figures stands for both modes.
    fn compression(self, engine: EngineName) -> Compression {
        if self == Self::Lz4 || engine == EngineName::Fjall {
            Compression::Lz4
        } else {
            Compression::Zstd
        }
    }

    fn row_id(self, work: Work, set_id: &str) -> String {
        let group = if work.is_disk() { "disk-" } else { "" };
        format!("real-{}-{group}{work:?}-{set_id}", self.name()).to_lowercase()
    }

    fn row(self, work: Work, set_id: &str, title: String) -> Row {
        let unit = if work.is_disk() { Unit::Percent } else { Unit::Rate };
        Row::new(self.row_id(work, set_id), title, unit)
    }
}

impl Work {
    const ALL: [Self; 7] = [
        Self::Compacted,
        Self::Random,
        Self::Ascending,
        Self::Bulk,
        Self::Load,
        Self::Get,
        Self::Scan,
    ];

    fn is_disk(self) -> bool {
        !matches!(self, Self::Load | Self::Get | Self::Scan)
    }

    fn title(self) -> &'static str {
        match self {
            Self::Compacted => "disk, compacted",
            Self::Random => "disk, random load",
            Self::Ascending => "disk, ascending load",
            Self::Bulk => "disk, bulk load",
            Self::Load => "load",
            Self::Get => "get",
            Self::Scan => "full scan, rows",
        }
    }
}

fn size_rows(set: Set) -> [Row; 2] {
    let (id, title) = (set.id(), set.title());
    [
        Row::new(format!("real-rows-{id}"), format!("{title}: rows"), Unit::Number),
        Row::new(format!("real-bytes-{id}"), format!("{title}: keys and values"), Unit::Bytes),
    ]
}

pub fn tables() -> Vec<Table> {
    let sets = || Set::value_variants().iter().copied();
    let of_mode = |mode: Mode| {
        let row = |work: Work, set: Set| {
            mode.row(work, &set.id(), format!("{}: {}", set.title(), work.title()))
        };
        let rows = Work::ALL.into_iter().flat_map(|work| sets().map(move |set| row(work, set)));
        Table { title: format!("Real data, {}", mode.name()), rows: rows.collect() }
    };
    let sizes = Table { title: "Real data".to_owned(), rows: sets().flat_map(size_rows).collect() };
    [sizes].into_iter().chain(Mode::ALL.map(of_mode)).collect()
}

/// The same few rows for each default set, and last for their geometric mean.
pub fn summary() -> Vec<Table> {
    let table = |id: &str, title: &str| Table {
        title: title.to_owned(),
        rows: SUMMARY.map(|(mode, work, title)| mode.row(work, id, title.to_owned())).into(),
    };
    let sets = Set::DEFAULT.iter().map(|set| table(&set.id(), set.title()));
    sets.chain([table(MEAN, "Geometric mean")]).collect()
}

/// Adds the summary's means, for each engine that has a figure for every default set.
pub fn add_means(results: &mut Results) {
    for (mode, work, _) in SUMMARY {
        for &engine in EngineName::value_variants() {
            let median = |set: &Set| results.median(engine, &mode.row_id(work, &set.id()));
            if let Some(product) = Set::DEFAULT.iter().map(median).product::<Option<f64>>() {
                let value = product.powf(1.0 / Set::DEFAULT.len() as f64);
                let row = mode.row_id(work, MEAN);
                results.figures.push(Figure { engine, row, value, disturbed: false });
            }
        }
    }
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    for &set in &bench.plan.sets {
        let rows = Rows::read(&set.file_in(&bench.plan.sets_dir))?;
        let sorted = rows.sorted();
        ensure!(sorted.count() == rows.count(), "the set {} has a key twice", set.id());
        let [count, bytes] = size_rows(set);
        bench.note(&count.id, rows.count() as f64);
        bench.note(&bytes.id, rows.raw_bytes() as f64);

        for compression in [Compression::Lz4, Compression::Zstd] {
            let mut modes = Mode::ALL.to_vec();
            modes.retain(|mode| mode.compression(bench.engine) == compression);
            let settings = Settings { compression, ..bench.settings() };
            let mut trial = Trial { bench, set, modes, settings, rows: &rows, sorted: &sorted };
            match trial.random_load::<E>().and_then(|()| trial.sorted_loads::<E>()) {
                Err(error) if error.is::<Unsupported>() => {}
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

/// One set in one engine with one kind of compression.
struct Trial<'a, 'plan> {
    bench: &'a mut Bench<'plan>,
    set: Set,
    /// The modes that its figures count for.
    modes: Vec<Mode>,
    settings: Settings,
    rows: &'a Rows,
    sorted: &'a Rows,
}

impl Trial<'_, '_> {
    fn wanted_ids(&self, work: Work) -> Vec<String> {
        let ids = self.modes.iter().map(|mode| mode.row_id(work, &self.set.id()));
        ids.filter(|id| self.bench.plan.wants(id)).collect()
    }

    fn wants_any(&self, works: &[Work]) -> bool {
        works.iter().any(|&work| !self.wanted_ids(work).is_empty())
    }

    fn row(&mut self, work: Work, measure: impl FnOnce() -> Result<f64>) -> Result<()> {
        let ids = self.wanted_ids(work);
        let Some((first, others)) = ids.split_first() else { return Ok(()) };
        self.bench.row(first, |_| measure())?;
        others.iter().for_each(|id| self.bench.note_again(first, id));
        Ok(())
    }

    /// Notes the size of a closed database, whose engine has let go of every table that it replaced.
    fn disk_row(&mut self, work: Work, dir: &Path) -> Result<()> {
        let raw_bytes = self.rows.raw_bytes() as f64;
        self.row(work, || Ok(100.0 * system::disk_used_bytes(dir)? as f64 / raw_bytes))
    }

    fn random_load<E: Engine>(&mut self) -> Result<()> {
        use Work::*;
        if !self.wants_any(&[Load, Random, Get, Scan, Compacted]) {
            return Ok(());
        }
        let dir = self.bench.scratch()?;
        let db = E::open(dir.path(), self.settings)?;
        let loaded = rate(self.rows.count() as u64, || {
            self.rows.iter().try_for_each(|row| db.put(row.key, row.value))?;
            db.flush()
        })?;
        self.row(Load, || Ok(loaded))?;
        check_all(&db, self.sorted)?;
        drop(db);
        self.disk_row(Random, dir.path())?;

        if self.wants_any(&[Get, Scan]) {
            self.reads::<E>(dir.path())?;
        }
        if self.wants_any(&[Compacted]) {
            E::open(dir.path(), self.settings)?.compact()?;
            check_all(&E::open(dir.path(), self.settings)?, self.sorted)?;
            self.disk_row(Compacted, dir.path())?;
        }
        Ok(())
    }

    /// chastka gets its larger budget only now, since in a load it could hold more memtables with it.
    fn reads<E: Engine>(&mut self, dir: &Path) -> Result<()> {
        let budget_bytes = Some(self.settings.cache_bytes);
        let db = E::open(dir, Settings { budget_bytes, ..self.settings })?;
        db.settle()?;
        let (sorted, window) = (self.sorted, self.bench.plan.window);
        // Not in the order of the load, in which neighbours tend to share a table.
        let questions = sorted.shuffled(2);
        self.bench.keep_warm(dir)?;
        check_all(&db, sorted)?;
        let mut questions = questions.iter().cycle();
        let mut get = || check_get(&db, questions.next().expect("a set has rows"));
        (0..sorted.count().min(WARM_UP_GETS)).try_for_each(|_| get())?;
        self.row(Work::Get, || repeat(window * 2, |_| get().map(|()| 1)))?;
        self.row(Work::Scan, || full_scans(&db, sorted, window))?;
        self.bench.let_cool();
        Ok(())
    }

    fn sorted_loads<E: Engine>(&mut self) -> Result<()> {
        if !self.wants_any(&[Work::Ascending, Work::Bulk]) {
            return Ok(());
        }
        let own = |row: RowRef<'_>| KeyValue { key: row.key.to_vec(), value: row.value.to_vec() };
        let rows: Vec<_> = self.sorted.iter().map(own).collect();
        // Batches save time, but those of long rows would not fit a memtable.
        let batch_rows = if self.set == Set::Files { 1 } else { BATCH_ROWS };
        self.sorted_load(Work::Ascending, |db: &E| {
            rows.chunks(batch_rows).try_for_each(|batch| db.put_batch(batch))
        })?;
        self.sorted_load(Work::Bulk, |db: &E| db.ingest(&rows))
    }

    fn sorted_load<E: Engine>(
        &mut self,
        work: Work,
        load: impl Fn(&E) -> Result<()>,
    ) -> Result<()> {
        if !self.wants_any(&[work]) {
            return Ok(());
        }
        let dir = self.bench.scratch()?;
        let db = E::open(dir.path(), self.settings)?;
        load(&db)?;
        db.flush()?;
        check_all(&db, self.sorted)?;
        drop(db);
        self.disk_row(work, dir.path())
    }
}

#[inline]
fn check_get(db: &impl Engine, RowRef { key, value }: RowRef<'_>) -> Result<()> {
    ensure!(db.get(key, |found| found == Some(value))?, "a wrong get of {}", key.escape_ascii());
    Ok(())
}

/// Compares every byte of the database with `sorted`.
fn check_all(db: &impl Engine, sorted: &Rows) -> Result<()> {
    let (mut expected, mut right) = (sorted.iter(), true);
    db.walk(&[], Direction::Forward, |key, value| {
        right = expected.next() == Some(RowRef { key, value });
        right
    })?;
    ensure!(right && expected.next().is_none(), "a scan gave a wrong row, or too few");
    Ok(())
}

/// Rows a second. To compare every byte would cost as much as the scan, so this checks a digest of
/// each row's lengths and last bytes, in order.
fn full_scans(db: &impl Engine, sorted: &Rows, window: Duration) -> Result<f64> {
    let digest = |so_far: u64, key: &[u8], value: &[u8]| {
        let ends =
            |bytes: &[u8]| (bytes.len() as u64) << 8 | u64::from(*bytes.last().unwrap_or(&0));
        so_far.rotate_left(7).wrapping_add(ends(key) << 32 ^ ends(value))
    };
    let expected = sorted.iter().fold(0, |so_far, row| digest(so_far, row.key, row.value));
    repeat(window, |_| {
        let mut found = 0;
        db.walk(&[], Direction::Forward, |key, value| {
            read_through(value);
            found = digest(found, key, value);
            true
        })?;
        ensure!(found == expected, "a scan gave wrong rows");
        Ok(sorted.count() as u64)
    })
}
