//! What every command owes its user.

use std::fs;
use std::io::pipe;

use crate::sandbox::Sandbox;

const READERS: [&str; 9] = [
    "get db k",
    "scan db",
    "count db",
    "keyspaces db",
    "stats db",
    "inspect db",
    "inspect db k",
    "dump db",
    "verify db",
];

#[test]
fn readers_work_beside_a_writer_and_writers_are_refused() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    db.keyspace("default").unwrap().insert("k", "only in the log").unwrap();
    let before = sandbox.files("db");
    for command in READERS {
        assert_ne!(sandbox.run(command), "");
    }
    assert_eq!(sandbox.run("get db k"), "only in the log\n");
    for command in [
        "put db k v",
        "delete db k",
        "delete db --all",
        "delete-keyspace db default",
        "compact db",
        "load db",
        "repair db copy",
    ] {
        sandbox.fails(command, 4, "already open");
    }
    assert!(sandbox.files("db") == before);
}

#[test]
fn a_mistyped_path_or_keyspace_creates_nothing() {
    let sandbox = Sandbox::new();
    let commands = || {
        READERS.into_iter().chain([
            "delete db k",
            "delete db --prefix k",
            "delete-keyspace db default",
            "compact db",
            "checkpoint db copy",
            "repair db copy",
        ])
    };
    commands().for_each(|command| drop(sandbox.fails(command, 3, "no database")));
    assert!(sandbox.files("").is_empty());
    fs::create_dir(sandbox.path("db")).unwrap();
    commands().for_each(|command| drop(sandbox.fails(command, 3, "no database")));
    assert!(sandbox.files("db").is_empty());

    sandbox.run("put db k v -k users");
    for command in [
        "get db k",
        "scan db",
        "delete db k",
        "inspect db k",
        "dump db -k user",
        "delete db --all",
        "delete-keyspace db user",
    ] {
        sandbox.fails(command, 3, "the database has \"users\"");
    }
    assert_eq!(sandbox.run("keyspaces db"), "users\n");
}

#[test]
fn a_file_in_place_of_a_directory_is_a_bad_argument() {
    let sandbox = Sandbox::new();
    sandbox.run("put real k v");
    sandbox.write("db", r#"{"key":"k","value":"v"}"#);
    let writers = ["put db k v", "load db db", "checkpoint real db", "repair real db/copy"];
    for command in READERS.into_iter().chain(writers) {
        let cause = if cfg!(unix) { "Not a directory" } else { "not a directory" };
        sandbox.fails(command, 2, cause);
    }
    sandbox.fails(
        "ycsb --dir db",
        2,
        if cfg!(unix) { "Not a directory" } else { "cannot list \"db\"" },
    );
}

#[test]
fn a_closed_pipe_is_a_quiet_end() {
    let sandbox = Sandbox::new();
    sandbox.run("put db k v");
    for command in READERS.into_iter().chain(["completions bash", "--help"]) {
        let (_, writer) = pipe().unwrap();
        let output = sandbox.command(command).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.run("put db k v");
    sandbox.write("read-only", "");
    let file = fs::File::open(sandbox.path("read-only")).unwrap();
    let output = sandbox.command("dump db").stdout(file).output().unwrap();
    assert_eq!(output.status.code(), Some(6));
}

#[test]
fn no_output_carries_a_control_sequence() {
    let sandbox = Sandbox::new();
    let odd = ['\u{1b}', '\u{7}', '\u{7f}', '\u{9b}', '\u{202e}', '\r'];
    for character in odd {
        let text = format!("a{character}[31m");
        sandbox.run(&format!("put db {text} {text} -k {text}"));
        sandbox.write("in", serde_json::json!({&text: 1}).to_string());
        // Windows allows no ASCII control character in a path.
        let is_allowed = cfg!(unix) || character >= ' ';
        let (code, cause) = if is_allowed { (3, "no database") } else { (2, "os error 123") };
        let mut printed = vec![
            sandbox.fails(&format!("get db x{text} -k {text}"), 1, "no key"),
            sandbox.fails(&format!("get db k -k x{text}"), 3, "no keyspace"),
            sandbox.fails(&format!("get {text} k"), code, cause),
            sandbox.fails(&format!("scan db --limit {text}"), 2, "invalid value"),
            sandbox.fails("load db in", 2, "unknown field"),
        ];
        let (get, scan) = (format!("get db {text} -k {text}"), format!("scan db -k {text}"));
        for command in [&get, &scan, "keyspaces db", "inspect db", "dump db"] {
            printed.extend([sandbox.run(command), sandbox.run(&format!("{command} --json"))]);
        }
        assert!(!printed.concat().contains(odd), "{printed:?}");
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("--help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"scan"), "{help}");
    let scripts = ["bash", "zsh", "fish"].map(|shell| sandbox.run(&format!("completions {shell}")));
    for command in commands.into_iter().filter(|&command| command != "help") {
        let help = sandbox.run(&format!("{command} --help"));
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("chastka {command} ")));
        assert!(scripts.iter().all(|script| script.contains(command)));
    }
}
