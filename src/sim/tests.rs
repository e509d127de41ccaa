//! The crash tests are only as good as the disk is harsh, so each promised outcome must occur.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::{Disk, Fault};
use crate::fs::{Access, Dir, File};

fn root(disk: &Disk) -> Arc<dyn Dir> {
    disk.file_system().open_dir(Path::new("/")).unwrap()
}

fn create(disk: &Disk, name: &str, bytes: &[u8]) -> Box<dyn File> {
    let file = root(disk).open(name, Access::Create).unwrap();
    file.write_at(bytes, 0).unwrap();
    file
}

fn create_synced(disk: &Disk, name: &str, bytes: &[u8]) -> Box<dyn File> {
    let file = create(disk, name, bytes);
    file.sync().unwrap();
    root(disk).sync().unwrap();
    file
}

fn outcomes<T: Ord>(disk: &Disk, observe: impl Fn(Disk) -> T) -> BTreeSet<T> {
    (0..2000).map(|seed| observe(disk.copy_after_power_loss(seed))).collect()
}

#[test]
fn unsynced_sectors_survive_in_any_combination_and_synced_bytes_always() {
    let disk = Disk::new(0);
    create_synced(&disk, "file", &[1; 1536]).write_at(&[2; 1500], 36).unwrap();
    let files = outcomes(&disk, |copy| copy.read("file").unwrap());
    assert!(files.iter().all(|file| file.len() == 1536 && file[..36] == [1; 36]));
    let combinations: BTreeSet<_> = files.iter().map(|it| [it[511], it[1023], it[1535]]).collect();
    assert_eq!(combinations.len(), 8);
    assert!(files.iter().any(|file| file[512] != file[1023]), "no sector was torn");
}

#[test]
fn a_grown_file_has_any_length_and_any_filling() {
    let disk = Disk::new(0);
    disk.write("old", [7; 8]).unwrap();
    disk.remove("old").unwrap();
    create_synced(&disk, "file", &[1; 4]).write_at(&[2; 4], 4).unwrap();
    let files = outcomes(&disk, |copy| copy.read("file").unwrap());
    assert_eq!(files.iter().map(Vec::len).collect::<BTreeSet<_>>(), (4..=8).collect());
    for tail in [0, 2, 7] {
        assert!(files.contains(&[[1; 4], [tail; 4]].concat()));
    }
}

#[test]
fn unsynced_names_survive_in_any_combination_but_a_rename_is_atomic() {
    let disk = Disk::new(0);
    create_synced(&disk, "removed", b"");
    create_synced(&disk, "target", b"old");
    create_synced(&disk, "source", b"new");
    create(&disk, "created", b"").sync().unwrap();
    root(&disk).rename("source", "target").unwrap();
    root(&disk).remove("removed").unwrap();
    let combinations = outcomes(&disk, |copy| {
        assert_eq!(copy.read("source").is_ok(), copy.read("target").unwrap() == b"old");
        copy.list("/").unwrap()
    });
    assert_eq!(combinations.len(), 8);
}

#[test]
fn a_failed_sync_may_lose_data_that_reads_still_see_and_no_later_sync_writes() {
    let haunted = (0..50).any(|seed| {
        let disk = Disk::new(seed);
        let file = create_synced(&disk, "file", b"old");
        file.write_at(b"new", 0).unwrap();
        disk.fail_at(disk.steps(), Fault::FailPartway);
        file.sync().unwrap_err();
        file.sync().unwrap();
        let cached = disk.read("file").unwrap();
        disk.lose_power();
        cached == b"new" && disk.read("file").unwrap() == b"old"
    });
    assert!(haunted);
}

#[test]
fn a_failed_sync_may_have_persisted() {
    let disk = Disk::new(0);
    let file = create_synced(&disk, "file", b"old");
    file.write_at(b"new", 0).unwrap();
    disk.fail_from(0, Fault::FailAfterEffect);
    file.sync().unwrap_err();
    assert_eq!(outcomes(&disk, |copy| copy.read("file").unwrap()), [b"new".to_vec()].into());
}

#[test]
fn a_kill_keeps_the_cache_unsynced_frees_the_lock_and_ends_old_handles() {
    let disk = Disk::new(0);
    let (file, dead) = (create(&disk, "file", b"cached"), root(&disk));
    let dead_lock = dead.try_lock().unwrap();
    assert_eq!(dead.try_lock().err().unwrap().kind(), ErrorKind::WouldBlock);
    disk.kill_process();
    assert!(file.write_at(b"late", 0).is_err() && dead.sync().is_err());
    assert_eq!(disk.read("file").unwrap(), b"cached");
    assert_eq!(outcomes(&disk, |copy| copy.read("file").is_ok()).len(), 2);
    let _lock = root(&disk).try_lock().unwrap();
    drop(dead_lock);
    assert!(root(&disk).try_lock().is_err());
}

#[test]
fn a_full_disk_takes_what_fits_and_counts_a_linked_file_once() {
    let disk = Disk::new(0);
    disk.set_capacity(6);
    let file = create(&disk, "file", b"1234");
    disk.hard_link("file", "link").unwrap();
    assert_eq!(file.write_at(b"5678", 4).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(disk.read("link").unwrap(), b"123456");
    disk.heal();
    file.write_at(b"78", 6).unwrap();
    assert_eq!(disk.used_bytes(), 8);
}

#[test]
fn as_windows_it_refuses_whatever_an_open_file_stands_in_the_way_of() {
    let disk = Disk::new(0);
    disk.act_as_windows();
    let (fs, path) = (disk.copy_after_kill(1).file_system(), Path::new("/dir"));
    fs.create_dir(path).unwrap();
    let dir = fs.open_dir(path).unwrap();
    for name in ["read", "other"] {
        dir.open(name, Access::Create).unwrap().write_at(b"row", 0).unwrap();
    }
    let file = dir.open("read", Access::Read).unwrap();
    assert!(file.sync().is_err() && file.map_to_read(3).is_none());
    dir.open("read", Access::Sync).unwrap().sync().unwrap();
    assert!(dir.rename("other", "read").is_err());

    dir.remove("read").unwrap();
    file.read_at(&mut [0; 3], 0).unwrap();
    assert_eq!(dir.list().unwrap().len(), 2);
    assert_eq!(dir.open("read", Access::Read).err().unwrap().kind(), ErrorKind::NotFound);
    assert!(dir.open("read", Access::Create).is_err());
    drop(dir);
    assert!(fs.rename_dir(path, Path::new("/moved")).is_err());
    drop(file);
    fs.rename_dir(path, Path::new("/moved")).unwrap();
    assert_eq!(fs.open_dir(Path::new("/moved")).unwrap().list().unwrap(), ["other"]);
}
