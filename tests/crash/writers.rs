//! Several threads that commit at once, each in a way that shows which of its commits survived.

use std::ops::Range;
use std::sync::Arc;
use std::thread;

use chastka::sim::Disk;
use chastka::{Builder, Database, Durability, Result, Writable};
use parking_lot::Mutex;

use crate::common::seeds::for_each_seed;
use crate::common::settings::{Clock, DIR, DURABILITIES, Settings};

pub const WRITERS: usize = 4;

/// So many writers also count their commits together, in one hot row.
const SHARING_WRITERS: usize = 2;

/// How many of its latest rows each writer keeps.
const WINDOW: u64 = 500;

/// How many commits each writer has made.
pub type Progress = [u64; WRITERS];

fn key(writer: usize, commit: u64) -> String {
    format!("{writer}/{commit:012}")
}

fn value(writer: usize, commit: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(commit * WRITERS as u64 + writer as u64);
    // Some are large on any disk.
    let least_bytes = if rng.u8(..32) == 0 { 8 << 10 } else { 0 };
    let mut value = vec![0; least_bytes + rng.usize(..600)];
    rng.fill(&mut value);
    value
}

fn count_in(value: Option<&[u8]>) -> u64 {
    value.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()))
}

/// Makes one writer's commits. Each adds a row, removes an old one, and counts itself in another
/// keyspace. `acknowledge` is given the count after each.
pub fn write(
    db: &Database,
    writer: usize,
    commits: Range<u64>,
    mut acknowledge: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let (rows, counts) = (db.keyspace("rows")?, db.keyspace("counts")?);
    for commit in commits {
        let mut batch = db.batch();
        batch.insert(&rows, key(writer, commit), value(writer, commit));
        if let Some(old) = commit.checked_sub(WINDOW) {
            batch.remove(&rows, key(writer, old));
        }
        batch.insert(&counts, [writer as u8], (commit + 1).to_le_bytes());
        if writer < SHARING_WRITERS {
            batch.update(&counts, "shared", |old| Some((count_in(old) + 1).to_le_bytes().into()));
        }
        batch.commit()?;
        acknowledge(commit + 1)?;
    }
    Ok(())
}

/// Checks that each writer's commits are there, whole and without holes, as far as `promised`.
pub fn check(db: &Database, promised: Progress) -> Progress {
    let (rows, counts) = (db.keyspace("rows").unwrap(), db.keyspace("counts").unwrap());
    let progress: Progress = std::array::from_fn(|writer| {
        let count = count_in(counts.get([writer as u8]).unwrap().as_deref());
        assert!(count >= promised[writer], "writer {writer} has {count} of {promised:?} commits");
        let mut found = rows.prefix(format!("{writer}/"));
        for commit in count.saturating_sub(WINDOW)..count {
            let (found_key, found_value) = found.next().expect("a row is missing").unwrap();
            assert_eq!(String::from_utf8_lossy(&found_key), key(writer, commit));
            assert!(*found_value == value(writer, commit), "commit {commit} has a wrong value");
        }
        assert!(found.next().is_none(), "writer {writer} has a row past commit {count}");
        count
    });
    let shared = count_in(counts.get("shared").unwrap().as_deref());
    assert_eq!(shared, progress[..SHARING_WRITERS].iter().sum(), "the writers have {progress:?}");
    progress
}

/// Whether the commits so far now survive power loss. Without `Sync`, every eighth is synced.
pub fn make_durable(db: &Database, durability: Durability, count: u64) -> Result<bool> {
    match durability {
        Durability::Sync => Ok(true),
        _ if count.is_multiple_of(8) => db.sync().map(|()| true),
        _ => Ok(false),
    }
}

/// Runs every writer, and keeps `durable` at what each has been promised.
pub fn write_together(
    db: &Database,
    durability: Durability,
    commits: u64,
    durable: &Mutex<Progress>,
) -> [Result<()>; WRITERS] {
    together(|writer| {
        write(db, writer, 0..commits, |count| {
            if make_durable(db, durability, count)? {
                durable.lock()[writer] = count;
            }
            Ok(())
        })
    })
}

/// Runs `work` for every writer, each on its own thread.
pub fn together<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; WRITERS] {
    let work = &work;
    thread::scope(|scope| {
        std::array::from_fn(|writer| scope.spawn(move || work(writer))).map(|it| it.join().unwrap())
    })
}

pub fn simulated(disk: &Disk, durability: Durability, background_threads: bool) -> Builder {
    let settings = Settings { background_threads, ..Settings::smallest(durability) };
    settings.builder(disk, DIR, &Clock::default())
}

#[test]
fn writers_that_share_syncs_lose_nothing_at_any_step() {
    for_each_seed(0..12, |seed| {
        let (disk, durability) = (Disk::new(seed), DURABILITIES[seed as usize % 3]);
        let durable = Arc::new(Mutex::new(Progress::default()));
        let images = Arc::new(Mutex::new(Vec::new()));
        let (promised, taken) = (durable.clone(), images.clone());
        disk.intercept(move |disk, operation| {
            let promised = *promised.lock();
            taken.lock().push((disk.copy_after_power_loss(operation.step), promised));
            // Lets other writers pile up behind this operation.
            thread::yield_now();
            None
        });
        let db = simulated(&disk, durability, true).open().unwrap();
        write_together(&db, durability, 32, &durable).into_iter().for_each(Result::unwrap);
        db.close().unwrap();
        assert_eq!(*durable.lock(), [32; WRITERS]);
        for (image, promised) in images.lock().drain(..) {
            check(&simulated(&image, durability, false).open().unwrap(), promised);
        }
    });
}
