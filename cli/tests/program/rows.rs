//! `get`, `put`, `delete` and `scan`.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn a_row_is_put_read_and_deleted_in_its_own_keyspace() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("put db ada 1815"), "");
    sandbox.run("put db ada -1 --keyspace users");
    assert_eq!(sandbox.run("get db ada --keyspace default"), "1815\n");
    assert_eq!(sandbox.json("get db ada -k users"), json!({"key": "ada", "value": "-1"}));
    sandbox.run("delete db ada");
    sandbox.run("delete db ada");
    sandbox.fails("get db ada", 1, "no key \"ada\"");
    assert_eq!(sandbox.run("get db ada -k users"), "-1\n");
}

#[test]
fn binary_goes_in_as_hex_and_comes_out_escaped() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --hex 00FF 0xc3a95c0a09ff");
    assert_eq!(sandbox.run("scan db"), "\\x00\\xff\té\\\\\\n\\t\\xff\n");
    assert_eq!(
        sandbox.json("get db --hex 00ff"),
        json!({"key_hex": "00ff", "value_hex": "c3a95c0a09ff"})
    );
    sandbox.fails("get db --hex 0g", 2, "not hex");

    let every_byte: Vec<u8> = (0..=255).collect();
    sandbox.run_on("put db blob --file -", &every_byte);
    assert_eq!(sandbox.run_on("get db blob --raw", ""), every_byte);
}

#[test]
fn a_row_expires_after_its_ttl() {
    let sandbox = Sandbox::new();
    let (before, ttl) = (SystemTime::now(), Duration::from_secs(24 * 3600 + 1800));
    sandbox.run("put db session ada --ttl 1d30m");
    for command in ["get db session", "scan db", "scan db --reverse"] {
        let expires_at: jiff::Timestamp =
            sandbox.json(command)["expires_at"].as_str().unwrap().parse().unwrap();
        assert!((before + ttl..=SystemTime::now() + ttl).contains(&expires_at.try_into().unwrap()));
    }
    sandbox.run("put db session ada --ttl 0s");
    sandbox.fails("get db session", 1, "no key");
    sandbox.fails("put db session ada --ttl 90", 2, "unit");
}

#[test]
fn a_refused_put_creates_nothing() {
    let sandbox = Sandbox::new();
    // A command line on Windows has room for only half as much.
    #[cfg(unix)]
    sandbox.fails(&format!("put db {} v", "k".repeat(65_536)), 2, "limit of 65535");
    sandbox.fails(&format!("put db k v -k {}", "n".repeat(256)), 2, "limit of 255");
    sandbox.fails("put db k --file absent", 2, "cannot open \"absent\"");
    sandbox.fails("put db --hex 00 xyz", 2, "not hex");
    assert!(!sandbox.path("db").exists());
}

#[test]
fn scan_agrees_with_a_filter_over_all_keys() {
    let sandbox = Sandbox::new();
    let keys = ["", "00", "61", "6100", "6161", "61ff", "61ffff", "62", "ff", "ff00", "ffff"];
    let db = sandbox.open();
    for key in keys {
        db.keyspace("default").unwrap().insert(const_hex::decode(key).unwrap(), key).unwrap();
    }
    db.close().unwrap();

    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..120 {
        let mut arguments = "scan db --hex".to_owned();
        let [prefix, from, to] = ["prefix", "from", "to"].map(|option| {
            let key = random.choice(keys).filter(|_| random.bool());
            key.inspect(|key| arguments += &format!(" --{option}={key}"))
        });
        // Hex sorts as its bytes do.
        let mut expected = keys.to_vec();
        expected.retain(|&key| {
            key.starts_with(prefix.unwrap_or(""))
                && Some(key) >= from
                && to.is_none_or(|to| key < to)
        });
        if random.bool() {
            arguments += " --reverse";
            expected.reverse();
        }
        let limit = random.usize(..12);
        expected.truncate(limit);
        let printed = sandbox.run(&format!("{arguments} --limit {limit}"));
        let values: Vec<_> = printed.lines().map(|line| line.split_once('\t').unwrap().1).collect();
        assert_eq!(values, expected, "{arguments}");
    }
    assert_eq!(sandbox.run("scan db --prefix aa --keys-only"), "aa\n");
    assert_eq!(sandbox.json("scan db --prefix aa --keys-only"), json!({"key": "aa"}));
}
