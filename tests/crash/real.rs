//! Real processes on real file systems. The ignored tests are programs that `kill -9` and
//! `.ci/real-disks` run, on the directory that `CHASTKA_DIR` names.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use chastka::{Builder, Database, Durability};

use crate::common::seeds::for_each_seed;
use crate::writers::{self, Progress};

pub fn builder(directory: &Path) -> Builder {
    Database::builder(directory).memtable_size(64 << 10).table_size(64 << 10)
}

pub fn given_directory() -> PathBuf {
    env::var_os("CHASTKA_DIR").expect("CHASTKA_DIR names the directory to use").into()
}

/// Reads the writer's lines that start with `promise`. A kill may have cut the last one short,
/// which only makes its count smaller.
fn note(progress: &mut Progress, promise: &str, line: &str) {
    if let [first, writer, count] = line.split_whitespace().collect::<Vec<_>>()[..]
        && first == promise
    {
        let known = &mut progress[writer.parse::<usize>().unwrap()];
        *known = count.parse::<u64>().unwrap().max(*known);
    }
}

#[test]
#[ignore = "a program for other tests: writes until it is killed"]
fn writer() {
    let durability = match env::var("CHASTKA_DURABILITY").as_deref() {
        Ok("sync") => Durability::Sync,
        Ok("buffered") => Durability::Buffered,
        Ok("interval") => Durability::Interval(Duration::from_millis(5)),
        other => panic!("CHASTKA_DURABILITY is sync, buffered or interval, not {other:?}"),
    };
    let db = &builder(&given_directory()).durability(durability).open().unwrap();
    let progress = writers::check(db, Progress::default());
    writers::together(|writer| {
        let acknowledge = |count| {
            println!("written {writer} {count}");
            // Few syncs are asked for, so that a kill mostly finds unsynced commits.
            let is_due = durability == Durability::Sync || count % 256 == 0;
            if is_due && writers::make_durable(db, durability, count)? {
                println!("durable {writer} {count}");
            }
            Ok(())
        };
        writers::write(db, writer, progress[writer]..u64::MAX, acknowledge).unwrap();
    });
}

#[test]
#[ignore = "a program for .ci/real-disks: checks the writer's output, after a power cut"]
fn checker() {
    let mut durable = Progress::default();
    io::stdin().lines().for_each(|line| note(&mut durable, "durable", &line.unwrap()));
    assert_ne!(durable, Progress::default(), "the writer had promised nothing");
    let db = builder(&given_directory()).open().unwrap();
    let found = writers::check(&db, durable);
    db.verify().unwrap();
    println!("promised {durable:?}, found {found:?}");
}

#[test]
fn kill_nine_loses_no_acknowledged_write() {
    for_each_seed(0..3, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let directory = tempfile::tempdir().unwrap();
        let mut written = Progress::default();
        for round in 0..12 {
            let mut child = Command::new(env::current_exe().unwrap())
                .args(["--exact", "real::writer", "--ignored", "--nocapture", "--quiet"])
                .env("CHASTKA_DIR", directory.path())
                .env("CHASTKA_DURABILITY", ["sync", "buffered", "interval"][seed as usize % 3])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            // Some kills come within milliseconds, to catch the writer as it opens and recovers.
            let wanted = if round % 3 == 2 { 0 } else { rng.u64(1..600) };
            let before = written.iter().sum::<u64>();
            while written.iter().sum::<u64>() < before + wanted {
                note(&mut written, "written", &lines.next().expect("the writer died").unwrap());
            }
            thread::sleep(Duration::from_micros(rng.u64(..8000)));
            child.kill().unwrap();
            lines.for_each(|line| note(&mut written, "written", &line.unwrap()));
            // Windows gives a killed process this code.
            let killed = cfg!(windows).then_some(1);
            assert_eq!(child.wait().unwrap().code(), killed, "the writer ended before the kill");
            // In the other rounds, the next writer does the recovery and is killed in its turn.
            if round % 2 == 1 {
                let db = builder(directory.path()).open().unwrap();
                written = writers::check(&db, written);
                db.verify().unwrap();
            }
        }
    });
}
