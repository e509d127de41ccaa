//! `watch`, beside writers in other processes.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use chastka::prelude::*;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

struct Watcher {
    child: Child,
    output: Option<BufReader<ChildStdout>>,
}

impl Watcher {
    fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut child = sandbox.command(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let output = child.stdout.take().map(BufReader::new);
        let mut watcher = Self { child, output };
        assert_eq!(watcher.next(), Some(json!({"watch": "begin"})));
        watcher
    }
}

impl Iterator for Watcher {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&self.output.as_mut()?.lines().next()?.unwrap()).unwrap())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        drop(self.child.kill());
        self.child.wait().unwrap();
    }
}

#[test]
fn every_kind_of_change_is_printed_once_and_in_order() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let (users, other) = (db.keyspace("users").unwrap(), db.keyspace("other").unwrap());
    users.insert("before", "is not a change").unwrap();
    let mut all = Watcher::start(&sandbox, "watch db --limit 9");
    let mut some = Watcher::start(&sandbox, "watch db -k users --prefix a --limit 4");

    let mut batch = db.batch();
    batch.insert(&users, "ada", "18\u{1b}15");
    batch.insert(&other, [0xff], "é");
    batch.commit().unwrap();
    users.insert_until("grace", "", UNIX_EPOCH + Duration::from_secs(4_000_000_000)).unwrap();
    db.flush().unwrap();
    users.remove("grace").unwrap();
    let mut load = db.bulk_load();
    load.insert(&users, "alan", "1912").unwrap();
    load.insert(&users, "edsger", "1930").unwrap();
    load.commit().unwrap();
    users.remove_range("ab"..).unwrap();
    other.remove_range(.."z").unwrap();
    db.delete_keyspace("users").unwrap();

    let line = |commit: u64, change: &str, keyspace: &str, mut rest: Value| {
        (rest["commit"], rest["change"]) = (commit.into(), change.into());
        rest["keyspace"] = keyspace.into();
        rest
    };
    let ada = line(1, "insert", "users", json!({"key": "ada", "value_hex": "31381b3135"}));
    let grace = json!({"key": "grace", "value": "", "expires_at": "2096-10-02T07:06:40Z"});
    let expected = [
        ada.clone(),
        line(1, "insert", "other", json!({"key_hex": "ff", "value": "é"})),
        line(2, "insert", "users", grace),
        line(3, "remove", "users", json!({"key": "grace"})),
        line(4, "insert", "users", json!({"key": "alan", "value": "1912"})),
        line(4, "insert", "users", json!({"key": "edsger", "value": "1930"})),
        line(5, "remove_range", "users", json!({"from": "ab"})),
        line(6, "remove_range", "other", json!({"from": "", "to": "z"})),
        line(7, "delete_keyspace", "users", json!({})),
    ];
    assert_eq!(Vec::from_iter(&mut all), expected);
    let expected = [
        ada,
        line(2, "insert", "users", json!({"key": "alan", "value": "1912"})),
        line(3, "remove_range", "users", json!({"from": "ab", "to": "b"})),
        line(4, "delete_keyspace", "users", json!({})),
    ];
    assert_eq!(Vec::from_iter(&mut some), expected);
    assert!(all.child.wait().unwrap().success() && some.child.wait().unwrap().success());
}

/// Twenty runs are enough for one of them to merge the tables of the others.
#[test]
fn short_lived_writers_are_followed() {
    let sandbox = Sandbox::new();
    sandbox.run("put db key first");
    let mut watcher = Watcher::start(&sandbox, "watch db");
    for number in 1..=20 {
        sandbox.run(&format!("put db key {number}"));
        let expected = json!({
            "commit": number, "change": "insert", "keyspace": "default",
            "key": "key", "value": number.to_string(),
        });
        assert_eq!(watcher.next(), Some(expected));
    }
}

#[test]
fn a_watcher_that_was_held_up_says_what_it_missed_and_carries_on() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let rows = db.keyspace("default").unwrap();
    let mut watcher = Watcher::start(&sandbox, "watch db");
    // It cannot look at the database again until all of this line has been read.
    rows.insert("large", "x".repeat(1 << 20)).unwrap();
    watcher.output.as_mut().unwrap().fill_buf().unwrap();
    db.close().unwrap();
    let db = sandbox.open();
    let rows = db.keyspace("default").unwrap();
    ["1", "2", "3"].iter().for_each(|value| rows.insert("key", value).unwrap());
    db.close().unwrap();
    let db = sandbox.open();
    db.keyspace("default").unwrap().insert("after", "4").unwrap();

    assert_eq!(watcher.next().unwrap()["key"], "large");
    assert_eq!(watcher.next(), Some(json!({"watch": "missed", "summary": 2})));
    for (commit, value) in [(2, "3"), (3, "4")] {
        let line = watcher.next().unwrap();
        assert!(line["commit"] == commit && line["value"] == value, "{line}");
    }
}

#[test]
fn an_older_copy_in_the_place_of_the_database_is_a_miss() {
    let sandbox = Sandbox::new();
    sandbox.run("put db key 1");
    let manifest = std::fs::read(sandbox.path("db/chastka.manifest")).unwrap();
    sandbox.run("put db key 2");
    let mut watcher = Watcher::start(&sandbox, "watch db");
    sandbox.write("older", manifest);
    // Windows may refuse at a moment when the watcher is reading the manifest.
    let replace = || std::fs::rename(sandbox.path("older"), sandbox.path("db/chastka.manifest"));
    assert!((0..10_000).any(|_| replace().is_ok()));
    assert_eq!(watcher.next(), Some(json!({"watch": "missed"})));
    sandbox.run("put db key 3");
    assert_eq!(watcher.next().unwrap()["value"], "3");
}

#[test]
#[cfg(unix)]
fn a_restored_backup_at_its_path_is_a_miss_and_is_then_watched() {
    let sandbox = Sandbox::new();
    sandbox.run("put db key 1");
    sandbox.run("backup db safe");
    let mut watcher = Watcher::start(&sandbox, "watch db");
    std::fs::rename(sandbox.path("db"), sandbox.path("db.old")).unwrap();
    sandbox.run("backup safe db");
    assert_eq!(watcher.next(), Some(json!({"watch": "missed"})));
    sandbox.run("put db key 2");
    assert_eq!(watcher.next().unwrap()["value"], "2");
}

#[test]
fn it_ends_cleanly_when_its_pipe_is_closed_and_creates_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fails("watch db", 3, "no database");
    assert!(sandbox.files("").is_empty());
    sandbox.run("put db key 1");
    sandbox.fails("watch db -k users", 3, "no keyspace");
    let mut watcher = Watcher::start(&sandbox, "watch db");
    watcher.output = None;
    // A child that another test is starting may have the pipe for a moment.
    let status = (2..).find_map(|number| {
        sandbox.run(&format!("put db key {number}"));
        watcher.child.try_wait().unwrap()
    });
    assert!(status.unwrap().success());
}
