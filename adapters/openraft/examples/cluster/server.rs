//! The HTTP routes, for clients and for peers.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HOST, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::application::Set;
use crate::node::Node;
use crate::wire::{
    self, Answer, MAX_MESSAGE_BYTES, MAX_SNAPSHOT_BYTES, MAX_VALUE_BYTES, Operation,
};

type Reply = Response<Full<Bytes>>;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const ROUTES: &str = "use PUT /keys/KEY, GET /keys/KEY, GET /keys/KEY?local or GET /status";

/// Why a request was not carried out.
struct Rejection(StatusCode, String);

fn bad_request(reason: impl Display) -> Rejection {
    Rejection(StatusCode::BAD_REQUEST, reason.to_string())
}

fn unavailable(reason: impl Display) -> Rejection {
    Rejection(StatusCode::SERVICE_UNAVAILABLE, reason.to_string())
}

pub async fn accept(listener: TcpListener, node: Arc<Node>) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            // Such as for want of descriptors, which passes.
            Err(error) => {
                eprintln!("node {}: cannot accept a connection: {error}", node.members.own);
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let node = node.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| async { Ok::<_, !>(reply(&node, request).await) });
            let mut connection = http1::Builder::new();
            connection.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            // An error here is the client's: it has hung up, or has been told that it speaks no HTTP.
            let _ = connection.serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn reply(node: &Node, request: Request<Incoming>) -> Reply {
    let allowed = if request.uri().path() == "/status" { "GET" } else { "GET, PUT" };
    let (status, body) = match route(node, request).await {
        Ok(Some(body)) => (StatusCode::OK, body),
        Ok(None) => (StatusCode::NO_CONTENT, Vec::new()),
        Err(Rejection(status, reason)) => (status, format!("{reason}\n").into()),
    };
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    // A browser must not take a stored value for a page.
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        headers.insert(ALLOW, HeaderValue::from_static(allowed));
    }
    reply
}

/// Returns the body of the reply, if it has one.
async fn route(node: &Node, request: Request<Incoming>) -> Result<Option<Vec<u8>>, Rejection> {
    let (head, body) = request.into_parts();
    check_host(head.headers.get(HOST))?;
    let path = head.uri.path();
    let wrong_method = || Rejection(StatusCode::METHOD_NOT_ALLOWED, ROUTES.to_owned());
    if let Some(key) = path.strip_prefix("/keys/") {
        let key = decode_key(key)?;
        let answer = match (&head.method, head.uri.query()) {
            (&Method::GET, None) => node.ask_leader(Operation::Get(key)).await,
            (&Method::GET, Some("local")) => node.read_own_copy(&key),
            (&Method::PUT, None) => {
                let value = String::from_utf8(read_body(body, MAX_VALUE_BYTES).await?);
                let value = value.map_err(|_| bad_request("the value is not UTF-8"))?;
                node.ask_leader(Operation::Put(Set { key, value })).await
            }
            (&Method::GET | &Method::PUT, Some(query)) => {
                return Err(bad_request(format!("unknown query {query:?}; {ROUTES}")));
            }
            _ => return Err(wrong_method()),
        };
        tell_client(answer, &head.method)
    } else if path == "/status" {
        (head.method == Method::GET)
            .then(|| Some((node.status() + "\n").into()))
            .ok_or_else(wrong_method)
    } else if let Some(rest) = path.strip_prefix("/raft/").filter(|_| head.method == Method::PUT) {
        serve_peer(node, rest, body).await.map(Some)
    } else {
        Err(Rejection(StatusCode::NOT_FOUND, format!("no such route; {ROUTES}")))
    }
}

/// Keeps out web pages. One can send a PUT only to its own site, but may point that name at loopback.
fn check_host(host: Option<&HeaderValue>) -> Result<(), Rejection> {
    let name = host.and_then(|host| host.to_str().ok()?.split(':').next());
    if name.is_some_and(|name| name == "127.0.0.1" || name.eq_ignore_ascii_case("localhost")) {
        return Ok(());
    }
    Err(Rejection(StatusCode::FORBIDDEN, "the host must be 127.0.0.1 or localhost".to_owned()))
}

fn decode_key(encoded: &str) -> Result<String, Rejection> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(key) if key.is_empty() => Err(bad_request("the key is empty")),
        Ok(key) => Ok(key.into_owned()),
        Err(_) => Err(bad_request("the key is not UTF-8")),
    }
}

fn tell_client(answer: Answer, method: &Method) -> Result<Option<Vec<u8>>, Rejection> {
    match answer {
        Answer::Stored => Ok(None),
        Answer::Value(Some(value)) => Ok(Some(value.into())),
        Answer::Value(None) => Err(Rejection(StatusCode::NOT_FOUND, "no such key".to_owned())),
        Answer::Refused(reason) => Err(bad_request(reason)),
        Answer::NoLeader => Err(unavailable("there is no leader; two of the three nodes must run")),
        Answer::Failed(reason) if method == Method::PUT => {
            Err(unavailable(format!("the put may or may not take effect: {reason}")))
        }
        Answer::Failed(reason) => Err(unavailable(reason)),
    }
}

/// `path` begins with the sender's cluster, so that a node given the wrong ports is not obeyed.
async fn serve_peer(node: &Node, path: &str, body: Incoming) -> Result<Vec<u8>, Rejection> {
    let cluster = node.members.cluster_name();
    match path.strip_prefix(&cluster) {
        Some("/message") => {
            let message = rmp_serde::from_slice(&read_body(body, MAX_MESSAGE_BYTES).await?);
            let message = message.map_err(|_| bad_request("the body is not a node's message"))?;
            node.receive(message).await.map_err(unavailable)
        }
        Some("/snapshot") => {
            let file = tempfile::tempfile_in(&node.directory).map_err(unavailable)?;
            let mut file = tokio::fs::File::from_std(file);
            copy_body(body, MAX_SNAPSHOT_BYTES, &mut file).await?;
            let response = node.install(file.into_std().await).await.map_err(unavailable)?;
            wire::encode(&response).map_err(unavailable)
        }
        _ => Err(Rejection(StatusCode::CONFLICT, format!("this node is in cluster {cluster}"))),
    }
}

async fn read_body(body: Incoming, limit_bytes: u64) -> Result<Vec<u8>, Rejection> {
    let mut bytes = Vec::new();
    copy_body(body, limit_bytes, &mut bytes).await?;
    Ok(bytes)
}

async fn copy_body(
    mut body: Incoming,
    limit_bytes: u64,
    sink: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Rejection> {
    let mut received_bytes = 0_u64;
    loop {
        // The hint is what a Content-Length says is yet to come.
        if received_bytes.saturating_add(body.size_hint().lower()) > limit_bytes {
            let reason = format!("the body is past the limit of {limit_bytes} bytes");
            return Err(Rejection(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        let stalled = |_| Rejection(StatusCode::REQUEST_TIMEOUT, "the body stalled".to_owned());
        let Some(frame) = timeout(IDLE_TIMEOUT, body.frame()).await.map_err(stalled)? else {
            return sink.flush().await.map_err(unavailable);
        };
        if let Some(data) = frame.map_err(bad_request)?.data_ref() {
            received_bytes += data.len() as u64;
            sink.write_all(data).await.map_err(unavailable)?;
        }
    }
}
