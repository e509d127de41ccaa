//! `keyspaces`, `stats`, `inspect`, and the rate limit of `compact`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// Two overlapping tables: even numbers in the older, and odd ones in the newer.
fn two_tables() -> Sandbox {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let numbers = db.keyspace("default").unwrap();
    db.keyspace("empty").unwrap();
    for parity in 0..2 {
        (parity..2000).step_by(2).for_each(|n| numbers.insert(format!("{n:04}"), "v").unwrap());
        db.flush().unwrap();
    }
    sandbox
}

#[test]
fn keyspaces_and_stats_describe_the_files() {
    let sandbox = two_tables();
    assert_eq!(sandbox.run("keyspaces db"), "default\nempty\n");
    assert_eq!(sandbox.json("keyspaces db"), json!(["default", "empty"]));
    let mut tables = sandbox.files("db");
    tables.retain(|path, _| path.extension().unwrap() == "qtable");
    let stats = sandbox.json("stats db");
    assert_eq!(stats["tables"], tables.len());
    assert_eq!(stats["size_bytes"], tables.values().map(Vec::len).sum::<usize>());
    assert!(sandbox.run("stats db").contains("keyspaces:           2\n"));
}

#[test]
fn stats_has_each_keyspace_of_a_live_database_and_none_of_its_own_counters() {
    let sandbox = two_tables();
    let writer = sandbox.open();
    writer.keyspace("new\x1b\"").unwrap().insert("in the log", "").unwrap();
    let stats = sandbox.json("stats db");
    let figures = |it: &Value| json!([it["name"], it["keys"], it["tables"]]);
    assert_eq!(
        Value::from_iter(stats["by_keyspace"].as_array().unwrap().iter().map(figures)),
        json!([["default", 2000, 2], ["empty", 0, 0], ["new\x1b\"", 1, 0]])
    );
    assert!(sandbox.run("stats db").contains(" 0 B  new\\x1b\"\n"));
    let page = sandbox.run("stats db --prometheus");
    assert!(page.contains("\nchastka_keyspace_keys{database=\"db\",keyspace=\"default\"} 2000\n"));
    assert!(["\x1b", "_total", "cache", "error"].iter().all(|it| !page.contains(it)), "{page}");
}

#[test]
fn inspect_shows_each_table_and_its_filter() {
    let sandbox = two_tables();
    let tree = sandbox.json("inspect db");
    let starts_at_one =
        |table: &&Value| table["first"] == json!({"keyspace": "default", "key": "0001"});
    let table = tree["tables"].as_array().unwrap().iter().find(starts_at_one).unwrap();
    assert_eq!((&table["keys"], &table["last"]["key"]), (&json!(1000), &json!("1999")));
    let figure = |name: &str| table["filter"][name].as_f64().unwrap();
    assert_eq!((figure("load") * figure("slots")).round(), 1000.0);
    assert!((8.0..40.0).contains(&figure("bits_per_key")));
    assert!((1e-9..1e-3).contains(&figure("false_positive_rate")));
    assert!(figure("longest_cluster") >= 2.0);
    assert!(sandbox.run("inspect db").contains("default/0001 .. default/1999"));
}

#[test]
fn inspect_follows_a_lookup() {
    let sandbox = two_tables();
    let outcomes = |key: &str| {
        let lookup = sandbox.json(&format!("inspect db {key}"));
        Value::from_iter(
            lookup["steps"].as_array().unwrap().iter().map(|step| step["outcome"].clone()),
        )
    };
    assert_eq!(outcomes("1001"), json!(["found"]));
    assert_eq!(outcomes("1000"), json!(["rejected", "found"]));
    assert_eq!(outcomes("1000x"), json!(["rejected", "rejected"]));
    assert!(sandbox.run("inspect db 1000").contains(".qtable  rejected by the filter"));
    sandbox.run("delete db 1000");
    assert_eq!(sandbox.json("inspect db 1000")["found"], false);
}

#[test]
fn compact_keeps_to_a_rate_limit() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let rows = db.keyspace("default").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2 {
        let mut batch = db.batch();
        for _ in 0..200 {
            let value = Vec::from_iter((0..1000).map(|_| rng.u8(..)));
            chastka::Writable::insert(&mut batch, &rows, rng.u64(..).to_be_bytes(), value);
        }
        batch.commit().unwrap();
        db.flush().unwrap();
    }
    db.close().unwrap();
    let started = std::time::Instant::now();
    let size_bytes = sandbox.json("compact db --rate-limit 1")["after"]["size_bytes"].as_f64();
    // An idle twentieth of a second may have been saved up.
    assert!(started.elapsed().as_secs_f64() + 0.05 >= size_bytes.unwrap() / f64::from(1 << 20));
}
