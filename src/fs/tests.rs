//! Immutable files, and files that are in use, on the real disk and the simulated one.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

#[cfg(unix)]
use super::unix::tests::block_bus_errors;
use super::{Directory, FileId, FileName, ImmutableFile};
use crate::error::Error;
use crate::sim::{Disk, Fault, OperationKind};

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

/// Windows has no signals to block.
#[cfg(windows)]
fn block_bus_errors() {}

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

/// Has another program keep the files open, until it has refused this many operations of `kind`.
fn refuse(disk: &Disk, kind: OperationKind, times: u32) {
    let refused = AtomicU32::new(0);
    disk.intercept(move |_, operation| {
        (operation.kind == kind && refused.fetch_add(1, Relaxed) < times).then_some(Fault::InUse)
    });
}

#[test]
fn an_open_a_rename_and_a_removal_wait_for_a_file_that_is_in_use() {
    let disk = Disk::new(0);
    let directory = Directory::new(disk.file_system(), "/".into());
    refuse(&disk, OperationKind::Create, 3);
    drop(write_and_open(&directory));
    refuse(&disk, OperationKind::Rename, 3);
    directory.rename(TABLE, FileName::Manifest).unwrap();
    refuse(&disk, OperationKind::Open, 3);
    assert_eq!(directory.open(FileName::Manifest).unwrap().size_bytes().unwrap(), SIZE_BYTES);
    refuse(&disk, OperationKind::Remove, 3);
    directory.remove(FileName::Manifest).unwrap();
    assert_eq!(directory.list().unwrap(), []);
}

#[test]
fn a_discarded_file_that_is_in_use_goes_later_unless_its_name_is_used_again() {
    let disk = Disk::new(0);
    let directory = Directory::new(disk.file_system(), "/".into());
    directory.lock().unwrap();
    let [early, reused, next, last] = [1, 2, 3, 4].map(|id| FileName::Table(FileId(id)));
    [early, reused, next, last].into_iter().for_each(|name| drop(directory.create(name).unwrap()));
    refuse(&disk, OperationKind::Remove, u32::MAX);
    [early, reused].into_iter().for_each(|name| directory.discard(name));
    assert_eq!(directory.list().unwrap().len(), 4);
    disk.heal();
    directory.create_with(reused, b"new").unwrap();
    directory.discard(next);
    assert_eq!(directory.list().unwrap(), [reused, last]);
    refuse(&disk, OperationKind::Remove, 1);
    directory.discard(last);
    directory.unlock();
    assert_eq!(directory.list().unwrap(), [reused]);
}

#[test]
fn a_file_that_a_reader_has_open_is_replaced_by_the_time_that_it_closes() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = Directory::real(scratch.path()).unwrap();
    directory.lock().unwrap();
    directory.create_with(FileName::Manifest, b"old").unwrap();
    directory.create_with(FileName::NextManifest, b"newer").unwrap();
    let old = directory.open(FileName::Manifest).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(Duration::from_millis(30));
            assert_eq!(old.size_bytes().unwrap(), 3);
        });
        directory.rename(FileName::NextManifest, FileName::Manifest).unwrap();
    });
    assert_eq!(directory.open(FileName::Manifest).unwrap().size_bytes().unwrap(), 5);
}

#[test]
fn on_windows_a_reader_waits_for_a_manifest_that_is_being_replaced() {
    let disk = Disk::new(0);
    disk.act_as_windows();
    let opens = AtomicU32::new(0);
    disk.intercept(move |disk, operation| {
        if operation.kind == OperationKind::Open && opens.fetch_add(1, Relaxed) == 3 {
            disk.write(operation.path, "newer").unwrap();
        }
        None
    });
    let reader = Directory::new(disk.file_system(), "/".into());
    assert_eq!(reader.open(FileName::Manifest).unwrap().size_bytes().unwrap(), 5);
}
