//! What changes a whole process, so that each case runs in a child: forks, limits and filters.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use chastka::Error;
use chastka::prelude::*;

use crate::support::*;
use crate::twin::in_child;

/// Runs `work` in a forked child. The result waits for that, and says whether it succeeded.
fn fork(work: impl FnOnce()) -> Box<dyn FnOnce() -> bool> {
    // SAFETY: the child only runs `work`, and never returns to its caller.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let has_failed = catch_unwind(AssertUnwindSafe(work)).is_err();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(has_failed.into()) };
    }
    Box::new(move || {
        let mut status = -1;
        // SAFETY: it only fills `status`.
        unsafe { libc::waitpid(child, &mut status, 0) };
        status == 0
    })
}

fn sizes_in(dir: &Path) -> Vec<(std::ffi::OsString, u64)> {
    let entries = dir.read_dir().unwrap().map(Result::unwrap);
    let mut sizes =
        Vec::from_iter(entries.map(|it| (it.file_name(), it.metadata().unwrap().len())));
    sizes.sort();
    sizes
}

#[test]
fn a_forked_child_is_refused_writes_and_touches_neither_files_nor_lock() {
    in_child(|dir| {
        for (durability, closes) in [(Durability::Sync, false), (Durability::Buffered, true)] {
            let (db, rows) = open(Database::builder(dir).durability(durability));
            let mut expected = fill(&rows, 0..100, 0, 10);
            let before = sizes_in(dir);
            let mut inherited = Some((db, rows));
            let succeeds = fork(|| {
                let (db, rows) = inherited.take().unwrap();
                let refusals = [
                    rows.insert("child", ""),
                    rows.update("child", |_| Some(Vec::new())).map(drop),
                    db.bulk_load().insert(&rows, "child", ""),
                    db.keyspace("child").map(drop),
                    db.delete_keyspace("rows"),
                    db.sync(),
                    db.compact(),
                    db.wait_idle(),
                ];
                for error in
                    refusals.into_iter().chain(closes.then(|| db.close())).map(Result::unwrap_err)
                {
                    assert!(
                        matches!(error, Error::Forked { .. }) && error.to_string().contains("fork")
                    );
                }
            });
            assert!(succeeds());
            assert_eq!(sizes_in(dir), before);
            assert!(matches!(Database::open(dir), Err(Error::Locked { .. })));
            let (db, rows) = inherited.unwrap();
            expected.extend(fill(&rows, 100..102, 0, 10));
            db.close().unwrap();
            let (_db, rows) = open(Database::builder(dir));
            assert!(collect(rows.iter()) == expected);
            rows.remove_range(..).unwrap();
        }
    });
}

#[test]
fn a_daemon_opens_the_database_anew_once_its_parent_has_exited() {
    in_child(|dir| {
        let (mut parent_gone, parent_lives) = std::io::pipe().unwrap();
        let (mut verdict, mut report) = std::io::pipe().unwrap();
        let parent_succeeds = fork(move || {
            let mut inherited = Some((open(Database::builder(dir)), parent_lives));
            let _daemon = fork(|| {
                drop(inherited.take());
                parent_gone.read_to_end(&mut Vec::new()).unwrap();
                // The parent's descriptors close one by one.
                eventually(|| Database::open(dir).is_ok());
                report.write_all(b"opened").unwrap();
            });
            std::mem::forget(inherited);
        });
        let mut said = String::new();
        verdict.read_to_string(&mut said).unwrap();
        assert!(parent_succeeds() && said == "opened");
    });
}
