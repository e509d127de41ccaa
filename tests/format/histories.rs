//! What was written to the stored databases. None of these histories may ever change.

use chastka::{Compression, KeyspaceOptions, Prefix};

use crate::steps::{Step, Write};
use crate::{key, noise};

/// Before the time of reading, and after it.
const PAST: u64 = 1500;
const FUTURE: u64 = 3000;
/// A value goes to a frame of its own from 2 KiB, and to a blob file from 8 KiB.
const LONG: usize = 3000;
const LARGE: usize = 9000;

pub fn set(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Write {
    Write::Insert { key: key.into(), value: value.into(), until: None }
}

fn set_until(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>, until: u64) -> Write {
    Write::Insert { key: key.into(), value: value.into(), until: Some(until) }
}

fn remove(number: u32) -> Write {
    Write::Remove(key(number))
}

fn remove_range(start: u32, end: u32) -> Write {
    Write::RemoveRange(key(start), key(end))
}

pub fn user(number: u32, round: u32) -> Write {
    let json = format!(
        r#"{{"id":{number},"round":{round},"status":"active","roles":["reader","writer"]}}"#
    );
    set(key(number), json)
}

fn users(numbers: impl Iterator<Item = u32>, round: u32) -> Vec<Write> {
    numbers.map(|number| user(number, round)).collect()
}

/// Bytes that compress well.
pub fn prose(len: usize, seed: u64) -> Vec<u8> {
    let words =
        ["quotient ", "remainder ", "run ", "cluster ", "slot ", "table ", "level ", "log "];
    let picks = noise(len, seed).into_iter().map(|byte| words[usize::from(byte % 8)]);
    picks.flat_map(str::bytes).take(len).collect()
}

/// Rows that share much with those in other blocks, and little within one, which calls for a dictionary.
fn documents(count: u32) -> Vec<Write> {
    let document = |number: u32| {
        let shared = noise(160, u64::from(number % 24)).into_iter().map(|byte| b'a' + byte % 26);
        set(key(number), Vec::from_iter(shared.chain(number.to_string().bytes())))
    };
    (0..count).map(document).collect()
}

/// A value of each size that is stored in its own way, one that compresses and one that does not.
fn long_values(name: &str, seed: u64) -> Vec<Write> {
    vec![
        set(format!("{name} large noise"), noise(LARGE, seed)),
        set_until(format!("{name} large prose"), prose(LARGE, seed), FUTURE),
        set(format!("{name} long noise"), noise(LONG, seed + 1)),
        set(format!("{name} long prose"), prose(LONG, seed + 1)),
    ]
}

/// Events whose keys begin with an owner's name and a slash, and readings that begin with 4 bytes.
pub fn with_prefixes(owners: impl Iterator<Item = u32> + Clone, round: u32) -> [Step; 2] {
    let rows = |separator: &'static str| {
        let pairs = owners.clone().flat_map(|owner| (0..3).map(move |n| (owner, n)));
        pairs.map(|(owner, n)| set(format!("{owner:04}{separator}{round}.{n}"), [n])).collect()
    };
    [Step::Commit("events", rows("/")), Step::Commit("readings", rows(" "))]
}

pub fn version_1() -> Vec<Step> {
    let commit = |name, write| Step::Commit(name, vec![write]);
    let in_users = |write| commit("users", write);
    let expiring =
        |number, until| commit("sessions", set_until(key(number), noise(12, until), until));

    let mut steps = vec![
        Step::CreateKeyspace("empty", KeyspaceOptions::new()),
        commit("gone", set(key(1), noise(9, 1))),
    ];
    steps.extend(users(0..600, 0).into_iter().map(in_users));
    steps.extend([
        commit("blobs", set("", "")),
        commit("blobs", set([0xff; 300], noise(5000, 2))),
        commit("blobs", set("long text", "many of the same words, ".repeat(1000))),
        commit("blobs", set("long and packed", noise(4500, 3).repeat(2))),
        commit("сховище", set("ключ", "частка")),
        expiring(1, 1500),
        expiring(2, 3000),
        Step::Compact,
    ]);
    // The snapshot keeps old versions, sequence numbers and layers of range deletes.
    steps.extend([remove_range(40, 60), user(50, 1), user(105, 1)].map(in_users));
    steps.push(Step::HoldSnapshot);
    steps.extend(users(100..120, 2).into_iter().map(in_users));
    steps.extend([remove(7), remove(110), remove_range(55, 70), user(65, 2)].map(in_users));
    steps.extend([Step::DeleteKeyspace("gone"), Step::Flush]);
    steps.push(Step::BulkLoad("users", (580..640).map(|n| set(key(n), key(n))).collect()));
    // These stay in the log.
    steps.extend([user(7, 3), remove(8), remove_range(590, 610), user(600, 3)].map(in_users));
    steps.extend([expiring(3, 1600), expiring(4, 4000)]);
    steps.push(commit("logged", set(key(1), noise(40, 4))));
    steps
}

/// Every part of format 2 but zstd, which a build may lack.
pub fn version_2() -> Vec<Step> {
    let options = KeyspaceOptions::new;
    let mut steps = vec![
        Step::CreateKeyspace("empty", options()),
        Step::Commit("gone", vec![set("large", noise(LARGE, 1)), set("small", "row")]),
        Step::CreateKeyspace("documents", options().compression(Compression::Lz4)),
        Step::Commit("documents", documents(400)),
        Step::Commit("documents", long_values("settled", 10)),
        // More keys than one partition holds.
        Step::Commit("counters", (0..4200_u32).map(|n| set(n.to_be_bytes(), [n as u8])).collect()),
        Step::Commit("users", users(0..300, 0)),
        Step::CreateKeyspace("plain", options().compression(Compression::None)),
        Step::Commit("plain", [users(0..20, 0), long_values("settled", 20)].concat()),
        Step::CreateKeyspace("events", options().prefix(Prefix::Until(b'/'))),
        Step::CreateKeyspace("readings", options().prefix(Prefix::Bytes(4))),
        Step::Commit("events", vec![set("no prefix", "")]),
    ];
    steps.extend(with_prefixes(0..100, 0));
    steps.extend([
        Step::Commit("edges", vec![set("", ""), set([b'k'; 65_535], "k"), set([0xff; 300], [0])]),
        Step::Commit("сховище", vec![set("ключ", "частка")]),
        Step::Commit("sessions", vec![set_until("a", "1", PAST), set_until("b", "2", FUTURE)]),
        // The key `(7_u16, -2_i8, true, "a\0")`, and a struct whose field `year` is 1815.
        Step::Commit("typed", vec![set(*b"\0\x07\x7e\x03a\x01\0\0", *b"\x81\xa4year\xcd\x07\x17")]),
        Step::Compact,
        // So many tables that the tree gains a level.
        Step::Reopen { table_bytes: 4 << 10 },
        Step::BulkLoad("loaded", (0..400).map(|n| set(key(n), noise(300, n.into()))).collect()),
        Step::WaitIdle,
    ]);
    // So many flushes that they are merged into the level between.
    for round in 1..=8 {
        steps.extend([Step::Commit("users", users((round..300).step_by(7), round)), Step::Flush]);
    }
    steps.extend([
        Step::WaitIdle,
        Step::Reopen { table_bytes: 1 << 20 },
        // The snapshots keep old versions, sequence numbers and layers of range deletes.
        Step::Commit("users", vec![remove_range(40, 60), user(50, 9), user(105, 9)]),
        Step::Commit("documents", long_values("flushed", 30)),
        Step::HoldSnapshot,
        Step::Commit("users", users(100..120, 10)),
        Step::Commit("users", vec![remove(7), remove(110), remove_range(55, 70), user(65, 10)]),
        Step::Commit("documents", long_values("flushed", 40)),
        Step::Commit("sessions", vec![set_until("b", "3", PAST), set_until("c", "4", 1 << 33)]),
        Step::DeleteKeyspace("gone"),
    ]);
    steps.extend(with_prefixes((90..110).step_by(2), 1));
    let mut loaded = users(280..320, 11);
    loaded[0] = remove(280);
    loaded[1] = set_until(key(281), "expires", FUTURE);
    loaded[2] = set(key(282), prose(LARGE, 50));
    steps.extend([
        Step::Flush,
        Step::BulkLoad("users", loaded),
        // These stay in the log, and only the first are synced.
        Step::Commit("users", vec![user(7, 12), remove(8), remove_range(290, 310), user(300, 12)]),
        Step::CreateKeyspace("logged", options().compression(Compression::Lz4)),
        Step::Commit("logged", long_values("logged", 60)),
        Step::Sync,
        Step::Commit("plain", vec![set("logged large prose", prose(LARGE, 70))]),
        Step::Commit("sessions", vec![set_until("d", "5", PAST), set_until("e", "6", FUTURE)]),
    ]);
    steps
}

/// zstd in blocks, long values and blob files. Only the keyspace `plain` can be read without it.
pub fn version_2_zstd() -> Vec<Step> {
    #[cfg(feature = "zstd")]
    let zstd = || KeyspaceOptions::new().compression(Compression::Zstd);
    // Such a build cannot write this history, but needs to know its rows.
    #[cfg(not(feature = "zstd"))]
    let zstd = KeyspaceOptions::new;
    vec![
        Step::Commit("plain", users(0..20, 0)),
        Step::CreateKeyspace("documents", zstd()),
        Step::Commit("documents", [documents(2000), long_values("settled", 10)].concat()),
        Step::Compact,
        // Too few rows for a dictionary.
        Step::CreateKeyspace("few", zstd()),
        Step::BulkLoad("few", [users(0..50, 0), long_values("loaded", 20)].concat()),
        Step::Commit("documents", vec![remove(5), set("logged large prose", prose(LARGE, 30))]),
    ]
}

/// A backup is made after each of these.
pub fn version_2_backups() -> [Vec<Step>; 2] {
    [
        vec![
            Step::Commit("users", [users(0..100, 0), long_values("first", 10)].concat()),
            Step::Commit("gone", users(0..3, 0)),
            Step::Flush,
            Step::Commit("users", vec![user(1, 1)]),
        ],
        vec![
            Step::DeleteKeyspace("gone"),
            Step::Commit("users", vec![remove_range(10, 20), set("second", prose(LARGE, 20))]),
        ],
    ]
}
