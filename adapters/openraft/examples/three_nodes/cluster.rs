//! Three nodes, each on its own simulated disk, and clients that remember what they were promised.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka_openraft::{LogStore, StateMachine};
use futures_util::future::try_join_all;
use openraft::{Config, ReadPolicy, SnapshotPolicy};
use tokio::time::{sleep, timeout};

use crate::application::{self, Map, NodeId, Raft, Set};
use crate::network::Network;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const NODES: [NodeId; 3] = [0, 1, 2];
const CLIENTS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub struct Node {
    pub disk: Disk,
    pub raft: Raft,
    machine: StateMachine<Map>,
}

impl Node {
    async fn boot(id: NodeId, disk: Disk, network: &Network) -> Result<Self> {
        // Small sizes, so that a short run flushes, compacts, purges its log and sends snapshots.
        let db = Database::builder("raft").simulated(&disk).memtable_size(16 << 10);
        let db = db.durability(Durability::Buffered).open()?;
        let config = Config {
            snapshot_policy: SnapshotPolicy::LogsSinceLast(25),
            max_in_snapshot_log_to_keep: 5,
            ..Config::default()
        };
        let config = Arc::new(config.validate()?);
        let log = LogStore::open(&db)?;
        let machine = StateMachine::open(&db, application::apply)?.on_refusal(application::refuse);
        let raft = Raft::new(id, config, network.clone(), log, machine.clone()).await?;
        network.plug_in(&raft);
        Ok(Self { disk, raft, machine })
    }

    /// A node stops at the first error from its storage.
    pub async fn has_stopped(&self) -> bool {
        self.raft.is_initialized().await.is_err()
    }
}

pub struct Cluster {
    network: Network,
    nodes: Vec<Node>,
    acknowledged: Vec<Set>,
}

impl Cluster {
    pub async fn form(seed: u64) -> Result<Self> {
        let network = Network::default();
        let boots = NODES.map(|id| Node::boot(id, Disk::new(seed * 3 + id), &network));
        let nodes = try_join_all(boots).await?;
        nodes[0].raft.initialize(BTreeSet::from(NODES)).await?;
        Ok(Self { network, nodes, acknowledged: Vec::new() })
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    /// Boots a node from what is on its disk, after its power has come back.
    pub async fn reboot(&mut self, id: NodeId) -> Result<()> {
        let old = self.node(id);
        old.raft.shutdown().await?;
        self.nodes[id as usize] = Node::boot(id, old.disk.clone(), &self.network).await?;
        Ok(())
    }

    /// The node that a majority follows. It has applied every acknowledged write.
    pub async fn leader(&self) -> Result<NodeId> {
        self.ask(async |raft| raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok()).await
    }

    /// Writes `count` new keys, a few at a time, and returns when all are acknowledged.
    pub async fn write(&mut self, count: usize) -> Result<()> {
        let first = self.acknowledged.len();
        let request = |n| Set { key: format!("key {n}"), value: format!("value {n}") };
        let requests: Vec<Set> = (first..first + count).map(request).collect();
        for together in requests.chunks(CLIENTS) {
            let send = |set| {
                self.ask(async move |raft| {
                    raft.client_write(Set::clone(set)).await.is_ok_and(|answer| answer.data.is_ok())
                })
            };
            try_join_all(together.iter().map(send)).await?;
            self.acknowledged.extend_from_slice(together);
        }
        Ok(())
    }

    /// Lets every node catch up, and finds each acknowledged write on each. Returns how many.
    pub async fn check(&self) -> Result<usize> {
        let leader = self.node(self.leader().await?);
        let last = leader.machine.view()?.applied.last_log_id.map(|id| id.index);
        for (id, node) in self.nodes.iter().enumerate() {
            node.raft.wait(Some(PATIENCE)).applied_index_at_least(last, "catching up").await?;
            let view = node.machine.view()?;
            for set in &self.acknowledged {
                if view.snapshot.get(&view.rows, &set.key)?.is_none_or(|value| value != set.value) {
                    return Err(format!("node {id} has lost {set}").into());
                }
            }
        }
        Ok(self.acknowledged.len())
    }

    /// Tries each node in turn until one accepts, and says which did.
    async fn ask(&self, accepts: impl AsyncFn(&Raft) -> bool) -> Result<NodeId> {
        let accepted = async {
            loop {
                for id in NODES {
                    if accepts(&self.node(id).raft).await {
                        return id;
                    }
                }
                sleep(RETRY_AFTER).await;
            }
        };
        Ok(timeout(PATIENCE, accepted).await.map_err(|_| "no node would lead")?)
    }
}
