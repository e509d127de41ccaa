//! `dump` and `load`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::sandbox::Sandbox;

const GOOD: &str = r#"{"key":"a","value":"1"}"#;

#[test]
fn a_dump_loses_nothing() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let mut random = fastrand::Rng::with_seed(1);
    let pieces: [&[u8]; 12] = [
        b"a",
        b"sixteen letters.",
        b"\"",
        b"\\",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"\x7f",
        "é🦀".as_bytes(),
        "\u{202e}".as_bytes(),
        "\u{feff}".as_bytes(),
    ];
    let mut bytes = || {
        (0..random.usize(..6))
            .flat_map(|_| random.choice(pieces).unwrap().to_vec())
            .collect::<Vec<_>>()
    };
    for name in ["zebra", "", "default", "\u{1b}\"\n\u{9b}", &"n".repeat(255)] {
        let keyspace = db.keyspace(name).unwrap();
        for row in 0..300 {
            keyspace.insert(bytes(), bytes()).unwrap();
            let time = UNIX_EPOCH + Duration::new(9_000_000_000 + row, row as u32);
            keyspace.insert_until(bytes(), bytes(), time).unwrap();
        }
        keyspace.insert([0xfe; 65_535], "").unwrap();
    }
    db.keyspace("empty").unwrap();
    db.close().unwrap();

    let dump = sandbox.run("dump db");
    sandbox.run_on("load copy", &dump);
    assert!(sandbox.contents("copy") == sandbox.contents("db"));
    assert!(sandbox.run("dump copy") == dump);
    let lines = [r#"{"dump":"begin"}"#, r#"{"keyspace":"empty"}"#, r#"{"dump":"end","lines":1}"#];
    assert_eq!(sandbox.run("dump db -k empty"), lines.join("\n") + "\n");

    sandbox.run_on("load renamed - -k horse", sandbox.run("dump db -k zebra"));
    assert!(sandbox.contents("renamed")["horse"] == sandbox.contents("db")["zebra"]);
}

#[test]
fn records_are_stored_whole_under_their_field() {
    let sandbox = Sandbox::new();
    let records = [
        r#"{"inner":{"id":"no"}, "id": "\u00e9"}"#,
        r#"{"id":12345678901234567890123,"n":1.0}"#,
        r#"{"id":"twice","n":1}"#,
        r#"{"id":"twice","n":2}"#,
    ];
    sandbox.write("in", records.join("\n"));
    let report = sandbox.json("load db in --key id -k users");
    assert_eq!(report, json!({"rows": 3, "keyspaces": 1, "repeated_keys": 1}));
    for (key, line) in [("é", 0), ("12345678901234567890123", 1), ("twice", 3)] {
        assert_eq!(sandbox.run(&format!("get db {key} -k users --raw")), records[line]);
    }
}

#[test]
fn a_pointer_reaches_a_nested_key() {
    let sandbox = Sandbox::new();
    let record =
        r#"{"_id": {"$oid": "5f1d"}, "a/b": {"~1": [0, {"": 1.50}]}, "a.b": "flat", "n": 7}"#;
    sandbox.write("in", record);
    for (field, key) in
        [("/_id/$oid", "5f1d"), ("/a~1b/~01/1/", "1.50"), ("a.b", "flat"), ("/n", "7")]
    {
        sandbox.run(&format!("load db in --key {field}"));
        assert_eq!(sandbox.run(&format!("get db {key} --raw")), record);
    }
    for absent in ["/_id/oid", "/n/0", "/a~1b/~01/2", "/a~1b/~01/00", "/a~1b/~01/-"] {
        sandbox.fails(&format!("load db in --key {absent}"), 2, "no field");
    }
    for near_miss in ["_id", "_id.$oid", "/a~b"] {
        sandbox.fails(&format!("load db in --key {near_miss}"), 2, "JSON Pointer");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new();
    let other = r#"{"key":"b","value":"2"}"#;
    for (name, options) in [("dump", ""), ("records", " --key key")] {
        sandbox.run_on(&format!("load {name}{options}"), format!("{GOOD}\n{other}\n"));
        sandbox.run_on(
            &format!("load {name}2{options}"),
            format!("\u{feff}{GOOD}\r\n\r\n \t\n {other}"),
        );
        assert_eq!(sandbox.contents(name)["default"].len(), 2);
        assert_eq!(sandbox.contents(name), sandbox.contents(&format!("{name}2")));
    }
    assert_eq!(sandbox.run_on("load none", ""), b"loaded 0 rows into 0 keyspaces\n");
}

#[test]
fn an_expiry_may_have_any_offset_and_may_have_passed() {
    let sandbox = Sandbox::new();
    let row = |time: &str| json!({"key": "a", "value": "1", "expires_at": time}).to_string();
    sandbox.run_on("load db", row("2400-01-31 17:30:00.5+05:30"));
    assert_eq!(sandbox.json("get db a")["expires_at"], "2400-01-31T12:00:00.5Z");
    sandbox.run_on("load db", row("1960-01-01T00:00:00Z"));
    sandbox.fails("get db a", 1, "no key");
    for never in
        ["2555-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59.999999999-23:59"]
    {
        sandbox.run_on("load db", row(never));
        assert_eq!(sandbox.json("get db a"), json!({"key": "a", "value": "1"}));
    }
    sandbox.run_on("load db", row("0000-01-01T00:00:00+23:59"));
    sandbox.fails("get db a", 1, "no key");
    for vague in ["2400-01-31", "2400-01-31T12:00:00", "9999-12-31T23:59:59"] {
        sandbox.write("in", row(vague));
        sandbox.fails("load db in", 2, "no offset");
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_changed() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a old");
    let before = sandbox.files("db");
    let long_key = format!(r#"{{"key":"{}","value":""}}"#, "k".repeat(65_536));
    let long_name = format!(r#"{{"keyspace":"{}"}}"#, "n".repeat(256));
    let cases: [(&[u8], &str, &str); 21] = [
        (b"key,value", "", "not a JSON object"),
        (br#"["a","b"]"#, "", "array"),
        (b"\xff\xfe{\0", "", "UTF-8"),
        (b"{\"key\":\"\xe9\",\"value\":\"\"}", "", "UTF-8"),
        (br#"{"key":"b","#, "", "does not end"),
        (br#"{"key":"b","value":""}{}"#, "", "trailing"),
        (b"{\"key\":1}\r{\"key\":2}", " --key key", "CR alone"),
        (br#"{"dump":"end","lines":"3"}"#, "", "not a dump's mark"),
        (br#"{"key":"b"}"#, "", "no `value`"),
        (b"{}", "", "no `key`"),
        (br#"{"id":1}"#, "", "--key"),
        (br#"{"key_hex":"0","value":""}"#, "", "not hex"),
        (br#"{"key":"","key_hex":"","value":""}"#, "", "both"),
        (br#"{"key":"","value":"","expires_at":"soon"}"#, "", "not a time"),
        (long_key.as_bytes(), "", "limit of 65535"),
        (long_name.as_bytes(), "", "limit of 255"),
        (long_key.as_bytes(), " --key key", "limit of 65535"),
        (br#"{"Key":1}"#, " --key key", "no field \"key\""),
        (br#"{"key":null}"#, " --key key", "string or a number"),
        (br#"{"key":1,"key":2}"#, " --key key", "twice"),
        (br#"{"key":1,"rest":[1,]}"#, " --key key", r#"near `,"rest":[1,]}`"#),
    ];
    for (line, options, cause) in cases {
        sandbox.write("in", [GOOD.as_bytes(), b"\n\n", line, b"\nalso bad\n"].concat());
        for dir in ["db", "new/db"] {
            let message = sandbox.fails(&format!("load {dir} in{options}"), 2, cause);
            assert!(message.starts_with("error: line 3 of \"in\": "), "{message}");
        }
    }
    assert!(sandbox.files("db") == before);
    assert!(!sandbox.path("new").exists());
}

#[test]
#[cfg(unix)]
fn an_endless_line_that_is_no_object_is_refused() {
    Sandbox::new().fails("load db /dev/zero", 2, "line 1");
}

/// The input spans several of the blocks that are sorted apart, and one line is longer than a block.
#[test]
fn the_last_line_for_each_key_wins_in_a_large_unsorted_input() {
    const LINES: usize = 40_000;
    let sandbox = Sandbox::new();
    sandbox.run("put db 7 replaced -k even");
    sandbox.run("put db other kept -k even");
    let mut expected = BTreeMap::from([(("even", "other".to_owned()), "kept".to_owned())]);
    let (mut input, mut random) = (String::new(), fastrand::Rng::with_seed(2));
    for line in 0..LINES {
        let keyspace = ["even", "odd"][line % 2];
        let key = format!("{}{}", ["", "a shared start "][random.usize(..2)], random.u32(..2000));
        let value = format!("{line}{}", ".".repeat(if line == 20_000 { 17 << 20 } else { 800 }));
        let key = if line == 20_000 { "long".to_owned() } else { key };
        writeln!(input, r#"{{"keyspace":"{keyspace}","key":"{key}","value":"{value}"}}"#).unwrap();
        expected.insert((keyspace, key), value);
    }
    sandbox.write("bad", format!("{input}oops"));
    sandbox.fails("load db bad", 2, &format!("line {} of", LINES + 1));
    assert_eq!(sandbox.run("get db 7 -k even"), "replaced\n");

    sandbox.run_on("load db", input);
    let contents = sandbox.contents("db");
    assert_eq!(contents.values().map(BTreeMap::len).sum::<usize>(), expected.len());
    for ((keyspace, key), value) in expected {
        assert!(contents[keyspace][key.as_bytes()].value == value.as_bytes(), "{key}");
    }
}
