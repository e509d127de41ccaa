//! No acknowledged write is lost when nodes are killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::processes::{Cluster, Reply, eventually, request, status};
use crate::node::ENTRIES_PER_SNAPSHOT;
use crate::wire::MAX_VALUE_BYTES;

const CLIENTS: usize = 6;

/// Some are large values, and fill several chunks of a snapshot.
fn value_of(key: &str) -> String {
    let copies = if key == "largest" {
        MAX_VALUE_BYTES as usize / 8
    } else if key.ends_with("-7") {
        5000
    } else {
        1
    };
    format!("{key};").repeat(copies)
}

fn found(key: &str) -> Option<Reply> {
    Some(Reply { status: 200, body: value_of(key) })
}

fn put(port: u16, key: &str) -> bool {
    request(port, &format!("PUT /keys/{key}"), value_of(key))
        .is_some_and(|reply| reply.status == 204)
}

/// Clients that put new keys, at each node in turn. None is put twice, which could hide a loss.
struct Load {
    stop: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
    news: Receiver<String>,
    acknowledged: Vec<String>,
}

impl Load {
    fn start(ports: [u16; 3]) -> Self {
        let (stop, (sender, news)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let spawn = |client| {
            let (stop, sender) = (stop.clone(), sender.clone());
            thread::spawn(move || Self::client(client, ports, &stop, &sender))
        };
        Self { clients: (0..CLIENTS).map(spawn).collect(), stop, news, acknowledged: Vec::new() }
    }

    fn client(client: usize, ports: [u16; 3], stop: &AtomicBool, acknowledged: &Sender<String>) {
        for n in (0..).take_while(|_| !stop.load(Relaxed)) {
            let key = format!("{client}-{n}");
            if put(ports[(client + n) % 3], &key) {
                acknowledged.send(key.clone()).unwrap();
                // Another node must show it at once, or say that it cannot tell.
                let reply = request(ports[(client + n + 1) % 3], &format!("GET /keys/{key}"), "");
                assert!(reply.is_none_or(|reply| reply.status != 404), "a stale read of {key}");
            }
        }
    }

    fn wait_for(&mut self, more: u64) {
        self.acknowledged.extend(self.news.try_iter());
        for _ in 0..more {
            self.acknowledged.push(eventually("a put", || self.news.try_recv().ok()));
        }
    }

    /// Returns every key that was acknowledged.
    fn finish(mut self) -> Vec<String> {
        self.stop.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        self.acknowledged.drain(..).chain(self.news.try_iter()).collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| drop(client.join()));
    }
}

/// A node that all three name.
fn leader(ports: [u16; 3]) -> u16 {
    eventually("a leader", || {
        let [a, b, c] = ports.map(|port| status(port, "leader"));
        a.filter(|_| a == b && b == c)?.try_into().ok()
    })
}

#[test]
fn every_node_has_every_acknowledged_write_after_leaders_are_killed() {
    let mut cluster = Cluster::new();
    let ports = cluster.ports();
    ports.iter().for_each(|&port| cluster.start(port));
    eventually("the largest put", || put(ports[0], "largest").then_some(()));
    let mut load = Load::start(ports);
    load.wait_for(20);

    // The first is back within a few writes, which the log still holds.
    let first = leader(ports);
    cluster.kill(first);
    load.wait_for(2 * CLIENTS as u64);
    cluster.start(first);
    load.wait_for(20);

    // The second stays away until the others have purged what it lacks.
    let second = leader(ports);
    cluster.kill(second);
    load.wait_for(3 * ENTRIES_PER_SNAPSHOT);
    cluster.start(second);
    eventually("a snapshot", || status(second, "snapshots_received").filter(|&count| count > 0));
    load.wait_for(20);

    // With no node left to remember them, the writes can only come from the directories.
    ports.iter().for_each(|&port| cluster.kill(port));
    let mut keys = load.finish();
    ports.iter().for_each(|&port| cluster.start(port));
    keys.push("largest".to_owned());

    // A node that has applied this write has applied every earlier one.
    eventually("the last put", || put(ports[0], "last").then_some(()));
    for port in ports {
        let own_copy = |key: &str| request(port, &format!("GET /keys/{key}?local"), "");
        eventually("a node to catch up", || (own_copy("last") == found("last")).then_some(()));
        for key in &keys {
            assert!(own_copy(key) == found(key), "node {port} has lost {key}");
        }
    }
}
