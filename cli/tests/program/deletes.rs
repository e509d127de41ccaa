//! Counting, dumping and deleting many rows at once.

use crate::sandbox::Sandbox;

#[test]
fn count_dump_and_delete_take_just_the_rows_that_scan_shows() {
    for keys in [
        "--prefix a",
        "--hex --prefix ff",
        "--from ab",
        "--to b",
        "--from= --to a",
        "--prefix a --from ab --to az",
        "--from b --to a",
    ] {
        let sandbox = Sandbox::new();
        let db = sandbox.open();
        for name in ["default", "other"] {
            for key in [&b""[..], b"a", b"ab", b"az", b"b", b"\xff", b"\xff\xff"] {
                db.keyspace(name).unwrap().insert(key, "v").unwrap();
            }
        }
        db.close().unwrap();
        let (all, shown) = (sandbox.run("scan db"), sandbox.run(&format!("scan db {keys}")));
        let count = shown.lines().count();
        assert_eq!(sandbox.run(&format!("count db {keys}")), format!("{count}\n"), "{keys}");
        assert_eq!(sandbox.json(&format!("count db -k other {keys}"))["rows"], count);
        sandbox.run_on("load part", sandbox.run(&format!("dump db {keys}")));
        for name in ["default", "other"] {
            assert_eq!(sandbox.run(&format!("scan part -k {name}")), shown, "{keys}");
        }
        assert_eq!(sandbox.run(&format!("delete db {keys}")), "");
        assert_eq!(sandbox.run("count db"), format!("{}\n", 7 - count));
        let kept = all.lines().filter(|&row| shown.lines().all(|gone| gone != row));
        assert!(sandbox.run("scan db").lines().eq(kept), "{keys}");
        assert_eq!(sandbox.run("scan db -k other"), all);
    }
}

#[test]
fn a_bad_range_or_keyspace_is_refused_before_anything_is_printed() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1");
    for command in ["count", "dump"] {
        sandbox.fails(&format!("{command} db --hex --prefix xy"), 2, "not hex");
        sandbox.fails(&format!("{command} db -k other --prefix a"), 3, "no keyspace named");
    }
}

#[test]
fn everything_goes_only_when_that_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1");
    sandbox.fails("delete db", 2, "required");
    for slip in ["--prefix=", "--from=", "--hex --prefix="] {
        sandbox.fails(&format!("delete db {slip}"), 2, "--all");
    }
    for clash in ["a --prefix b", "a --all", "--all --to b"] {
        sandbox.fails(&format!("delete db {clash}"), 2, "cannot be used with");
    }
    assert_eq!(sandbox.run("scan db"), "a\t1\n");
    sandbox.run("delete db --all");
    assert_eq!(sandbox.run("scan db"), "");
}

#[test]
fn the_space_is_back_when_the_command_ends() {
    for (command, keyspaces) in [
        ("delete db -k big --prefix k", "big\nsmall\n"),
        ("delete db -k big --all", "big\nsmall\n"),
        ("delete-keyspace db big", "small\n"),
    ] {
        let sandbox = Sandbox::new();
        let (db, mut random) = (sandbox.open(), fastrand::Rng::with_seed(1));
        db.keyspace("small").unwrap().insert("a", "1").unwrap();
        for number in 0..4000 {
            let value: Vec<_> = (0..1000).map(|_| random.u8(..)).collect();
            db.keyspace("big").unwrap().insert(format!("k{number}"), value).unwrap();
        }
        db.close().unwrap();
        let size = || sandbox.files("db").values().map(Vec::len).sum::<usize>();
        let before = size();
        sandbox.run(command);
        assert!(size() + 4_000_000 <= before, "{command}: from {before} to {}", size());
        assert_eq!(sandbox.run("keyspaces db"), keyspaces);
        assert_eq!(sandbox.run("get db a -k small"), "1\n");
    }
}
