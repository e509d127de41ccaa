//! What the change feed, typed keyspaces and savepoints cost, beside the same work without them.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use chastka::prelude::*;
use chastka::{Feed, Result};
use serde::{Deserialize, Serialize};

const ROUNDS: usize = 3;

/// Prints the best of a few rounds, each on a new database, unless the arguments name other rows.
fn report(name: &str, count: u64, round: impl Fn(&Database, &Keyspace) -> Result<Duration>) {
    let mut chosen = std::env::args().skip(1).filter(|word| !word.starts_with('-')).peekable();
    if chosen.peek().is_some() && !chosen.any(|word| name.contains(&word)) {
        return;
    }
    let run = |_| {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let db = Database::builder(&dir).durability(Durability::Buffered).open().unwrap();
        round(&db, &db.keyspace("rows").unwrap()).unwrap()
    };
    let best = (0..ROUNDS).map(run).min().unwrap_or_default();
    println!("{name:64} {:9.0} ns", best.as_nanos() as f64 / count as f64);
}

fn time(count: u64, step: impl FnMut(u64) -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    (0..count).try_for_each(step).map(|()| started.elapsed())
}

fn scattered(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn feeds() {
    type Watch = fn(&Database, &Keyspace) -> Vec<Feed>;
    let whole: Watch = |db, _| vec![db.watch().unwrap().1];
    let cases: [(&str, Watch, bool); 5] = [
        ("no feed", |_, _| Vec::new(), false),
        ("a feed that is read", whole, true),
        ("a feed that is not", whole, false),
        ("100 that are not", |db, _| (0..100).map(|_| db.watch().unwrap().1).collect(), false),
        (
            "1,000 of other prefixes",
            |_, rows| (0..1000).map(|n| rows.watch_prefix(format!("{n:04}")).unwrap().1).collect(),
            false,
        ),
    ];
    for (value_bytes, count) in [(100, 150_000), (1 << 20, 60)] {
        let value = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(value_bytes));
        for (name, watch, is_read) in cases {
            report(&format!("feed: insert {value_bytes} bytes, {name}"), count, |db, rows| {
                let mut feeds = watch(db, rows);
                thread::scope(|scope| {
                    if let Some(feed) = feeds.pop_if(|_| is_read) {
                        scope.spawn(|| feed.take(count as usize).for_each(|it| drop(it.unwrap())));
                    }
                    time(count, |number| rows.insert(scattered(number).to_be_bytes(), &value))
                })
            });
        }
        report(&format!("feed: read a commit of {value_bytes} bytes"), count, |db, rows| {
            let (_, mut feed) = db.watch()?;
            time(count, |number| rows.insert(number.to_be_bytes(), &value))?;
            time(count, |_| feed.next().unwrap().map(|it| _ = black_box(it.changes().next())))
        });
    }
    report("feed: write, and hear back from a waiting subscriber", 5000, |db, rows| {
        let answers = db.keyspace("answers")?;
        let (questions, mut heard) = (rows.watch()?.1, answers.watch()?.1);
        thread::scope(|scope| {
            scope.spawn(|| questions.take(5000).for_each(|_| answers.insert("key", "").unwrap()));
            time(5000, |_| rows.insert("key", "").and(heard.next().unwrap().map(drop)))
        })
    });
}

#[derive(Serialize, Deserialize)]
struct User {
    name: String,
    born: u16,
    scores: Vec<u32>,
}

fn typed() {
    for (scores, count) in [(3, 100_000), (1000, 5000)] {
        let user =
            User { name: "Ada Lovelace".to_owned(), born: 1815, scores: (0..scores).collect() };
        for (name, is_typed) in [("its bytes", false), ("typed", true)] {
            for operation in ["insert", "get", "scan"] {
                report(
                    &format!("typed: {operation} {scores} scores, {name}"),
                    count,
                    |db, rows| {
                        let users = rows.typed::<(String, u64), User>();
                        let key = |number| ("tenant", scattered(number));
                        let keys = Vec::from_iter((0..count).map(|it| users.encode_key(key(it))));
                        let value = users.encode_value(&user)?;
                        let inserted = time(count, |number| match is_typed {
                            true => users.insert(key(number), &user),
                            false => rows.insert(&keys[number as usize], &value),
                        })?;
                        db.flush()?;
                        let (mut typed_rows, mut raw_rows) = (users.iter(), rows.iter());
                        match (operation, is_typed) {
                            ("get", true) => time(count, |n| users.get(key(n)).map(keep)),
                            ("get", false) => {
                                time(count, |n| rows.get(&keys[n as usize]).map(keep))
                            }
                            ("scan", true) => time(count, |_| typed_rows.next().unwrap().map(keep)),
                            ("scan", false) => time(count, |_| raw_rows.next().unwrap().map(keep)),
                            _ => Ok(inserted),
                        }
                    },
                );
            }
        }
    }
}

fn keep<T>(value: T) {
    black_box(value);
}

fn savepoints() {
    const TRIES: u64 = 1000;
    for earlier in [100, 200_000] {
        for (name, rolls_back, removes_range) in [
            ("write and read", false, false),
            ("and roll back", true, false),
            ("and roll back a range's removal", true, true),
        ] {
            report(&format!("savepoint: after {earlier} writes, {name}"), TRIES, |db, rows| {
                let mut tx = db.transaction();
                (0..earlier).for_each(|n| tx.insert(rows, scattered(n).to_be_bytes(), [0; 100]));
                tx.get(rows, "key")?;
                time(TRIES, |number| {
                    let (savepoint, key) = (tx.savepoint(), number.to_be_bytes());
                    tx.insert(rows, key, [0; 100]);
                    if removes_range {
                        tx.remove_prefix(rows, key);
                    }
                    keep(tx.get(rows, key)?);
                    if rolls_back { tx.rollback_to(savepoint) } else { Ok(()) }
                })
            });
        }
    }
}

fn main() {
    feeds();
    typed();
    savepoints();
}
