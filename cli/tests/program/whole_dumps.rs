//! A dump loads whole or not at all, whatever it is joined with.

use crate::sandbox::Sandbox;

/// As release 0.1.0 wrote it, with no marks.
const UNMARKED: &str = "{\"keyspace\":\"old\",\"key\":\"a\",\"value\":\"1\"}\n";

/// A dump of two rows and an empty keyspace.
fn dump(sandbox: &Sandbox) -> String {
    let db = sandbox.open();
    db.keyspace("empty").unwrap();
    for key in ["a", "b"] {
        db.keyspace("new").unwrap().insert(key, "é").unwrap();
    }
    db.close().unwrap();
    sandbox.run("dump db")
}

#[test]
fn a_dump_that_is_cut_anywhere_is_refused() {
    let sandbox = Sandbox::new();
    let dump = dump(&sandbox);
    for length in 1..dump.trim_end().len() {
        sandbox.write("in", &dump.as_bytes()[..length]);
        sandbox.fails("load copy in", 2, "cut short");
    }
    assert!(!sandbox.path("copy").exists());
}

#[test]
fn a_dump_that_lost_lines_is_refused_whatever_it_is_joined_with() {
    let sandbox = Sandbox::new();
    let dump = dump(&sandbox);
    let lines: Vec<_> = dump.split_inclusive('\n').collect();
    let (head, tail) = (lines[..2].concat(), lines[3..].concat());
    for (parts, cause) in [
        ([&head, &dump[..]], "cut short"),
        ([&dump, &head], "cut short"),
        ([&head, UNMARKED], "cut short"),
        ([UNMARKED, &head], "cut short"),
        ([UNMARKED, &tail], "lost its start"),
        ([&dump, &tail], "lost its start"),
        ([&head, &tail], "should have 3 lines, but has 2"),
    ] {
        sandbox.write("in", parts.concat());
        sandbox.fails("load copy in", 2, cause);
    }
    assert!(!sandbox.path("copy").exists());
}

#[test]
fn whole_dumps_load_in_any_mix_and_order() {
    let sandbox = Sandbox::new();
    let dump = dump(&sandbox);
    let reversed: String = dump.split_inclusive('\n').rev().collect();
    let mixes = [[&dump, &dump, UNMARKED], [UNMARKED, &dump, UNMARKED], [&reversed, UNMARKED, ""]];
    for (number, parts) in mixes.into_iter().enumerate() {
        let name = format!("copy{number}");
        sandbox.run_on(&format!("load {name}"), parts.concat());
        let mut contents = sandbox.contents(&name);
        assert_eq!(contents.remove("old").unwrap().len(), 1);
        assert_eq!(contents, sandbox.contents("db"));
    }
}

#[test]
fn a_dump_taken_as_records_is_checked_too() {
    let sandbox = Sandbox::new();
    dump(&sandbox);
    let dump = sandbox.run("dump db -k new");
    assert_eq!(sandbox.run_on("load copy --key key", &dump), b"loaded 2 rows into 1 keyspace\n");
    sandbox.write("in", dump.trim_end().rsplit_once('\n').unwrap().0);
    sandbox.fails("load copy in --key key", 2, "cut short");
}

#[test]
fn a_dump_that_failed_does_not_load() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let mut random = fastrand::Rng::with_seed(1);
    for key in 0..100_u8 {
        let value: Vec<_> = (0..200).map(|_| random.u8(..)).collect();
        db.keyspace("rows").unwrap().insert([key], value).unwrap();
    }
    db.compact().unwrap();
    db.close().unwrap();
    let mut files = sandbox.files("db").into_iter();
    let (table, mut bytes) =
        files.rfind(|(path, _)| path.extension().is_some_and(|kind| kind == "qtable")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(table, bytes).unwrap();

    let output = sandbox.command("dump db").output().unwrap();
    assert_eq!(output.status.code(), Some(5));
    sandbox.write("in", output.stdout);
    sandbox.fails("load copy in", 2, "cut short");
}
