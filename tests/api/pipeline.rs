//! Commits that share a sync: on hot keys, through updates, and in flight.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault, OperationKind};
use chastka::{Builder, Error, Result};

use crate::gate::Gate;
use crate::support::*;

const MODES: [Durability; 3] =
    [Durability::Sync, Durability::Buffered, Durability::Interval(Duration::MAX)];

fn roomy(disk: &Disk) -> Builder {
    tiny(disk).memtable_size(1 << 20).background_threads(true)
}

fn add_one(old: Option<&[u8]>) -> Option<Vec<u8>> {
    Some(vec![old.map_or(0, |old| old[0]) + 1])
}

fn submit(db: &Database, rows: &Keyspace, key: impl AsRef<[u8]>, value: &[u8]) -> Pending {
    let mut batch = db.batch();
    batch.insert(rows, key, value);
    batch.submit().unwrap()
}

fn after_power_loss(disk: &Disk) -> Rows {
    collect(open(tiny(&disk.copy_after_power_loss(1))).1.iter())
}

/// Runs `commit` on a thread, and returns once it is in the log.
fn ordered<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    db: &Database,
    commit: impl FnOnce() -> T + Send + 's,
) -> ScopedJoinHandle<'s, T> {
    let (before, thread) = (db.stats().written.log_bytes, scope.spawn(commit));
    eventually(|| db.stats().written.log_bytes > before);
    thread
}

/// A waker that runs a closure.
struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll(pending: &mut Pending, on_wake: impl Fn() + Send + Sync + 'static) -> Poll<Result<()>> {
    Pin::new(pending).poll(&mut Context::from_waker(&Waker::from(Arc::new(OnWake(on_wake)))))
}

fn block_on(mut pending: Pending) -> Result<()> {
    loop {
        let (wake, woken) = mpsc::channel();
        match poll(&mut pending, move || _ = wake.send(())) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => woken.recv().expect("the waker was dropped uncalled"),
        }
    }
}

#[test]
fn changes_to_a_hot_key_share_a_sync_and_no_other_read_sees_them_before_it() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk));
        let jobs = db.keyspace("jobs").unwrap();
        let (queued, gate) = (fill(&jobs, 0..2, 0, 10), Gate::closed(&disk));
        let pop = || Ok(jobs.pop_first()?.map(|(key, _)| key.to_vec()));
        let in_batch = || {
            let mut batch = db.batch();
            batch.update(&rows, "hot", add_one);
            batch.commit().map(|()| None)
        };
        let doubling = |tx: &mut Transaction| {
            let old = tx.get(&rows, "hot")?.unwrap();
            tx.insert(&rows, "hot", [2 * old[0]]);
            Ok(Some(old.to_vec()))
        };
        let commits: [&(dyn Fn() -> Result<Option<Vec<u8>>> + Sync); 6] = [
            &|| Ok(rows.update("hot", add_one)?.map(Vec::from)),
            &|| Ok(rows.compare_and_swap("hot", Some(&[1]), Some(&[5]))?.then(Vec::new)),
            &|| db.transact(doubling),
            &in_batch,
            &pop,
            &pop,
        ];
        let results = thread::scope(|scope| {
            let threads = commits.map(|commit| ordered(scope, &db, commit));
            assert_eq!(rows.get("hot").unwrap(), None);
            assert_reads(&db.snapshot(), &jobs, &queued, []);
            assert_reads(&db.transaction(), &rows, &Rows::new(), [b"hot".to_vec()]);
            assert!(!threads.iter().any(|thread| thread.is_finished()));
            gate.open();
            threads.map(|thread| thread.join().unwrap().unwrap())
        });
        let expected =
            [Some(vec![1]), Some(vec![]), Some(vec![5]), None, Some(key(0)), Some(key(1))];
        assert_eq!(results, expected);
        assert!(gate.syncs() <= 2, "{} syncs", gate.syncs());
        assert_eq!(after_power_loss(&disk), Rows::from([(b"hot".to_vec(), vec![11])]));
    });
}

#[test]
fn a_result_that_writes_nothing_waits_until_what_it_read_is_durable() {
    type Call = fn(&Database, &Keyspace) -> Result<()>;
    let calls: [Call; 6] = [
        |_, rows| rows.compare_and_swap("key", Some(b"old"), None).map(|it| assert!(!it)),
        |_, rows| rows.pop_first().map(|row| assert_eq!(row, None)),
        |_, rows| rows.set_expiry("key", None).map(|found| assert!(!found)),
        |db, rows| db.transact(|tx| tx.get(rows, "key")).map(|row| assert_eq!(row, None)),
        |db, rows| db.transact(|tx| Ok(tx.iter(rows))).map(|late| assert_eq!(late.count(), 0)),
        |db, rows| match db.transact(|tx| tx.get(rows, "key")?.ok_or(Error::ReadOnly)) {
            Err(Error::ReadOnly) => Ok(()),
            outcome => outcome.map(|row| panic!("it found {row:?}")),
        },
    ];
    watchdog(move || {
        for (index, call) in calls.into_iter().enumerate() {
            for fault in [None, Some(Fault::FailPartway)] {
                // Without threads, the sync is that of the call itself.
                let disk = Disk::new(1);
                let (db, rows) = open(tiny(&disk));
                rows.insert("key", "old").unwrap();
                let mut batch = db.batch();
                batch.remove(&rows, "key");
                drop(batch.submit().unwrap());
                let gate = Gate::closed(&disk);
                gate.open_with(fault);
                match call(&db, &rows) {
                    Ok(()) => assert!(fault.is_none() && after_power_loss(&disk).is_empty()),
                    Err(error) => assert!(fault.is_some() && matches!(error, Error::Io { .. })),
                }
                assert_eq!(gate.syncs(), 1, "call {index}");
            }
        }
    });
}

#[test]
fn a_closure_that_panics_waits_until_what_it_read_is_durable() {
    let disk = Disk::new(1);
    let (db, rows) = open(tiny(&disk));
    drop(submit(&db, &rows, "key", b"in flight"));
    let gate = Gate::closed(&disk);
    gate.open();
    let update = || rows.update("key", |old| std::panic::panic_any(old.unwrap().to_vec()));
    let panic = thread::scope(|scope| scope.spawn(update).join()).unwrap_err();
    assert_eq!(gate.syncs(), 1);
    assert_eq!(
        after_power_loss(&disk),
        Rows::from([(b"key".to_vec(), *panic.downcast().unwrap())])
    );
}

#[test]
fn a_result_waits_for_no_sync_of_other_keys() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk));
        let (jobs, gate) = (db.keyspace("jobs").unwrap(), Gate::closed(&disk));
        let pending = submit(&db, &rows, "key", b"");
        assert!(!rows.compare_and_swap("other", Some(b"held"), None).unwrap());
        assert_eq!(jobs.pop_first().unwrap(), None);
        assert!(!pending.is_visible());
        gate.open();
    });
}

#[test]
fn an_update_follows_the_earlier_writes_of_its_batch_and_the_commits_before_it() {
    let (disk, clock) = (Disk::new(1), ManualClock::default());
    let (db, rows) = open(tiny(&disk).clock(clock.source()));
    let mut batch = db.batch();
    for key in ["expired", "lasting", "removed", "timed", "overwritten", "timed"] {
        batch.update(&rows, key, add_one);
    }
    batch.insert(&rows, "overwritten", [9]);
    batch.insert(&rows, "inserted", [6]);
    batch.update(&rows, "inserted", add_one);
    batch.remove_prefix(&rows, "rem");
    batch.update(&rows, "removed", add_one);
    batch.update(&rows, "lasting", |old| old.filter(|old| *old != [4]).map(Vec::from));
    assert_eq!(batch.len(), 12);

    rows.insert_until("expired", [3], at_second(1)).unwrap();
    rows.insert_until("timed", [3], at_second(9)).unwrap();
    ["lasting", "removed"].into_iter().for_each(|key| rows.insert(key, [3]).unwrap());
    clock.set(2);
    batch.commit().unwrap();
    let expected =
        [("expired", 1), ("inserted", 7), ("overwritten", 9), ("removed", 1), ("timed", 5)];
    assert_eq!(collect(rows.iter()), expected.map(|(key, count)| (key.into(), vec![count])).into());
    assert_eq!(rows.expires_at("timed").unwrap(), Some(at_second(9)));
    assert_eq!(rows.expires_at("expired").unwrap(), None);
}

#[test]
fn an_update_never_conflicts_even_if_its_row_changes_while_it_runs() {
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (mut batch, rival, mut rivals) = (db.batch(), rows.clone(), 1..=5);
    batch.update(&rows, "hot", move |old| {
        rivals.next().inspect(|count| rival.insert("hot", [10 * count]).unwrap());
        add_one(old)
    });
    batch.commit().unwrap();
    assert_eq!(rows.get("hot").unwrap().unwrap(), [51]);
}

#[test]
fn an_update_that_is_refused_fails_its_whole_batch() {
    let disk = Disk::new(1);
    let ((db, rows), (_, foreign)) = (open(tiny(&disk)), open(tiny(&Disk::new(2))));
    let refusal = |db: &Database, keyspace: &Keyspace, key: &[u8]| {
        let mut batch = db.batch();
        batch.update(keyspace, key, add_one);
        batch.update(keyspace, "key", add_one);
        batch.submit().unwrap_err()
    };
    assert!(matches!(refusal(&db, &rows, &[0; 1 << 16]), Error::InvalidInput { .. }));
    assert!(matches!(refusal(&db, &foreign, b""), Error::InvalidInput { .. }));
    assert_eq!(rows.iter().count(), 0);
    let (reader, read_only) = open(tiny(&disk).read_only(true));
    assert!(matches!(refusal(&reader, &read_only, b""), Error::ReadOnly));
    block_on(reader.batch().submit().unwrap()).unwrap();
    db.delete_keyspace("rows").unwrap();
    assert!(matches!(refusal(&db, &rows, b""), Error::NoSuchKeyspace { .. }));
}

#[test]
fn batches_and_pending_commits_go_to_any_thread() {
    fn is_portable<T: Send + Sync + Unpin + 'static>(_: &T) {}
    let (db, rows) = open(tiny(&Disk::new(1)));
    let (mut batch, not_sync) = (db.batch(), std::cell::Cell::new(7));
    batch.update(&rows, "key", move |_| Some(vec![not_sync.get()]));
    is_portable(&batch);
    let pending = thread::spawn(|| batch.submit().unwrap()).join().unwrap();
    is_portable(&pending);
    pending.wait().unwrap();
    assert_eq!(rows.get("key").unwrap().unwrap(), [7]);
}

#[test]
fn commits_in_flight_share_syncs_resolve_once_synced_and_show_as_the_mode_says() {
    watchdog(|| {
        for (durability, threads) in MODES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
            let disk = Disk::new(1);
            let (db, rows) = open(roomy(&disk).durability(durability).background_threads(threads));
            let (gate, shown) = (Gate::closed(&disk), durability != Durability::Sync);
            let mut in_flight = Vec::from_iter((0..100).map(|n| submit(&db, &rows, key(n), b"")));
            assert_eq!(rows.iter().count(), if shown { 100 } else { 0 });
            assert_eq!(in_flight[0].is_visible(), shown);
            // One that writes nothing stands for all before it.
            in_flight.insert(0, db.transaction().submit().unwrap());
            if threads {
                assert!(in_flight.iter_mut().all(|pending| poll(pending, || ()).is_pending()));
            }
            gate.open();
            block_on(in_flight.remove(0)).unwrap();
            assert_eq!((rows.iter().count(), after_power_loss(&disk).len()), (100, 100));
            in_flight.into_iter().try_for_each(Pending::wait).unwrap();
            assert!(gate.syncs() <= 2, "{} syncs", gate.syncs());
        }
    });
}

#[test]
fn a_dropped_commit_was_checked_for_conflicts_and_goes_on_whole() {
    watchdog(|| {
        for threads in [true, false] {
            let disk = Disk::new(1);
            let (db, rows) = open(roomy(&disk).background_threads(threads));
            let take_seat = |guest: &str| {
                let mut tx = db.transaction();
                tx.get(&rows, "seat").unwrap();
                tx.insert(&rows, "seat", guest);
                tx.insert(&rows, guest, "");
                tx
            };
            let (first, second) = (take_seat("ada"), take_seat("grace"));
            drop(first.submit().unwrap());
            assert!(matches!(second.submit(), Err(Error::Conflict)));
            // Nobody waits for the winner, and yet it shows, so that another try can succeed.
            eventually(|| rows.contains_key("seat").unwrap());
            let seated = [(b"ada".to_vec(), vec![]), (b"seat".to_vec(), b"ada".to_vec())];
            assert_eq!(after_power_loss(&disk), seated.into());
        }
    });
}

#[test]
fn a_commit_that_conflicts_or_panics_amid_a_group_fails_alone() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk));
        let (mut stale, mut broken, gate) = (db.transaction(), db.batch(), Gate::closed(&disk));
        stale.get(&rows, key(0)).unwrap();
        stale.insert(&rows, "stale", "");
        broken.insert(&rows, "broken", "");
        broken.update(&rows, key(0), |_| panic!("planted"));
        let first = submit(&db, &rows, key(0), b"");
        assert!(matches!(stale.submit(), Err(Error::Conflict)));
        let broken = thread::spawn(|| broken.submit());
        // This one has lost often enough to be holding the key's other writers off.
        let (hot, tries) = (rows.clone(), AtomicUsize::new(0));
        let loser = |_: Option<&[u8]>| {
            assert!(tries.fetch_add(1, SeqCst) < 4, "planted");
            drop(submit(&db, &hot, key(1), b""));
            None
        };
        thread::scope(|scope| {
            let loser = scope.spawn(|| rows.update(key(1), loser));
            eventually(|| tries.load(SeqCst) == 5);
            // It lets go of the key before it waits for what it read.
            drop(submit(&db, &rows, key(1), b""));
            gate.open();
            loser.join().unwrap_err();
        });
        broken.join().unwrap_err();
        first.wait().unwrap();
        fill(&rows, 1..3, 0, 600 << 10);
        assert!(after_power_loss(&disk).into_keys().eq((0..3).map(key)));
    });
}

#[test]
fn when_a_write_or_sync_fails_every_commit_in_it_or_built_on_it_gets_the_error() {
    watchdog(|| {
        for kind in [OperationKind::Sync, OperationKind::Write] {
            let disk = Disk::new(1);
            let (db, rows) = open(roomy(&disk));
            // After these the log has room ahead, so a group is written only as it is synced.
            (0..40).for_each(|_| _ = rows.update("hot", add_one).unwrap());
            let gate = Gate::closed(&disk);
            let lucky = submit(&db, &rows, "lucky", b"");
            eventually(|| gate.syncs() == 1);
            let (group, awaited) = (submit(&db, &rows, "hot", &[90]), submit(&db, &rows, "", b""));
            let outcomes = thread::scope(|scope| {
                let awaiting = scope.spawn(|| block_on(awaited));
                let built_on = ordered(scope, &db, || rows.update("hot", add_one).map(drop));
                disk.intercept(move |_, operation| (operation.kind == kind).then_some(Fault::Fail));
                gate.open();
                [group.wait(), awaiting.join().unwrap(), built_on.join().unwrap()]
            });
            assert!(outcomes.iter().all(|it| matches!(it, Err(Error::Io { .. }))), "{outcomes:?}");
            lucky.wait().unwrap();
            // Reads go on, in closures too, and see none of what was lost.
            assert_eq!(db.transact(|tx| tx.get(&rows, "hot")).unwrap().unwrap(), [40]);
            assert_eq!(rows.iter().count(), 2);
            assert!(matches!(db.batch().submit().unwrap().wait(), Err(Error::Io { .. })));
        }
    });
}

#[test]
fn a_sync_that_panics_is_an_error_to_those_who_await_it() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk));
        disk.intercept(|_, operation| operation.kind.is_sync().then(|| panic!("planted")));
        let outcomes =
            [block_on(submit(&db, &rows, "key", b"")), rows.insert("key", ""), db.close()];
        assert!(
            outcomes.iter().all(|it| matches!(it, Err(Error::Panicked { .. }))),
            "{outcomes:?}"
        );
    });
}

#[test]
fn submit_waits_once_the_commits_in_flight_fill_the_memory_budget() {
    const BUDGET_BYTES: usize = 256 << 10;
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk).memory_budget(BUDGET_BYTES));
        let (gate, submitted) = (Gate::closed(&disk), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..1000 {
                    drop(submit(&db, &rows, key(number), &noise(number, 1000)));
                    submitted.fetch_add(1, SeqCst);
                }
            });
            eventually(|| submitted.load(SeqCst) * 1000 > BUDGET_BYTES / 2);
            let mut seen = 0;
            while std::mem::replace(&mut seen, submitted.load(SeqCst)) != seen {
                thread::sleep(Duration::from_millis(50));
            }
            gate.open();
            assert!(seen * 1000 < BUDGET_BYTES, "{seen} commits were in flight");
        });
        db.sync().unwrap();
        assert_eq!(after_power_loss(&disk).len(), 1000);
    });
}

#[test]
fn a_close_resolves_the_commits_in_flight() {
    for (durability, threads) in MODES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk).durability(durability).background_threads(threads));
        let [waited, awaited] = [0, 1].map(|number| submit(&db, &rows, key(number), b""));
        drop((db, rows));
        assert_eq!(open(tiny(&disk)).1.iter().count(), 2);
        waited.wait().and(block_on(awaited)).unwrap();
    }
}

#[test]
fn a_waker_may_be_replaced_may_panic_and_may_hold_the_last_handle() {
    watchdog(|| {
        let disk = Disk::new(1);
        let (db, rows) = open(roomy(&disk));
        let (gate, (wake, woken)) = (Gate::closed(&disk), mpsc::channel());
        let mut in_flight = [0, 1, 2].map(|number| submit(&db, &rows, key(number), b""));
        let [panicking, holding, replaced] = &mut in_flight;
        assert!(poll(panicking, || panic!("planted")).is_pending());
        assert!(poll(holding, move || _ = (&db, &rows).0.keyspace_names()).is_pending());
        for name in ["old", "new"] {
            let wake = wake.clone();
            assert!(poll(replaced, move || wake.send(name).unwrap()).is_pending());
        }
        drop(wake);
        gate.open();
        assert_eq!(Vec::from_iter(woken), ["new"]);
        assert_eq!(open(tiny(&disk)).1.iter().count(), 3);
    });
}
