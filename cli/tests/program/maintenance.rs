//! `compact`, `verify`, `checkpoint` and `repair`.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::Sandbox;

fn filled() -> Sandbox {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let rows = db.keyspace("default").unwrap();
    (0..1000).for_each(|n| rows.insert(format!("{n:04}"), format!("value {n}")).unwrap());
    sandbox
}

/// Flips a bit among the records of the largest table, and returns that table's name.
fn damage(sandbox: &Sandbox) -> String {
    let tables =
        sandbox.files("db").into_iter().filter(|(path, _)| path.extension().unwrap() == "qtable");
    let (path, mut bytes) = tables.max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let at = bytes.len() / 3;
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    path.file_name().unwrap().display().to_string()
}

#[test]
fn compact_frees_dead_rows_and_keeps_the_rest() {
    let sandbox = filled();
    sandbox.open().keyspace("default").unwrap().remove_range("0100"..).unwrap();
    let before = sandbox.contents("db");
    let report = sandbox.json("compact db");
    let size = |when: &str| report[when]["size_bytes"].as_u64().unwrap();
    assert!(size("after") < size("before") / 2, "{report}");
    assert_eq!(sandbox.contents("db"), before);
}

#[test]
fn verify_and_dump_name_a_damaged_file() {
    let sandbox = filled();
    assert!(sandbox.run("verify db").starts_with("ok"));
    let table = damage(&sandbox);
    sandbox.fails("verify db", 5, &table);
    sandbox.fails("dump db", 5, &table);
}

#[test]
fn a_checkpoint_beside_a_writer_has_its_unflushed_rows() {
    let sandbox = filled();
    let db = sandbox.open();
    db.keyspace("new").unwrap().insert("in", "the log").unwrap();
    sandbox.run("checkpoint db backups/monday");
    assert_eq!(sandbox.contents("backups/monday"), sandbox.contents("db"));
    assert_eq!(sandbox.run("get backups/monday in -k new"), "the log\n");
    sandbox.fails("checkpoint db backups/monday", 2, "not empty");
}

#[test]
#[cfg(unix)]
fn a_copy_follows_a_link_and_keeps_a_private_directory_private() {
    for command in ["checkpoint db copy", "repair db copy", "checkpoint db link", "repair db link/"]
    {
        let sandbox = filled();
        let copy = sandbox.path("copy");
        fs::create_dir(&copy).unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o700)).unwrap();
        symlink("copy", sandbox.path("link")).unwrap();
        sandbox.run(command);
        assert_eq!(sandbox.contents("copy"), sandbox.contents("db"), "{command}");
        assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o700, "{command}");
        assert!(sandbox.path("link").is_symlink(), "{command}");
    }
}

#[test]
fn repair_copies_the_readable_rows_and_names_the_rest() {
    let sandbox = filled();
    assert_eq!(sandbox.run("repair db whole"), "copied 1,000 rows\nno row was lost\n");
    let table = damage(&sandbox);
    let before = sandbox.files("db");
    let text = sandbox.run("repair db mended");
    assert!(text.contains(&table) && text.contains("keyspace \"default\", from"), "{text}");
    assert!(sandbox.files("db") == before);
    sandbox.run("verify mended");

    let report = sandbox.json("repair db again");
    let mut lost = sandbox.contents("whole").remove("default").unwrap();
    let saved = &sandbox.contents("again")["default"];
    lost.retain(|key, row| saved.get(key) != Some(row));
    // The rows of one block share a checksum, and are lost together.
    assert!((1..=128).contains(&lost.len()), "{} rows were lost", lost.len());
    assert_eq!(report["rows"], 1000 - lost.len());
    let range = &report["suspect_ranges"][0];
    let bound = |name: &str| match range[name].as_str() {
        Some(text) => text.as_bytes().to_vec(),
        None => const_hex::decode(range[format!("{name}_hex")].as_str().unwrap()).unwrap(),
    };
    assert_eq!(lost.range(bound("from")..bound("to")).count(), lost.len());
    assert_eq!(saved.range(bound("from")..bound("to")).count(), 0);
}

#[test]
fn the_compression_that_a_command_chooses_is_stored_and_compact_applies_it() {
    let sandbox = Sandbox::new();
    let row =
        |n| format!("{{\"id\":\"{n:04}\",\"text\":\"{}\"}}\n", format!("row {n} ").repeat(20));
    sandbox.write("rows.jsonl", String::from_iter((0..2000).map(row)));
    let stored_share = |command: &str| {
        sandbox.run(command);
        let stats = sandbox.json("stats db");
        stats["data_bytes"].as_f64().unwrap() / stats["raw_value_bytes"].as_f64().unwrap()
    };
    assert!(stored_share("load db rows.jsonl --key id --compression none") > 1.0);
    let before = sandbox.contents("db");
    assert!(stored_share("compact db") > 1.0);
    let lz4 = stored_share("compact db --compression lz4 --keyspace default");
    assert!(lz4 < 0.5 && stored_share("compact db --compression zstd") < lz4);
    assert_eq!(sandbox.contents("db"), before);
    sandbox.run("put db key value --compression none");
    assert!(stored_share("compact db") > 1.0);
    assert!(sandbox.run("inspect db").contains("raw keys"));
    sandbox.fails("compact db --compression zstd --keyspace typo", 3, "no keyspace named");
}

#[test]
fn a_command_gives_a_new_keyspace_its_prefix_and_cannot_change_it() {
    let sandbox = Sandbox::new();
    sandbox.run("put db ada/1 one --prefix-until /");
    sandbox.run("put db ada/2 two");
    sandbox.run("put db alan/1 three --prefix-until /");
    sandbox.fails("put db ada/3 four --prefix-bytes 4", 2, "cannot change to Bytes(4)");
    sandbox.fails("compact db --prefix-bytes 4", 2, "unexpected argument");
    sandbox.fails("put new ada 1815 --prefix-bytes 0", 2, "1..=65535");
    assert!(!sandbox.path("new").exists());
    sandbox.fails("put db ada/3 four --prefix-until ab", 2, "one ASCII character");
    sandbox.run("compact db");
    assert_eq!(sandbox.run("scan db --prefix ada/"), "ada/1\tone\nada/2\ttwo\n");
}
