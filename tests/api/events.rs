//! Background work and its errors are reported through `tracing`.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use chastka::sim::{Disk, Fault, OperationKind};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps each event as a line, behind the name of its thread.
struct Recorder;

impl Subscriber for Recorder {
    fn event(&self, event: &Event<'_>) {
        let thread = std::thread::current();
        let mut line =
            format!("{} {}", thread.name().unwrap_or_default(), event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        EVENTS.lock().unwrap().push(line);
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("chastka")
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn was_reported(words: &[&str]) -> bool {
    EVENTS.lock().unwrap().iter().any(|line| words.iter().all(|word| line.contains(word)))
}

#[test]
fn flushes_merges_and_their_failures_are_events() {
    // Only a global subscriber hears the background threads.
    tracing::subscriber::set_global_default(Recorder).unwrap();
    let disk = Disk::new(1);
    let builder = chastka::Database::builder("/traced").simulated(&disk);
    let (db, rows) = open(builder.memtable_size(TINY_BYTES).background_threads(true));
    fill(&rows, shuffled(1000), 0, 100);
    eventually(|| was_reported(&["chastka-flush DEBUG", "flushed", "size_bytes"]));
    eventually(|| was_reported(&["chastka-compact DEBUG", "merged", "size_bytes"]));

    disk.intercept(|_, operation| (operation.kind == OperationKind::Create).then_some(Fault::Full));
    while rows.insert("more", [0; 500]).is_ok() {}
    assert!(was_reported(&["ERROR", "has changed nothing", "/traced"]));
    disk.intercept(|_, operation| operation.kind.is_sync().then_some(Fault::Fail));
    assert!(db.flush().is_err());
    eventually(|| was_reported(&["ERROR", "writes are refused", "/traced"]));

    let disk = Disk::new(1);
    let builder = || chastka::Database::builder("/torn").simulated(&disk);
    let (db, rows) = open(builder());
    disk.intercept(|_, it| (it.kind == OperationKind::Write).then_some(Fault::FailPartway));
    rows.insert("torn", [1; 5000]).unwrap_err();
    drop(db.close());
    disk.heal();
    builder().open().unwrap();
    assert!(was_reported(&["INFO", "unfinished commit", "/torn"]));
}
