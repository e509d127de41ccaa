//! A waker is the user's code. It may use the database, close it, or hold its last handle.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::{Error, Feed};

use crate::gate::Gate;
use crate::support::*;

struct Once<F>(Mutex<Option<F>>);

impl<F: FnOnce()> Wake for Once<F> {
    fn wake(self: Arc<Self>) {
        let run = self.0.lock().unwrap().take();
        run.into_iter().for_each(|run| run());
    }
}

/// A waker that runs `on_wake`, and where its output arrives.
fn waker<T: Send + 'static>(
    on_wake: impl FnOnce() -> T + Send + 'static,
) -> (Waker, mpsc::Receiver<T>) {
    let (send, output) = mpsc::channel();
    (Arc::new(Once(Mutex::new(Some(move || _ = send.send(on_wake()))))).into(), output)
}

fn at_next_commit<T: Send + 'static>(
    feed: &mut Feed,
    on_wake: impl FnOnce() -> T + Send + 'static,
) -> mpsc::Receiver<T> {
    let (waker, output) = waker(on_wake);
    assert!(feed.poll_next(&mut Context::from_waker(&waker)).is_pending());
    output
}

fn submit(db: &Database, rows: &Keyspace, number: usize) -> Pending {
    let mut batch = db.batch();
    batch.insert(rows, key(number), noise(number, 100));
    batch.submit().unwrap()
}

fn load(db: &Database, name: &str) -> chastka::Result<()> {
    let mut load = db.bulk_load();
    load.insert(&db.keyspace(name)?, "loaded", "").and_then(|()| load.commit())
}

#[test]
fn a_feeds_waker_may_use_the_database_whatever_published_the_commit() {
    type Publish = fn(&Database, &Keyspace);
    let ways: [Publish; 6] = [
        |_, rows| rows.insert("key", "").unwrap(),
        |db, _| load(db, "rows").unwrap(),
        |db, _| db.delete_keyspace("rows").unwrap(),
        |db, rows| {
            drop(submit(db, rows, 0));
            db.flush().unwrap();
        },
        |db, rows| {
            drop(submit(db, rows, 0));
            db.keyspace("new").unwrap();
        },
        |db, rows| (0..200).for_each(|number| drop(submit(db, rows, number))),
    ];
    watchdog(move || {
        for publish in ways {
            for durability in [Durability::Sync, Durability::Buffered] {
                let (db, rows) = open(tiny(&Disk::new(1)).durability(durability));
                let (mut feed, same) = (rows.watch().unwrap().1, db.clone());
                let used = at_next_commit(&mut feed, move || load(&same, "index"));
                publish(&db, &rows);
                used.try_recv().expect("it was not woken").unwrap();
            }
        }
    });
}

#[test]
fn a_feeds_waker_may_write_when_a_removal_frees_a_full_disk() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk));
        fill(&rows, 0..300, 0, 200);
        db.compact().unwrap();
        disk.set_capacity(disk.used_bytes());
        assert!((0..1000).any(|number| rows.insert(key(number), noise(number, 200)).is_err()));
        let (mut feed, same) = (rows.watch().unwrap().1, rows.clone());
        let written = at_next_commit(&mut feed, move || same.insert("key", ""));
        rows.remove_range(..).unwrap();
        written.try_recv().expect("it was not woken").unwrap();
    });
}

#[test]
fn a_waker_may_close_a_database_that_is_closing() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, _) = open(tiny(&disk).background_threads(true));
        let (mut feed, same) = (db.watch().unwrap().1, db.clone());
        let closed = at_next_commit(&mut feed, move || same.close());
        db.close().unwrap();
        assert!(matches!(closed.try_recv(), Ok(Err(Error::Closed))));

        let (db, rows) = open(tiny(&disk).memtable_size(16 << 20).background_threads(true));
        rows.insert("first", "").unwrap();
        let (gate, same) = (Gate::closed(&disk), db.clone());
        let (mut pending, (waker, closed)) = (submit(&db, &rows, 0), waker(move || same.close()));
        assert!(Pin::new(&mut pending).poll(&mut Context::from_waker(&waker)).is_pending());
        let same = db.clone();
        let closing = thread::spawn(move || same.close());
        eventually(|| {
            let mut batch = db.batch();
            batch.remove(&rows, "first");
            matches!(batch.submit(), Err(Error::Closed))
        });
        gate.open();
        let outcomes = [closing.join().unwrap(), closed.recv().unwrap()];
        assert!(matches!(outcomes, [Ok(()), Err(Error::Closed)] | [Err(Error::Closed), Ok(())]));
        pending.wait().unwrap();
    });
}

#[test]
fn a_feeds_waker_may_hold_the_last_handle_when_the_flush_thread_publishes_the_commit() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(tiny(&disk).background_threads(true));
        // The sync thread is kept in a waker, so that the next sync falls to the flush thread.
        let (gate, (resume, resumed)) = (Gate::closed(&disk), mpsc::channel::<()>());
        let (enter, entered) = mpsc::channel();
        let (delay, _) = waker(move || (enter.send(()), resumed.recv()));
        let mut first = submit(&db, &rows, 0);
        assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&delay)).is_pending());
        gate.open();
        entered.recv().unwrap();
        db.flush().unwrap();

        let (gate, mut feed, mut batch) = (Gate::closed(&disk), db.watch().unwrap().1, db.batch());
        (0..20).for_each(|number| batch.insert(&rows, key(number), noise(number, 200)));
        let last = (db.clone(), rows.clone());
        let dropped = at_next_commit(&mut feed, move || drop(last));
        // It fills a memtable, which the next commit freezes.
        let large = batch.submit().unwrap();
        drop((submit(&db, &rows, 0), db, rows));
        gate.open();
        eventually(|| large.is_visible());
        assert!(dropped.recv_timeout(Duration::from_millis(50)).is_err());
        drop(resume);
        dropped.recv().unwrap();
        assert_eq!(open(tiny(&disk)).1.iter().count(), 20);
    });
}
