//! Loading JSON Lines, all or nothing, in bounded memory.
//!
//! It is an external sort. The first pass cuts the input into blocks, and checks and sorts each
//! into runs in temporary files. Only then is the database opened, and the second pass merges the
//! runs into one bulk load. So input in any order skips the log and the memtable.

mod blocks;
mod json;
mod merge;
mod parse;
mod record;
mod sort;
mod spool;
mod tally;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result};
use chastka::Database;
use indicatif::ProgressBar;

use self::blocks::{Block, Blocks};
pub use self::parse::Dialect;
pub use self::record::KeyField;
use self::sort::Sorter;
use self::spool::{Run, Spool};
use self::tally::Tally;
use crate::arguments::KeyspaceSettings;
use crate::exit::Status;
use crate::input::Input;
use crate::progress::{self, RowCount, Unit};

/// Each holds a block and its rows, so this bounds the memory.
const MOST_WORKERS: usize = 4;

/// The rows of an input in which every line was good, and every dump whole.
pub struct CheckedInput {
    runs: BTreeMap<String, Vec<Run>>,
}

impl CheckedInput {
    /// Reads all of `input`, and sets its rows aside on the file system that holds `dir`.
    pub fn read(input: Input, dialect: &Dialect, dir: &Path) -> Result<Self> {
        let bar = match input.is_terminal {
            true => ProgressBar::hidden(),
            false => progress::bar("checking", Unit::Bytes, input.size_bytes),
        };
        let pass = FirstPass {
            name: &input.name,
            dialect,
            dir,
            blocks: Mutex::new(Blocks::new(bar.wrap_read(input.file))),
            runs: Mutex::default(),
            tally: Mutex::default(),
        };
        let workers = thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let stops: Vec<_> = thread::scope(|scope| {
            let workers: Vec<_> = (0..workers).map(|_| scope.spawn(|| pass.work())).collect();
            workers.into_iter().filter_map(|worker| worker.join().expect(NO_PANIC).err()).collect()
        });
        // Blocks are handed out in order and always finished, so this is the first bad line of all.
        if let Some(stop) = stops.into_iter().min_by_key(|stop| stop.first_line) {
            return Err(stop.error);
        }
        let whole = pass.tally.into_inner().expect(NO_PANIC).check();
        whole.map_err(|reason| Status::BadInput.because(format!("in {}, {reason}", input.name)))?;
        Ok(Self { runs: pass.runs.into_inner().expect(NO_PANIC) })
    }

    pub fn keyspaces(&self) -> u64 {
        self.runs.len() as u64
    }

    /// Counts a key as often as it occurs.
    pub fn rows(&self) -> u64 {
        self.runs.values().flatten().map(|run| run.rows).sum()
    }

    /// Commits the last row of each key, and returns how many those were.
    pub fn apply(self, db: &Database, settings: &KeyspaceSettings) -> Result<u64> {
        let mut count = RowCount::up_to("loading", self.rows());
        let keyspaces = self
            .runs
            .keys()
            .map(|name| settings.apply_to(db, name))
            .collect::<Result<Vec<_>, _>>()?;
        let mut load = db.bulk_load();
        for (keyspace, runs) in keyspaces.iter().zip(self.runs.into_values()) {
            merge::for_each_row(runs, |row| {
                match row.expires_at {
                    Some(time) => load.insert_until(keyspace, row.key, row.value, time)?,
                    None => load.insert(keyspace, row.key, row.value)?,
                }
                count.add_one();
                Ok(())
            })?;
        }
        load.commit()?;
        Ok(count.finish())
    }
}

const NO_PANIC: &str = "no worker panics";

struct FirstPass<'a, R> {
    name: &'a str,
    dialect: &'a Dialect,
    dir: &'a Path,
    blocks: Mutex<Blocks<R>>,
    runs: Mutex<BTreeMap<String, Vec<Run>>>,
    tally: Mutex<Tally>,
}

/// Why a worker stopped early, and in which block.
struct Stop {
    first_line: u64,
    error: anyhow::Error,
}

impl<R: Read> FirstPass<'_, R> {
    fn work(&self) -> Result<(), Stop> {
        let mut block = Block::default();
        self.sort_blocks(&mut block).map_err(|error| {
            self.blocks.lock().expect(NO_PANIC).stop();
            Stop { first_line: block.first_line, error }
        })
    }

    fn sort_blocks(&self, block: &mut Block) -> Result<()> {
        let (mut sorter, mut spool) = (Sorter::default(), Spool::near(self.dir)?);
        let mut tally = Tally::default();
        let cannot_read = || format!("cannot read {}", self.name);
        while self.blocks.lock().expect(NO_PANIC).fill(block).with_context(cannot_read)? {
            for (line, number) in block.lines().zip(block.first_line..) {
                tally.count(self.dialect.parse(line, &mut sorter).map_err(|reason| {
                    Status::BadInput.because(format!("line {number} of {}: {reason}", self.name))
                })?);
            }
            sorter.drain_into(&mut spool, block.first_line, |keyspace, run| {
                self.runs.lock().expect(NO_PANIC).entry(keyspace).or_default().push(run);
            })?;
        }
        self.tally.lock().expect(NO_PANIC).add(&tally);
        Ok(())
    }
}
