//! A network inside one process: a message is a call on the other node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use chastka_openraft::SnapshotRows;
use openraft::alias::{SnapshotOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, v2::RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};

use crate::application::{Map, NodeId, Raft};

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<BTreeMap<NodeId, Raft>>>);

impl Network {
    /// Sends the node's messages to `raft` from now on.
    pub fn plug_in(&self, raft: &Raft) {
        self.0.lock().unwrap().insert(*raft.node_id(), raft.clone());
    }
}

impl RaftNetworkFactory<Map> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeId, _: &()) -> Link {
        Link { network: self.clone(), target }
    }
}

/// The way to one node. A node that has stopped answers every call with an error.
pub struct Link {
    network: Network,
    target: NodeId,
}

impl Link {
    fn peer(&self) -> Result<Raft, Unreachable<Map>> {
        let peer = self.network.0.lock().unwrap().get(&self.target).cloned();
        peer.ok_or_else(|| Unreachable::from_string("the node has not started"))
    }
}

fn no_answer(error: impl std::error::Error + 'static) -> Unreachable<Map> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Map> for Link {
    type SnapshotData = SnapshotRows;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Map>,
        _: RPCOption,
    ) -> Result<AppendResult<Map>, RPCError<Map>> {
        Ok(self.peer()?.append_entries(request).await.map_err(no_answer)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Map>,
        _: RPCOption,
    ) -> Result<VoteResponse<Map>, RPCError<Map>> {
        Ok(self.peer()?.vote(request).await.map_err(no_answer)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Map>,
        _: RPCOption,
    ) -> Result<VoteResponse<Map>, RPCError<Map>> {
        Ok(self.peer()?.pre_vote(request).await.map_err(no_answer)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Map>,
        snapshot: SnapshotOf<Map, SnapshotRows>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Map>, StreamingError<Map>> {
        Ok(self.peer()?.install_full_snapshot(vote, snapshot).await.map_err(no_answer)?)
    }
}
