//! Calls to the other nodes. The client connects to them directly, and reads no proxy setting.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chastka_openraft::SnapshotRows;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::Request;
use hyper::body::{Bytes, Frame};
use hyper_util::client::legacy::{self, Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use openraft::alias::{SnapshotOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, v2::RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::Error;
use crate::application::{Map, NodeId};
use crate::members::{Members, address};
use crate::wire::{self, Answer, MAX_MESSAGE_BYTES, Message, Operation, SnapshotHeader};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// openraft suggests one heartbeat, in which a busy disk may never sync a full message.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Network {
    client: Client<HttpConnector, Body>,
    members: Members,
    /// Each peer's last refusal. Calls are repeated often, so only a new one is printed.
    refusals: Arc<Mutex<BTreeMap<NodeId, String>>>,
    heard_from: Arc<Mutex<BTreeSet<NodeId>>>,
}

impl Network {
    pub fn new(members: Members) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { client, members, refusals: Arc::default(), heard_from: Arc::default() }
    }

    pub fn has_heard_from(&self, peer: NodeId) -> bool {
        self.heard_from.lock().unwrap().contains(&peer)
    }

    /// A running peer that has had an answer from this node's port.
    pub async fn peer_that_remembers_us(&self) -> Option<NodeId> {
        let own = self.members.own;
        for peer in self.members.all.into_iter().filter(|&id| id != own) {
            if matches!(self.call(peer, Message::HasHeardFrom(own)).await, Ok(true)) {
                return Some(peer);
            }
        }
        None
    }

    pub async fn forward(&self, leader: NodeId, operation: Operation) -> Answer {
        let unsent = |error: &Error| error.downcast_ref().is_some_and(legacy::Error::is_connect);
        let is_get = matches!(operation, Operation::Get(_));
        match self.call(leader, Message::Forwarded(operation)).await {
            Ok(answer) => answer,
            Err(error) if is_get || unsent(&error) => Answer::NoLeader,
            Err(error) => Answer::Failed(format!("node {leader} did not answer: {error}")),
        }
    }

    async fn call<T: DeserializeOwned>(&self, peer: NodeId, message: Message) -> Result<T, Error> {
        let body = Full::from(wire::encode(&message)?).map_err(|never| match never {});
        timeout(CALL_TIMEOUT, self.send(peer, "message", Body::new(body))).await?
    }

    async fn send<T: DeserializeOwned>(
        &self,
        peer: NodeId,
        route: &str,
        body: Body,
    ) -> Result<T, Error> {
        let uri = format!("http://{}/raft/{}/{route}", address(peer), self.members.cluster_name());
        let (head, body) = self.client.request(Request::put(uri).body(body)?).await?.into_parts();
        let reply = Limited::new(body, MAX_MESSAGE_BYTES as usize).collect().await?.to_bytes();
        if head.status.is_success() {
            self.heard_from.lock().unwrap().insert(peer);
            return Ok(rmp_serde::from_slice(&reply)?);
        }
        let reason = reply[..reply.len().min(200)].trim_ascii().escape_ascii();
        let refusal = format!("port {peer} answered {}: {reason}", head.status);
        if self.refusals.lock().unwrap().insert(peer, refusal.clone()).as_ref() != Some(&refusal) {
            eprintln!("node {}: {refusal}", self.members.own);
        }
        Err(refusal.into())
    }
}

impl RaftNetworkFactory<Map> for Network {
    type Network = Link;

    async fn new_client(&mut self, peer: NodeId, _: &()) -> Link {
        Link { network: self.clone(), peer }
    }
}

/// The way to one node.
pub struct Link {
    network: Network,
    peer: NodeId,
}

impl Link {
    async fn call<T: DeserializeOwned>(&self, message: Message) -> Result<T, RPCError<Map>> {
        Ok(self.network.call(self.peer, message).await.map_err(Unreachable::from_string)?)
    }
}

impl RaftNetworkV2<Map> for Link {
    type SnapshotData = SnapshotRows;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Map>,
        _: RPCOption,
    ) -> Result<AppendResult<Map>, RPCError<Map>> {
        let result: StreamAppendResult<Map> = self.call(Message::Append(request)).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Map>,
        _: RPCOption,
    ) -> Result<VoteResponse<Map>, RPCError<Map>> {
        self.call(Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Map>,
        _: RPCOption,
    ) -> Result<VoteResponse<Map>, RPCError<Map>> {
        self.call(Message::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Map>,
        snapshot: SnapshotOf<Map, SnapshotRows>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Map>, StreamingError<Map>> {
        let header = SnapshotHeader { vote, meta: snapshot.meta };
        let chunks = wire::write_snapshot(&header, snapshot.snapshot);
        let frames = chunks.map(|chunk| Ok(Frame::data(Bytes::from(chunk?))));
        let body = Body::new(StreamBody::new(stream::iter(frames)));
        let send = async {
            timeout(option.soft_ttl(), self.network.send(self.peer, "snapshot", body)).await?
        };
        tokio::select! {
            reply = send => Ok(reply.map_err(Unreachable::from_string)?),
            closed = cancel => Err(closed.into()),
        }
    }
}
