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
            db.sync().unwrap();
            let (before, pending) = (sizes_in(dir), db.batch().submit().unwrap());
            let mut feed = db.watch().unwrap().1;
            let mut inherited = Some((db, rows));
            let succeeds = fork(|| {
                let (db, rows) = inherited.take().unwrap();
                let refusals = [
                    rows.insert("child", ""),
                    rows.update("child", |_| Some(Vec::new())).map(drop),
                    db.bulk_load().insert(&rows, "child", ""),
                    db.keyspace("child").map(drop),
                    db.delete_keyspace("rows"),
                    db.batch().submit().map(drop),
                    pending.wait(),
                    feed.next_timeout(Default::default()).map(drop),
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

/// Each of these is in systemd's `@system-service`, and none is in `@resources`.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn kill_at_any_call_that_a_service_may_not_make() {
    use libc::*;
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    #[rustfmt::skip]
    let everywhere = [
        SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_openat, SYS_close, SYS_fcntl, SYS_flock,
        SYS_lseek, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_getdents64, SYS_readlinkat,
        SYS_mkdirat, SYS_linkat, SYS_unlinkat, SYS_renameat2, SYS_fchmod, SYS_fchown,
        SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_ftruncate,
        SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
        SYS_clone, SYS_clone3, SYS_exit, SYS_exit_group, SYS_futex, SYS_rseq, SYS_set_robust_list,
        SYS_prctl, SYS_sched_yield, SYS_sched_getaffinity,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
        SYS_getpid, SYS_gettid, SYS_geteuid, SYS_getrandom, SYS_getrusage, SYS_prlimit64,
        SYS_clock_gettime, SYS_clock_nanosleep,
    ];
    #[cfg(target_arch = "x86_64")]
    let here = [SYS_fadvise64, SYS_mkdir, SYS_rmdir, SYS_rename, SYS_renameat, SYS_readlink];
    // `fadvise64` and `renameat`, which the `libc` crate does not name on every architecture.
    #[cfg(not(target_arch = "x86_64"))]
    let here = [223, 38];
    let rules = everywhere.into_iter().chain(here).map(|call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(rules, SeccompAction::KillProcess, SeccompAction::Allow, architecture);
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn everything_works_under_the_system_call_filter_of_a_service() {
    in_child(|dir| {
        kill_at_any_call_that_a_service_may_not_make();
        for mapped in [true, false] {
            let [path, copy, saved] =
                ["db", "copy", "saved"].map(|it| dir.join(format!("{it}-{mapped}")));
            let builder = Database::builder(path).mapped(mapped).memtable_size(256 << 10);
            let interval = Durability::Interval(std::time::Duration::from_millis(10));
            let (db, rows) = open(builder.clone().durability(interval));
            let mut expected = fill(&rows, shuffled(2000), 0, 200);
            expected.extend(fill(&rows, 0..5, 1, 40_000));
            let mut load = db.bulk_load();
            load.insert(&db.keyspace("loaded").unwrap(), "key", "value").unwrap();
            load.commit().and_then(|()| db.compact()).and_then(|()| db.wait_idle()).unwrap();
            assert_reads(&db.snapshot(), &rows, &expected, []);
            assert_eq!(rows.get_many(expected.keys()).unwrap().len(), expected.len());
            db.verify().and_then(|()| db.checkpoint(copy)).and_then(|()| db.close()).unwrap();
            builder.clone().repair(saved).unwrap();
            assert!(collect(open(builder.read_only(true)).1.iter()) == expected);
        }
    });
}
