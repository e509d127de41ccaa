//! `compact`, `verify`, `checkpoint` and `repair`.

use std::fs;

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
