//! Immutable files and maps, on the real disk and the simulated one.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::map::WritableMemoryMap;
use super::{Directory, FileId, FileName, ImmutableFile, WriteMap};
use crate::error::Error;
use crate::sim::Disk;

const TABLE: FileName = FileName::Table(FileId(1));
const SIZE_BYTES: u64 = 1 << 20;

fn contents() -> Vec<u8> {
    (0..SIZE_BYTES).map(|at| (at % 251) as u8).collect()
}

fn write_and_open(directory: &Directory) -> ImmutableFile {
    directory.lock().unwrap();
    directory.create(TABLE).unwrap().write_at(&contents(), 0).unwrap();
    directory.open_immutable(TABLE).unwrap()
}

fn cut_in_half(file: &ImmutableFile) {
    let outside = std::fs::File::options().write(true).open(file.path()).unwrap();
    outside.set_len(SIZE_BYTES / 2).unwrap();
}

#[track_caller]
fn assert_reads(file: &ImmutableFile, offset: u64) {
    let mut found = [0; 300];
    file.read_ahead_if_cold(offset..offset + 300);
    file.prefetch(offset, 300);
    file.read(offset, &mut found).unwrap();
    assert_eq!(found, contents()[offset as usize..][..300]);
}

#[track_caller]
fn assert_damaged(file: &ImmutableFile, offset: u64) {
    let error = file.read(offset, &mut [0; 300]).unwrap_err();
    assert!(matches!(&error, Error::Corruption { path, .. } if path == file.path()), "{error}");
}

fn block_bus_errors() {
    // SAFETY: the calls only fill and read the set, and the thread is the test's own.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

#[test]
fn a_file_cut_short_is_an_error_past_the_cut_and_whole_before_it() {
    for (may_map, blocks) in [(true, false), (true, true), (false, false)] {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Directory::real(scratch.path()).unwrap().mapped(may_map);
        let file = write_and_open(&directory);
        let work = move || {
            blocks.then(block_bus_errors);
            assert_reads(&file, SIZE_BYTES - 300);
            assert_damaged(&file, SIZE_BYTES - 299);
            assert_damaged(&file, u64::MAX - 5);
            file.read_ahead(SIZE_BYTES - 5..u64::MAX);
            cut_in_half(&file);
            assert_damaged(&file, SIZE_BYTES - 300);
            assert_damaged(&file, SIZE_BYTES / 2 - 299);
            assert_reads(&file, SIZE_BYTES / 2 - 300);
        };
        std::thread::spawn(work).join().unwrap();
    }
}

#[test]
fn one_threads_fault_gives_no_other_thread_wrong_bytes() {
    let expected = &contents()[..SIZE_BYTES as usize / 2];
    for _ in 0..20 {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Directory::real(scratch.path()).unwrap();
        let file = write_and_open(&directory);
        cut_in_half(&file);
        let started = std::sync::Barrier::new(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut found = vec![0; expected.len()];
                started.wait();
                for _ in 0..20 {
                    file.read(0, &mut found).unwrap();
                    assert!(found == expected);
                }
            });
            started.wait();
            assert_damaged(&file, SIZE_BYTES - 300);
        });
    }
}

#[test]
fn a_discarded_file_is_readable_until_it_is_dropped_and_then_gone() {
    for (may_map, blocks) in [(true, false), (true, true), (false, false)] {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Directory::real(scratch.path()).unwrap().mapped(may_map);
        let file = write_and_open(&directory);
        directory.discard(TABLE);
        let work = move || {
            blocks.then(block_bus_errors);
            assert_reads(&file, 7);
        };
        std::thread::spawn(work).join().unwrap();
        assert!(!directory.list().unwrap().contains(&TABLE));
    }
}

#[test]
fn the_simulated_disk_changes_and_fails_an_open_file() {
    for may_map in [true, false] {
        let disk = Disk::new(0);
        let directory = Directory::new(disk.file_system(), "/".into()).mapped(may_map);
        let file = write_and_open(&directory);
        let steps = disk.steps();
        assert_reads(&file, 0);
        assert_eq!(disk.steps() == steps, may_map);

        disk.set_unreadable(file.path(), 1000..1001).unwrap();
        assert_reads(&file, 700);
        let error = file.read(701, &mut [0; 300]).unwrap_err();
        assert!(matches!(&error, Error::Io { path, .. } if path == file.path()), "{error}");

        disk.overwrite(file.path(), [9; 300]).unwrap();
        let mut found = [0; 300];
        file.read(0, &mut found).unwrap();
        assert_eq!(found, [9; 300]);
        assert_damaged(&file, 1);
    }
}

#[test]
fn a_store_that_the_file_cannot_back_fails_and_harms_nothing() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(SIZE_BYTES / 2).unwrap();
    let mut map = WritableMemoryMap::new(&file, 0..SIZE_BYTES).unwrap();
    assert!(map.suits_this_thread() && map.store(5, b"kept"));
    assert!(!map.store(SIZE_BYTES / 2 - 2, b"lost") && !map.store(5, b"late"));
    let mut found = [0; 4];
    file.read_exact_at(&mut found, 5).unwrap();
    assert_eq!(&found, b"kept");
}

#[test]
fn a_thread_that_comes_to_block_the_signal_stores_no_more() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(SIZE_BYTES).unwrap();
    let mut map = WritableMemoryMap::new(&file, 0..SIZE_BYTES).unwrap();
    let work = move || {
        assert!(map.store(0, b"row"));
        block_bus_errors();
        assert!(!map.suits_this_thread() && !map.store(3, b"row"));
    };
    std::thread::spawn(work).join().unwrap();
}

#[test]
fn any_other_bus_error_goes_to_the_earlier_handler_with_its_mask_and_only_once() {
    extern "C" fn report_mask(_: libc::c_int) {
        // SAFETY: the calls only fill and read the set, and write out a constant.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            let is_masked = libc::sigismember(&blocked, libc::SIGUSR1) == 1;
            libc::write(2, if is_masked { c"+" } else { c"-" }.as_ptr().cast(), 1);
        }
    }
    if std::env::var_os("CHASTKA_FAULT").is_some() {
        // SAFETY: the handler is fit to run at any time, and the byte lies within the map. Reading
        // it is meant to raise the signal. The alarm ends a child that would do so for ever.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = report_mask as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaddset(&mut action.sa_mask, libc::SIGUSR1);
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
            libc::alarm(5);
            assert!(super::sigbus::is_handler_in_place());
            let empty = tempfile::tempfile().unwrap();
            let map = memmap2::MmapOptions::new().len(1).map_raw(&empty).unwrap();
            map.as_ptr().read_volatile();
        }
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("any_other_bus_error").env("CHASTKA_FAULT", "1").current_dir(&scratch);
    let output = child.output().unwrap();
    assert_eq!((output.status.signal(), &output.stderr[..]), (Some(libc::SIGBUS), &b"+"[..]));
}
