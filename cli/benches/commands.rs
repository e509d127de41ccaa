//! Times each command on five million rows, beside the library doing the same work alone.
//!
//! `cargo bench -p chastka-cli --bench commands [load] [read]`. It needs GNU `dd`, and 4 GB
//! under `TMPDIR`.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chastka::{Database, Durability, Writable};
use tempfile::TempDir;

const ROWS: usize = 5_000_000;
const KEY_BYTES: usize = 24;
const VALUE_BYTES: usize = 100;
/// Between its least and most runs, a case is repeated until it has taken this long.
const PATIENCE: Duration = Duration::from_secs(1);
const LEAST_RUNS: usize = 4;
const MOST_RUNS: usize = 9;

type Row = [u8; KEY_BYTES + VALUE_BYTES];

fn main() -> Result<()> {
    let groups: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |group: &str| groups.is_empty() || groups.iter().any(|word| word == group);
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows: Vec<_> = (0..ROWS).map(|_| random_row(&mut random)).collect();
    let bench = Bench(TempDir::new()?);
    if wanted("read") {
        bench.read(&rows)?;
    }
    if wanted("load") {
        bench.load(&mut rows)?;
    }
    Ok(())
}

/// `user` and twenty digits, then letters and digits that do not compress.
fn random_row(random: &mut fastrand::Rng) -> Row {
    let mut row = [0; _];
    row[..KEY_BYTES].copy_from_slice(format!("user{:020}", random.u64(..)).as_bytes());
    row[KEY_BYTES..].fill_with(|| random.alphanumeric() as u8);
    row
}

struct Bench(TempDir);

impl Bench {
    fn load(&self, rows: &mut [Row]) -> Result<()> {
        self.write_input(rows)?;
        self.program("load, shuffled", "load new input")?;
        self.program("load --key, shuffled", "load new input --key key")?;
        rows.sort_unstable();
        self.write_input(rows)?;
        self.program("load, sorted", "load new input")?;
        File::options().append(true).open(self.path("input"))?.write_all(b"not JSON")?;
        self.time("load, refused at its last line", || {
            ensure!(self.run("load new input").is_err(), "a bad line was loaded");
            Ok(())
        })?;
        self.time("  disk: read the input", || {
            let mut dd = Command::new("dd");
            dd.args(["if=input", "of=/dev/null", "bs=4M", "iflag=direct", "status=none"]);
            ensure!(dd.current_dir(&self.0).status()?.success(), "dd failed");
            Ok(())
        })?;
        self.time("  library: bulk load from memory", || {
            let db = Database::open(self.path("new"))?;
            let (keyspace, mut load) = (db.keyspace("default")?, db.bulk_load());
            rows.iter()
                .try_for_each(|row| load.insert(&keyspace, &row[..KEY_BYTES], &row[KEY_BYTES..]))?;
            load.commit()?;
            Ok(db.close()?)
        })?;
        self.time("  disk: write and sync the rows", || {
            fs::create_dir(self.path("new"))?;
            let mut file = File::create(self.path("new/rows"))?;
            file.write_all(rows.as_flattened())?;
            Ok(file.sync_all()?)
        })
    }

    fn read(&self, rows: &[Row]) -> Result<()> {
        let started = Instant::now();
        fill(&self.path("db"), rows)?;
        print_time("  library: shuffled batches", started.elapsed());
        let open = || Database::builder(self.path("db")).read_only(true).open();
        let key = str::from_utf8(&rows[0][..KEY_BYTES])?;

        for command in ["keyspaces", "stats", "inspect", "verify", "dump", "scan"] {
            self.program(command, &format!("{command} db"))?;
        }
        self.program("scan --json", "scan db --json")?;
        self.time("  library: cursor", || {
            let mut cursor = open()?.keyspace("default")?.cursor(..);
            while black_box(cursor.next_row()?).is_some() {}
            Ok(())
        })?;
        self.program("scan --reverse", "scan db --reverse")?;
        self.time("  library: reverse cursor", || {
            let mut cursor = open()?.keyspace("default")?.reverse_cursor(..);
            while black_box(cursor.next_row()?).is_some() {}
            Ok(())
        })?;
        self.program("scan --limit 10", &format!("scan db --from {key} --limit 10"))?;
        self.program("get", &format!("get db {key}"))?;
        self.program("inspect KEY", &format!("inspect db {key}"))?;
        self.program("checkpoint", "checkpoint db new")?;
        self.program("repair", "repair db new")?;
        self.program("put", &format!("put db {key} value"))?;
        self.program("delete", &format!("delete db {key}"))?;
        // Only the first compaction has work to do.
        print_time("compact", self.once(|| self.run("compact db"))?);
        Ok(())
    }

    /// Writes the rows as a dump would, and leaves the disk idle.
    fn write_input(&self, rows: &[Row]) -> Result<()> {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(self.path("input"))?);
        for (key, value) in rows.iter().map(|row| row.split_at(KEY_BYTES)) {
            for piece in
                [br#"{"keyspace":"default","key":""#, key, br#"","value":""#, value, b"\"}\n"]
            {
                file.write_all(piece)?;
            }
        }
        Ok(file.into_inner()?.sync_all()?)
    }

    fn program(&self, name: &str, arguments: &str) -> Result<()> {
        self.time(name, || self.run(arguments))
    }

    fn run(&self, arguments: &str) -> Result<()> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_chastka"));
        command.current_dir(&self.0).args(arguments.split(' ')).stdout(Stdio::null());
        ensure!(command.status()?.success(), "`chastka {arguments}` failed");
        Ok(())
    }

    /// Prints the best time: a run is often slowed by the first touch of memory, or by cold files.
    fn time(&self, name: &str, work: impl Fn() -> Result<()>) -> Result<()> {
        let mut times = Vec::new();
        while times.len() < LEAST_RUNS
            || (times.len() < MOST_RUNS && times.iter().sum::<Duration>() < PATIENCE)
        {
            times.push(self.once(&work)?);
        }
        times.sort();
        print_time(name, times[0]);
        Ok(())
    }

    /// `work` may create the directory `new`, which is removed afterwards.
    fn once(&self, work: impl Fn() -> Result<()>) -> Result<Duration> {
        let started = Instant::now();
        work()?;
        let elapsed = started.elapsed();
        if self.path("new").exists() {
            fs::remove_dir_all(self.path("new"))?;
        }
        Ok(elapsed)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

/// Writes as an application would, so that the rows end up in several overlapping runs.
fn fill(dir: &Path, rows: &[Row]) -> Result<()> {
    let db = Database::builder(dir).durability(Durability::Buffered).open()?;
    let keyspace = db.keyspace("default")?;
    for rows in rows.chunks(1000) {
        let mut batch = db.batch();
        rows.iter().for_each(|row| batch.insert(&keyspace, &row[..KEY_BYTES], &row[KEY_BYTES..]));
        batch.commit()?;
    }
    db.flush()?;
    db.wait_idle()?;
    Ok(db.close()?)
}

fn print_time(name: &str, time: Duration) {
    println!("{name:34}{:9.1} ms", time.as_secs_f64() * 1e3);
}
