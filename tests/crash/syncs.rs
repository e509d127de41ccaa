//! Tests the tests: with any one sync call of the engine left out, the cuts must find a loss.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{fs, panic};

use chastka::sim::{Fault, Operation};

use crate::backups;
use crate::common::action::Action::{Batch, Checkpoint, Flush, Sync, Write};
use crate::cuts::{Cuts, Tamper, refuse_links, seeded_driver};

/// How the engine asks `fs` for a sync. These pass their caller's line on to the disk.
const SYNC_CALLS: [&str; 3] = ["file.sync()", "directory.sync()", ".sync_ancestors()"];

/// Adds `file:line` for each sync call in the source code below `path`.
fn find_sync_calls(path: &Path, sites: &mut BTreeSet<String>) {
    if path == Path::new("src/fs") || path == Path::new("src/sim") {
        return;
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|it| find_sync_calls(&it.unwrap().path(), sites));
    }
    for (index, line) in fs::read_to_string(path).unwrap().lines().enumerate() {
        if SYNC_CALLS.iter().any(|call| line.contains(call)) {
            sites.insert(format!("{}:{}", path.display(), index + 1));
        }
    }
}

fn site_of(operation: &Operation) -> Option<String> {
    operation.caller.map(|caller| format!("{}:{}", caller.file(), caller.line()))
}

fn run(seed: u64, tamper: Tamper) {
    let tamper = move |operation: &Operation| refuse_links(operation).or(tamper(operation));
    let mut cuts = Cuts::tampered(seeded_driver(seed), Arc::new(tamper));
    cuts.open();
    cuts.perform([Write, Batch, Sync, Write, Flush, Write, Checkpoint, Write, Sync, Write]);
    // On a full disk, recovery leaves the logs where they are.
    cuts.driver.disk.set_capacity(0);
    cuts.kill_and_reopen();
    cuts.driver.disk.set_capacity(usize::MAX);
    cuts.perform([Write, Sync]);
    cuts.finish();
}

#[test]
fn the_cuts_miss_each_sync_that_is_left_out() {
    const SEEDS: std::ops::Range<u64> = 0..24;
    let mut sites = BTreeSet::new();
    find_sync_calls(Path::new("src"), &mut sites);

    let reached = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
    for seed in SEEDS {
        let reached = reached.clone();
        let note = move |operation: &Operation| {
            reached.lock().extend(site_of(operation));
            None
        };
        let note: Tamper = Arc::new(note);
        if seed == 0 {
            backups::cut_at_every_step(seed, note.clone());
        }
        run(seed, note);
    }
    assert_eq!(*reached.lock(), sites, "the syncs that ran, against those in the source code");

    for site in sites {
        let skipped = site.clone();
        let skip: Tamper = Arc::new(move |operation| {
            (site_of(operation).as_ref() == Some(&skipped)).then_some(Fault::SkipSync)
        });
        let is_of_backups = Path::new(&site).starts_with("src/admin/backup");
        let run = if is_of_backups { backups::cut_at_every_step } else { run };
        let fails = |seed| panic::catch_unwind(panic::AssertUnwindSafe(|| run(seed, skip.clone())));
        assert!(SEEDS.map(fails).any(|run| run.is_err()), "{site} is needless or untested");
        println!("without the sync at {site}, a cut loses data");
    }
}
