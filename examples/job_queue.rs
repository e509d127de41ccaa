//! A job queue that loses no job when a worker dies.
//!
//! Each worker holds a session that expires unless it is renewed. A job that was claimed under an
//! expired session goes back to the queue. Run it with `cargo run --example job_queue`.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use chastka::Result;
use chastka::prelude::*;

const SESSION_TTL: Duration = Duration::from_secs(30);

/// Big-endian, so that key order is the order of submission.
type JobId = [u8; 8];

struct Job {
    id: Slice,
    task: Slice,
}

struct Queue {
    db: Database,
    /// Job id → task.
    ready: Keyspace,
    /// Job id, then the worker's name → task.
    claimed: Keyspace,
    /// Job id → result.
    done: Keyspace,
    /// A row for each live worker. One that restarts takes a new name, so that its old session ends.
    sessions: Keyspace,
    counters: Keyspace,
}

impl Queue {
    fn open(db: Database) -> Result<Self> {
        Ok(Self {
            ready: db.keyspace("ready")?,
            claimed: db.keyspace("claimed")?,
            done: db.keyspace("done")?,
            sessions: db.keyspace("sessions")?,
            counters: db.keyspace("counters")?,
            db,
        })
    }

    fn submit(&self, task: &str) -> Result<JobId> {
        self.db.transact(|tx| {
            let last = tx.get(&self.counters, "last job")?;
            let last = last.and_then(|id| id.first_chunk().copied()).unwrap_or_default();
            let id = (u64::from_be_bytes(last) + 1).to_be_bytes();
            tx.insert(&self.counters, "last job", id);
            tx.insert(&self.ready, id, task);
            Ok(id)
        })
    }

    /// Takes the oldest job, and starts or renews the worker's session.
    fn claim(&self, worker: &str) -> Result<Option<Job>> {
        self.db.transact(|tx| {
            let Some((id, task)) = tx.first(&self.ready)? else { return Ok(None) };
            tx.remove(&self.ready, &id);
            tx.insert(&self.claimed, claim_key(&id, worker), &task);
            tx.insert_with_ttl(&self.sessions, worker, "", SESSION_TTL);
            Ok(Some(Job { id, task }))
        })
    }

    /// A worker calls this now and then during a long job.
    fn renew_session(&self, worker: &str) -> Result<()> {
        self.sessions.insert_with_ttl(worker, "", SESSION_TTL)
    }

    /// Records the result, unless the job has been taken from this worker. Says whether it did.
    fn finish(&self, worker: &str, job: &Job, result: &[u8]) -> Result<bool> {
        let claim = claim_key(&job.id, worker);
        self.db.transact(|tx| {
            let still_ours = tx.contains_key(&self.claimed, &claim)?;
            if still_ours {
                tx.remove(&self.claimed, &claim);
                tx.insert(&self.done, &job.id, result);
            }
            Ok(still_ours)
        })
    }

    /// Puts the jobs of expired sessions back in their old places. Returns how many.
    fn requeue_abandoned(&self) -> Result<usize> {
        self.db.transact(|tx| {
            let mut requeued = 0;
            for row in tx.iter(&self.claimed) {
                let (claim, task) = row?;
                let (id, worker) = claim.split_at(size_of::<JobId>());
                if !tx.contains_key(&self.sessions, worker)? {
                    tx.remove(&self.claimed, &claim);
                    tx.insert(&self.ready, id, task);
                    requeued += 1;
                }
            }
            Ok(requeued)
        })
    }
}

fn claim_key(id: &[u8], worker: &str) -> Vec<u8> {
    [id, worker.as_bytes()].concat()
}

/// Works until the queue is empty, and returns how many jobs this worker finished.
fn work(queue: &Queue, worker: &str) -> Result<usize> {
    let mut finished = 0;
    while let Some(job) = queue.claim(worker)? {
        finished += usize::from(queue.finish(worker, &job, &job.task.to_ascii_uppercase())?);
    }
    Ok(finished)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A clock that moves only when told to, so that the example need not wait for an expiry.
    let now = Arc::new(Mutex::new(SystemTime::now()));
    let pass = |time| *now.lock().unwrap() += time;
    let clock = Arc::clone(&now);
    let dir = tempfile::tempdir()?;
    let queue = Queue::open(Database::builder(&dir).clock(move || *clock.lock().unwrap()).open()?)?;

    let submit = |n| queue.submit(&format!("resize photo {n}"));
    let ids = (0..40).map(submit).collect::<Result<Vec<_>>>()?;

    // Two workers take a job each. One keeps its session alive, and the other hangs.
    let slow = queue.claim("slow")?.ok_or("no job")?;
    let stuck = queue.claim("stuck")?.ok_or("no job")?;
    pass(SESSION_TTL * 2 / 3);
    queue.renew_session("slow")?;
    assert_eq!(queue.requeue_abandoned()?, 0);
    pass(SESSION_TTL * 2 / 3);
    assert_eq!(queue.requeue_abandoned()?, 1);
    println!("a session expired, and \"{}\" went back to the queue", stuck.task.escape_ascii());

    assert!(queue.finish("slow", &slow, &slow.task.to_ascii_uppercase())?);
    assert!(!queue.finish("stuck", &stuck, b"too late")?);

    let finished = thread::scope(|scope| {
        let workers = ["ada", "alan", "grace"].map(|name| scope.spawn(|| work(&queue, name)));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum::<Result<usize>>()
    })?;

    assert_eq!(1 + finished, ids.len());
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(queue.done.get(id)?.ok_or("a job was lost")?, format!("RESIZE PHOTO {n}"));
    }
    println!("each of the {} jobs was finished exactly once", ids.len());
    Ok(queue.db.close()?)
}

#[test]
fn every_job_is_finished_once() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
