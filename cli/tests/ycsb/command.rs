//! `chastka ycsb`, as a user runs it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use chastka::Database;
use serde_json::Value;
use tempfile::TempDir;

/// A working directory with a workload file, and its own place for temporary files.
fn sandbox() -> TempDir {
    let dir = TempDir::new().unwrap();
    let workload = "recordcount=300\r\noperationcount=500\r\nreadproportion=0.5\r\n\
                    updateproportion=0\r\nreadmodifywriteproportion=0.5\r\n";
    fs::write(dir.path().join("workload"), workload).unwrap();
    fs::create_dir(dir.path().join("tmp")).unwrap();
    dir
}

fn command(dir: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chastka"));
    command.current_dir(dir).envs(["TMPDIR", "TMP"].map(|name| (name, dir.path().join("tmp"))));
    command.arg("ycsb").args(arguments.split(' '));
    command
}

fn ycsb(dir: &TempDir, arguments: &str) -> Output {
    command(dir, arguments).output().unwrap()
}

fn succeeds(dir: &TempDir, arguments: &str) -> String {
    let output = ycsb(dir, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn fails(dir: &TempDir, arguments: &str, code: i32, cause: &str) {
    let output = ycsb(dir, arguments);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains(cause), "{arguments}: {message}");
    assert_eq!(output.status.code(), Some(code), "{arguments}: {message}");
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn the_main_job_runs_all_six_workloads_and_leaves_nothing() {
    let dir = sandbox();
    let table = succeeds(&dir, "-p recordcount=500 -p operationcount=500 --threads 2");
    assert!(table.contains("500 records, 2 threads, durability buffered"), "{table}");
    let phases = table.lines().filter_map(|line| line.split(' ').next());
    let phases: Vec<_> = phases.filter(|word| (1..=4).contains(&word.len())).collect();
    assert_eq!(phases, ["YCSB", "load", "A", "B", "C", "D", "E", "F", "The"]);
    assert!(contents(&dir.path().join("tmp")).is_empty());
}

#[test]
fn a_run_removes_the_database_of_a_killed_one_but_not_of_a_live_one() {
    let dir = sandbox();
    let temporaries = || {
        let entries = fs::read_dir(dir.path().join("tmp")).unwrap();
        Vec::from_iter(entries.map(|entry| entry.unwrap().path()))
    };
    let foreign = dir.path().join("tmp/chastka-ycsb-notes");
    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("owner"), "ada".repeat(100)).unwrap();

    let mut slow = command(&dir, "-P workload -p target=2").spawn().unwrap();
    while !temporaries().iter().any(|path| path.join("database").exists()) {
        assert_eq!(slow.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(5));
    }
    let (beside, while_alive) = (ycsb(&dir, "-P workload"), temporaries().len());
    slow.kill().unwrap();
    slow.wait().unwrap();
    assert!(beside.status.success());
    assert_eq!(while_alive, 2);

    succeeds(&dir, "-P workload");
    assert_eq!(temporaries(), [foreign]);
}

#[test]
fn phases_run_apart_and_print_ycsb_lines_and_json() {
    let dir = sandbox();
    let lines = succeeds(&dir, "load -P workload --dir db --format ycsb --durability 50ms");
    assert!(lines.starts_with("[OVERALL], RunTime(ms), "), "{lines}");
    for line in
        ["[INSERT], Operations, 300\n", "[INSERT], 99thPercentileLatency(us), ", "Return=OK, 300"]
    {
        assert!(lines.contains(line), "{lines}");
    }

    let report = succeeds(&dir, "run -P workload --dir db --format json --durability sync");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["durability"], "sync");
    let [run] = &report["phases"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(run["operations"], 500);
    assert_eq!(run["by_operation"][0]["count"], 500, "each read-modify-write is also a read");
    assert!(run["filter"]["probes"].as_u64() > Some(0));

    fails(&dir, "run -P workload --dir db -p recordcount=9000", 6, "is missing");
    fails(&dir, "run -P workload --dir db -p table=other", 3, "has not been loaded");
    fails(&dir, "run -P workload --dir mistyped", 3, "has not been loaded");
    assert!(!dir.path().join("mistyped").exists());
}

#[test]
fn bad_input_names_its_cause_and_an_unknown_property_only_warns() {
    let dir = sandbox();
    fails(&dir, "-P workload --dir db -p fieldcount=many", 2, "fieldcount");
    fails(&dir, "-P workload --dir db -p operationcount=0", 2, "operationcount");
    assert!(!dir.path().join("db").exists());
    fails(&dir, "-P absent", 2, "absent");
    fails(&dir, "run -P workload", 2, "--dir");
    fs::write(dir.path().join("utf16"), b"r\0e\0").unwrap();
    fails(&dir, "-P utf16", 2, "save it as UTF-8");
    fs::write(dir.path().join("marked"), b"\xff\xfes\0e\0e\0d\0=\0x\0").unwrap();
    fails(&dir, "-P workload -P marked", 2, "seed is \"x\"");

    let output = ycsb(&dir, "-P workload -p recordcuont=5");
    assert!(output.status.success());
    assert!(
        String::from_utf8(output.stderr).unwrap().contains("warning: property \"recordcuont\"")
    );
}

#[test]
fn data_that_it_did_not_create_is_left_alone() {
    let dir = sandbox();
    let path = |name| dir.path().join(name);
    let add_users = |name| Database::open(path(name))?.keyspace("usertable")?.insert("ada", "1815");
    fs::create_dir(path("files")).unwrap();
    fs::write(path("files/notes"), "mine").unwrap();
    add_users("theirs").unwrap();
    succeeds(&dir, "load -P workload --dir shared -p table=scratch");
    add_users("shared").unwrap();
    for name in ["files", "theirs", "shared"] {
        let before = contents(&path(name));
        fails(&dir, &format!("-P workload --dir {name}"), 2, "did not create");
        assert!(contents(&path(name)) == before, "{name} was changed");
    }
    fails(&dir, "-P workload --report files/notes", 2, "not a report");
    assert_eq!(fs::read(path("files/notes")).unwrap(), b"mine");
}

#[test]
fn the_report_is_one_page_in_which_text_stays_text() {
    let dir = sandbox();
    fs::rename(dir.path().join("workload"), dir.path().join("<script>")).unwrap();
    for phase in ["load", "run"] {
        succeeds(&dir, &format!("{phase} -P <script> -p table=<img>& --dir db --report page.html"));
    }
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    for part in ["&lt;script&gt;", "&lt;img&gt;&amp;", "<svg", "p99.9", "Runs", "Table reads saved"]
    {
        assert!(page.contains(part), "{part} is missing");
    }
    for part in ["<script", "<img", "http", "NaN", "inf"] {
        assert!(!page.contains(part), "{part} is there");
    }
}

#[test]
fn a_report_cannot_go_to_a_pipe_or_a_directory() {
    for path in ["tmp"].into_iter().chain(cfg!(unix).then_some("/dev/stdout")) {
        fails(&sandbox(), &format!("-P workload --report {path}"), 2, "not a regular file");
    }
}

#[test]
fn json_is_asked_for_as_in_every_other_command() {
    let report: Value = serde_json::from_str(&succeeds(&sandbox(), "-P workload --json")).unwrap();
    assert_eq!(report["records"], 300);
    fails(&sandbox(), "-P workload --json --format ycsb", 2, "cannot be used with");
}

#[test]
fn json_sends_no_control_to_a_terminal() {
    let report = succeeds(&sandbox(), "-P workload -p table=a\u{9b}\u{202e}b --format json");
    assert!(report.contains(r"a\u009b\u202eb"), "{report}");
}

#[test]
fn a_report_does_not_exist_until_the_run_has_ended() {
    let dir = sandbox();
    fails(&dir, "run -P workload --dir db --report page.html", 3, "has not been loaded");
    assert!(!dir.path().join("page.html").exists());
    fails(&dir, "-P workload --report absent/page.html", 2, "cannot write");
    fs::create_dir(dir.path().join("db")).unwrap();
    succeeds(&dir, "-P workload --dir db --report db/page.html");
}

#[test]
fn a_miss_after_a_partial_load_names_its_cause() {
    let arguments = "-P workload -p insertcount=10 -p requestdistribution=latest";
    fails(&sandbox(), arguments, 6, "left records out of the load");
}
