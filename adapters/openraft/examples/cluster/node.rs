//! A Raft node on a real directory, and what it does for a client or a peer.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chastka::prelude::*;
use chastka_openraft::{LogStore, StateMachine};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, InitializeError, RaftError};
use openraft::raft::{SnapshotResponse, StreamAppendResult};
use openraft::{Config, ReadPolicy, Snapshot, SnapshotPolicy};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Error;
use crate::application::{self, Map, Raft};
use crate::members::Members;
use crate::network::Network;
use crate::wire::{self, Answer, MAX_ENTRIES_PER_MESSAGE, Message, Operation};

/// How long a client's request waits for a leader and a majority.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Building a snapshot copies nothing, so the log can be short.
pub const ENTRIES_PER_SNAPSHOT: u64 = 100;

pub struct Node {
    pub members: Members,
    pub directory: PathBuf,
    raft: Raft,
    machine: StateMachine<Map>,
    network: Network,
    snapshots_received: AtomicU64,
}

impl Node {
    pub async fn start(directory: &Path, members: Members) -> Result<Self, Error> {
        let db = Database::builder(directory).durability(Durability::Buffered).open()?;
        let network = Network::new(members);
        claim(&db, directory, members, &network).await?;
        let config = Config {
            heartbeat_interval: 150,
            election_timeout_min: 600,
            election_timeout_max: 1200,
            enable_pre_vote: Some(true),
            max_payload_entries: MAX_ENTRIES_PER_MESSAGE,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT,
            install_snapshot_timeout: 3_600_000,
            ..Config::default()
        };
        let config = Arc::new(config.validate()?);
        let log = LogStore::open(&db)?;
        let machine = StateMachine::open(&db, application::apply)?.on_refusal(application::refuse);
        let raft = Raft::new(members.own, config, network.clone(), log, machine.clone()).await?;
        // Every node proposes the same members, so they may start in any order.
        match raft.initialize(BTreeSet::from(members.all)).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
            Err(error) => return Err(error.into()),
        }
        let (directory, snapshots_received) = (directory.to_owned(), AtomicU64::new(0));
        Ok(Self { members, directory, raft, machine, network, snapshots_received })
    }

    /// Prints each change of leader, and returns the error that stops the node.
    pub async fn report_until_stopped(&self) -> Error {
        let (mut metrics, mut known) = (self.raft.metrics(), None);
        loop {
            let (running, leader) = {
                let now = metrics.borrow_watched();
                (now.running_state.clone(), now.current_leader)
            };
            if let Err(fatal) = running {
                return format!("the node has stopped: {fatal}").into();
            }
            if let Some(id) = leader.filter(|_| leader != known) {
                eprintln!("node {}: node {id} leads", self.members.own);
                known = leader;
            }
            if metrics.changed().await.is_err() {
                return "the node has stopped".into();
            }
        }
    }

    /// One line of JSON.
    pub fn status(&self) -> String {
        let now = self.raft.metrics().borrow_watched().clone();
        let json = |number: Option<u64>| number.map_or("null".to_owned(), |n| n.to_string());
        let (leader, applied) =
            (json(now.current_leader), json(now.last_applied.map(|id| id.index)));
        let (id, received) = (now.id, self.snapshots_received.load(Relaxed));
        format!(
            r#"{{"node":{id},"leader":{leader},"applied":{applied},"snapshots_received":{received}}}"#
        )
    }

    /// What this node has applied, which may be behind the leader.
    pub fn read_own_copy(&self, key: &str) -> Answer {
        let read = || -> Result<_, Error> {
            let view = self.machine.view()?;
            let value = view.snapshot.get(&view.rows, key)?;
            Ok(value.map(|value| String::from_utf8(value.to_vec())).transpose()?)
        };
        read().map_or_else(|error| Answer::Failed(error.to_string()), Answer::Value)
    }

    /// Has the leader carry out `operation`, and waits out an election if need be.
    ///
    /// A put is sent again only if it surely did nothing: a second copy could undo a later put.
    pub async fn ask_leader(&self, operation: Operation) -> Answer {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let attempt = async {
                match self.raft.current_leader().await {
                    Some(id) if id == self.members.own => self.lead(operation.clone()).await,
                    Some(id) => self.network.forward(id, operation.clone()).await,
                    None => Answer::NoLeader,
                }
            };
            match timeout_at(deadline, attempt).await {
                Ok(Answer::NoLeader) if Instant::now() + 2 * RETRY_AFTER < deadline => {
                    sleep(RETRY_AFTER).await;
                }
                Ok(answer) => return answer,
                Err(_) => return Answer::Failed(format!("no majority answered in {PATIENCE:?}")),
            }
        }
    }

    async fn lead(&self, operation: Operation) -> Answer {
        match operation {
            Operation::Put(set) => match self.raft.client_write(set).await {
                Ok(response) => response.data.map_or_else(Answer::Refused, |()| Answer::Stored),
                Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Answer::NoLeader,
                Err(error) => Answer::Failed(error.to_string()),
            },
            Operation::Get(key) => match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await
            {
                Ok(_) => self.read_own_copy(&key),
                Err(RaftError::APIError(_)) => Answer::NoLeader,
                Err(error) => Answer::Failed(error.to_string()),
            },
        }
    }

    /// Returns the encoded reply.
    pub async fn receive(&self, message: Message) -> Result<Vec<u8>, Error> {
        Ok(match message {
            Message::Append(request) => {
                let result = self.raft.append_entries(request).await?;
                wire::encode::<StreamAppendResult<Map>>(&result.map_err(Into::into))
            }
            Message::Vote(request) => wire::encode(&self.raft.vote(request).await?),
            Message::PreVote(request) => wire::encode(&self.raft.pre_vote(request).await?),
            Message::Forwarded(operation) => wire::encode(&self.lead(operation).await),
            Message::HasHeardFrom(peer) => wire::encode(&self.network.has_heard_from(peer)),
        }?)
    }

    /// Installs the snapshot that fills `file`.
    pub async fn install(&self, mut file: File) -> Result<SnapshotResponse<Map>, Error> {
        // An error while it is installed would stop the node, so it is read through first.
        let check = move || -> io::Result<_> {
            file.rewind()?;
            wire::read_snapshot(file.try_clone()?)?.1.try_for_each(|row| row.map(drop))?;
            file.rewind()?;
            wire::read_snapshot(file)
        };
        let checked = spawn_blocking(check).await?;
        let (header, rows) =
            checked.map_err(|error| format!("cannot read the snapshot: {error}"))?;
        let snapshot = Snapshot { meta: header.meta, snapshot: rows };
        let response = self.raft.install_full_snapshot(header.vote, snapshot).await?;
        self.snapshots_received.fetch_add(1, Relaxed);
        Ok(response)
    }
}

/// Ties a node to one directory. Raft counts on it to have its own votes and log, and no other's.
async fn claim(
    db: &Database,
    directory: &Path,
    members: Members,
    network: &Network,
) -> Result<(), Error> {
    let name = format!("node {} of cluster {}", members.own, members.cluster_name());
    let marks = db.keyspace("cluster")?;
    let reason = match marks.get("owner")? {
        Some(owner) if owner == name => return Ok(()),
        Some(owner) => format!("belongs to {}, not to {name}", owner.escape_ascii()),
        None => match network.peer_that_remembers_us().await {
            Some(peer) => {
                format!("is new, but node {peer} knows {name}; give it its old directory")
            }
            // Raft's first sync makes it durable.
            None => return Ok(marks.insert("owner", name)?),
        },
    };
    Err(format!("{directory:?} {reason}").into())
}
