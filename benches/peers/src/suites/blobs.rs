//! Large values, loaded and then overwritten, in engines that all keep them apart from the tree.

use anyhow::Result;
use chastka_cli::ycsb::{Records, fill_printable, stamp};
use fastrand::Rng;

use super::bench::{Bench, Until, rate, repeat};
use crate::engines::{Engine, Settings};
use crate::inputs::Shape;
use crate::rows::{Row, Unit};
use crate::system::Written;

/// At the default number of records, the live values take this much.
const LIVE_BYTES: u64 = 1 << 30;
const DEFAULT_RECORDS: u64 = 5_000_000;
/// Each value is overwritten this often, on average.
const OVERWRITES: u64 = 2;
/// chastka's default budget, which holds a quarter of the values.
const SMALL_CACHE_BYTES: usize = 256 << 20;
/// So much that values which are written near each other have nothing in common.
const NOISE_BYTES: usize = 16 << 20;

struct Size {
    id: &'static str,
    title: &'static str,
    value_bytes: usize,
}

const SIZES: [Size; 2] = [
    Size { id: "blobs-16k", title: "16 KiB", value_bytes: 16 << 10 },
    Size { id: "blobs-1m", title: "1 MiB", value_bytes: 1 << 20 },
];

pub fn rows() -> Vec<Row> {
    let rows_of = |size: &Size| {
        let row = |id, title, unit| {
            Row::new(format!("{}-{id}", size.id), format!("{} values: {title}", size.title), unit)
        };
        [
            row("write", "load and overwrite twice, settled", Unit::Rate),
            row("written", "bytes written for each of data, log included", Unit::Number),
            row("disk", "disk used for each live byte, settled", Unit::Number),
            row("get-small", "uniform get, 256 MiB cache", Unit::Rate),
            row("get-cached", "uniform get, all in the cache", Unit::Rate),
            row("sync", "synced overwrite", Unit::Rate),
        ]
    };
    SIZES.iter().flat_map(rows_of).collect()
}

/// Incompressible values, cut from one stretch of noise so that making them costs only a copy.
struct Values {
    shape: Shape,
    noise: Vec<u8>,
}

impl Values {
    fn new(value_bytes: usize) -> Self {
        let mut noise = vec![0; NOISE_BYTES + value_bytes];
        fill_printable(&mut noise, &mut Rng::with_seed(1));
        Self { shape: Shape { value_bytes, ..Shape::STANDARD }, noise }
    }

    fn put(
        &self,
        db: &impl Engine,
        number: u64,
        rng: &mut Rng,
        row: &mut [Vec<u8>; 2],
    ) -> Result<()> {
        let [key, value] = row;
        self.key(number, key);
        self.value(key, rng, value);
        db.put(key, value)
    }
}

impl Records for Values {
    fn key(&self, number: u64, key: &mut Vec<u8>) {
        self.shape.key(number, key);
    }

    fn value(&self, key: &[u8], rng: &mut Rng, value: &mut Vec<u8>) {
        let (stamp, len) = (stamp(key), self.shape.value_bytes);
        value.clear();
        value.extend(stamp);
        value.extend(&self.noise[rng.usize(..NOISE_BYTES)..][..len - 2 * stamp.len()]);
        value.extend(stamp);
    }

    fn accepts(&self, key: &[u8], found: Option<&[u8]>) -> bool {
        self.shape.accepts(key, found)
    }
}

pub fn measure<E: Engine>(bench: &mut Bench<'_>) -> Result<()> {
    for size in &SIZES {
        if rows().iter().any(|row| row.id.starts_with(size.id) && bench.plan.wants(&row.id)) {
            measure_size::<E>(bench, size)?;
        }
    }
    Ok(())
}

fn measure_size<E: Engine>(bench: &mut Bench<'_>, size: &Size) -> Result<()> {
    let id = |name: &str| format!("{}-{name}", size.id);
    let (values, value_bytes) = (Values::new(size.value_bytes), size.value_bytes as u64);
    let records = (LIVE_BYTES * bench.plan.records / DEFAULT_RECORDS / value_bytes).max(1);
    let writes = (1 + OVERWRITES) * records;
    let (dir, mut row) = (bench.scratch()?, Default::default());
    let settings = Settings { large_values: true, ..bench.settings() };

    let db = E::open(dir.path(), Settings { cache_bytes: SMALL_CACHE_BYTES, ..settings })?;
    let (mut rng, before) = (Rng::with_seed(1), Written::so_far()?);
    let write_rate = rate(writes, || {
        for write in 0..writes {
            let number = if write < records { write } else { rng.u64(..records) };
            values.put(&db, number, &mut rng, &mut row)?;
        }
        db.flush()
    })?;
    let written = Written::so_far()?.since(before);
    let written_bytes = written.by_this_thread + written.by_other_threads;
    let disk_bytes = db.disk_used_bytes(dir.path())?;
    bench.note(&id("write"), write_rate);
    bench.note(&id("written"), written_bytes as f64 / (writes * value_bytes) as f64);
    bench.note(&id("disk"), disk_bytes as f64 / (records * value_bytes) as f64);

    bench.keep_warm(dir.path())?;
    bench.row(&id("get-small"), |bench| gets(bench, &db, &values, records))?;
    db.close()?;
    bench.row(&id("get-cached"), |bench| {
        let db =
            E::open(dir.path(), Settings { budget_bytes: Some(settings.cache_bytes), ..settings })?;
        gets(bench, &db, &values, records)
    })?;
    bench.let_cool();
    bench.row(&id("sync"), |bench| {
        let db = E::open(dir.path(), Settings { sync: true, ..settings })?;
        repeat(bench.plan.window * 2, |rng| {
            values.put(&db, rng.u64(..records), rng, &mut row).map(|()| 1)
        })
    })
}

/// A scan need not fill an engine's cache, so every value is first read by a get.
fn gets(bench: &Bench<'_>, db: &impl Engine, values: &Values, records: u64) -> Result<f64> {
    let mut key = Vec::new();
    for number in 0..records {
        values.key(number, &mut key);
        anyhow::ensure!(db.get(&key, |found| values.accepts(&key, found))?, "a get was wrong");
    }
    bench.gets(db, values, records, Until::Time(bench.plan.window * 2))
}
