//! Format 2 is frozen. `version-2` holds four directories, which may never change:
//!
//! - `killed`: [`histories::version_2`], copied while the database was open.
//! - `closed`: the same after its close.
//! - `zstd`: [`histories::version_2_zstd`], copied while open.
//! - `backup`: two moments of [`histories::version_2_backups`].
//!
//! To write them again, on any platform:
//! `CHASTKA_FIXTURE=NEW_DIR cargo test --test format -- --ignored write_version_2`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use chastka::{Builder, Error, Result, TableInfo};
use tempfile::TempDir;

use crate::histories::{self, prose, set, user, with_prefixes};
use crate::steps::{Player, Step, Write, expected};
use crate::{READ_AT, builder, contents, copy_files, key};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format/version-2").join(name)
}

fn copy_of(source: &Path) -> (TempDir, Builder) {
    let dir = tempfile::tempdir().unwrap();
    copy_files(source, dir.path());
    let builder = builder(dir.path(), READ_AT);
    (dir, builder)
}

fn logs_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = dir.read_dir().unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().unwrap() == "qlog")
}

/// Reads a copy as it is stored, and again after recovery, more writes, a compaction and a reopening.
fn assert_opens_whole(source: &Path, history: &[Step]) -> Result<()> {
    let (_dir, builder) = copy_of(source);
    let before = expected(history);
    for mapped in [true, false] {
        let db = builder.clone().read_only(true).mapped(mapped).open()?;
        assert!(contents(&db)? == before, "{source:?} as it is stored");
        db.verify()?;
    }
    let player = Player::open(builder.clone())?;
    assert!(contents(&player.db)? == before, "{source:?} after recovery");

    let more = [
        Step::Commit("users", vec![user(3, 99), Write::RemoveRange(key(200), key(210))]),
        Step::Commit("documents", vec![user(3, 99), set("later", prose(20_000, 99))]),
        // A new keyspace must not get the id, and so the rows, of an old one.
        Step::Commit("new", vec![user(3, 99)]),
        Step::Compact,
    ];
    player.play(&more)?.db.close()?;
    let db = builder.open()?;
    assert!(contents(&db)? == expected(history.iter().chain(&more)), "{source:?} written on");
    db.verify()
}

#[test]
fn a_killed_database_opens_whole() -> Result<()> {
    assert_opens_whole(&stored("killed"), &histories::version_2())
}

#[test]
fn a_closed_database_opens_whole() -> Result<()> {
    assert_opens_whole(&stored("closed"), &histories::version_2())
}

#[test]
#[cfg(feature = "zstd")]
fn zstd_opens_whole() -> Result<()> {
    assert_opens_whole(&stored("zstd"), &histories::version_2_zstd())
}

#[test]
#[cfg(not(feature = "zstd"))]
fn zstd_is_refused_by_name_and_other_rows_are_read() -> Result<()> {
    let (_dir, builder) = copy_of(&stored("zstd"));
    let (db, expected) = (builder.open()?, expected(&histories::version_2_zstd()));
    for (key, row) in &expected["plain"] {
        assert_eq!(db.keyspace("plain")?.get(key)?.as_deref(), Some(&row.value[..]));
    }
    for key in [key(1), "settled large prose".into(), "logged large prose".into()] {
        let error = db.keyspace("documents")?.get(key).unwrap_err();
        assert!(matches!(error, Error::MissingFeature { .. }), "{error}");
    }
    Ok(())
}

#[test]
fn each_moment_of_a_backup_opens_whole_and_the_backup_goes_on() -> Result<()> {
    let (dir, builder) = copy_of(&stored("backup"));
    let moments = builder.clone().backup_moments()?;
    let [first, second] = histories::version_2_backups();
    assert_eq!(moments.len(), 2);
    assert_opens_whole(&moments[1].path, &first)?;
    let mut history = Vec::from_iter(first.into_iter().chain(second));
    assert_opens_whole(&moments[0].path, &history)?;

    let (_restored, restored) = copy_of(dir.path());
    history.push(Step::Commit("users", vec![user(3, 99)]));
    Player::open(restored)?.play(&history[history.len() - 1..])?.db.backup(&dir)?;
    assert!(contents(&builder.clone().read_only(true).open()?)? == expected(&history));
    assert_eq!(builder.backup_moments()?.len(), 3);
    Ok(())
}

#[test]
fn the_sync_mark_shows_that_commits_are_missing() {
    let (dir, builder) = copy_of(&stored("killed"));
    logs_in(dir.path()).for_each(|log| fs::write(log, []).unwrap());
    let error = builder.clone().open().unwrap_err();
    assert!(matches!(error, Error::Corruption { .. }), "{error}");
    fs::remove_file(dir.path().join("chastka.synced")).unwrap();
    builder.open().expect("nothing else could show it");
}

#[test]
fn a_repair_needs_no_manifest() -> Result<()> {
    let ((dir, damaged), target) = (copy_of(&stored("killed")), tempfile::tempdir().unwrap());
    let saved = target.path().join("saved");
    fs::remove_file(dir.path().join("chastka.manifest")).unwrap();
    damaged.repair(&saved)?;
    assert!(contents(&builder(&saved, READ_AT).open()?)? == expected(&histories::version_2()));
    Ok(())
}

#[test]
fn keyspaces_keep_their_options() -> Result<()> {
    let (_dir, builder) = copy_of(&stored("killed"));
    let mut player = Player::open(builder)?;
    let mut history = histories::version_2();
    let rows = expected(&history);
    for (name, separator) in [("events", "/"), ("readings", "")] {
        for prefix in (0..120).map(|owner| format!("{owner:04}{separator}")) {
            let found =
                player.db.keyspace(name)?.prefix(&prefix).keys().collect::<Result<Vec<_>>>()?;
            let wanted = rows[name].keys().filter(|key| key.starts_with(prefix.as_bytes()));
            assert!(found.iter().map(|key| &key[..]).eq(wanted), "{prefix}");
        }
    }
    assert!(player.db.stats().filter.prefixes_rejected > 0, "the stored filters are used");

    history = with_prefixes(200..210, 2).into();
    history.extend([Step::Commit("plain", vec![set("zeros", [0; 100_000])]), Step::Compact]);
    player = player.play(&history)?;
    let prefixes: u64 = player.db.stats().levels.iter().map(|level| level.prefixes).sum();
    assert_eq!(prefixes, 2 * (100 + 5 + 10), "one for each owner, in both keyspaces");
    assert!(
        player.db.keyspace("plain")?.estimate(..)?.disk_bytes > 100_000,
        "it is not compressed"
    );
    Ok(())
}

#[test]
#[cfg(feature = "typed")]
fn typed_rows_keep_their_encoding() -> Result<()> {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Birth {
        year: u32,
    }
    let (_dir, builder) = copy_of(&stored("closed"));
    let births = builder.open()?.typed_keyspace::<(u16, i8, bool, String), Birth>("typed")?;
    assert_eq!(births.get((7, -2, true, "a\0"))?, Some(Birth { year: 1815 }));
    Ok(())
}

fn take_varint(bytes: &mut &[u8]) -> usize {
    let len = 1 + bytes.iter().take_while(|&&byte| byte >= 0x80).count();
    let groups = bytes.split_off(..len).unwrap().iter().rev();
    groups.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f))
}

/// Walks a table's frames as `docs/format.md` describes them.
fn frame_tags(table: &TableInfo) -> Vec<usize> {
    let file = fs::read(&table.file).unwrap();
    let (mut frames, mut tags) = (&file[..table.data_bytes as usize], Vec::new());
    while let Some(after_checksum) = frames.get(4..) {
        frames = after_checksum;
        let head = take_varint(&mut frames);
        if matches!(head % 16, 1..=4 | 6..=9) {
            take_varint(&mut frames);
        }
        frames = &frames[head / 16..];
        tags.push(head % 16);
    }
    tags
}

#[test]
fn the_databases_have_every_part_of_the_format() -> Result<()> {
    let mut tags = BTreeSet::new();
    for name in ["killed", "closed", "zstd"] {
        let (dir, builder) = copy_of(&stored(name));
        let db = builder.read_only(true).open()?;
        let (stats, tables) = (db.stats(), db.tables()?);
        assert!(tables.iter().all(|table| table.format == 2));
        tags.extend(tables.iter().flat_map(frame_tags));

        let has_logged_blobs = logs_in(dir.path()).any(|log| log.with_extension("qblob").exists());
        assert_eq!(has_logged_blobs, name != "closed");
        assert_eq!(stats.memtable_bytes > 0, name != "closed");
        assert!(stats.blobs.files > 0);
        if name != "zstd" {
            assert!(stats.levels.len() == 3 && stats.levels.iter().all(|level| level.tables > 0));
            assert!(stats.pinned.old_version_bytes > 0);
            assert!(tables.iter().any(|table| table.keys > 4096));
            assert!(tables.iter().any(|table| table.range_deletes > 1));
        }
    }
    assert_eq!(tags, (0..=12).collect());
    Ok(())
}

#[cfg(feature = "zstd")]
fn write_databases(target: &Path) -> Result<()> {
    let scratch = tempfile::tempdir().unwrap();
    let save = |name, saved_as| {
        copy_files(&scratch.path().join(name), &target.join(saved_as));
        // It is only noise, and an open makes it anew.
        fs::remove_file(target.join(saved_as).join("chastka.reserve")).unwrap();
    };
    // Nothing is left to chance or to the machine.
    let create = |name| {
        Player::open(
            builder(&scratch.path().join(name), crate::WRITTEN_AT).hash_seed(0x0123_4567_89ab_cdef),
        )
    };

    let player = create("tree")?.play(&histories::version_2())?;
    save("tree", "killed");
    player.db.close()?;
    save("tree", "closed");

    let _open = create("zstd")?.play(&histories::version_2_zstd())?;
    save("zstd", "zstd");

    let mut player = create("backed up")?;
    for steps in histories::version_2_backups() {
        player = player.play(&steps)?;
        player.db.backup_keeping(target.join("backup"), 5)?;
    }
    Ok(())
}

#[test]
#[cfg(feature = "zstd")]
fn this_build_writes_databases_with_the_same_rows() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    write_databases(dir.path())?;
    assert_opens_whole(&dir.path().join("killed"), &histories::version_2())?;
    assert_opens_whole(&dir.path().join("zstd"), &histories::version_2_zstd())
}

#[test]
#[cfg(feature = "zstd")]
#[ignore = "writes the stored databases"]
fn write_version_2() -> Result<()> {
    let target = std::env::var_os("CHASTKA_FIXTURE").expect("CHASTKA_FIXTURE names a new folder");
    fs::create_dir(&target).expect("a fixture is never written twice");
    write_databases(target.as_ref())
}
