//! Bad arguments and bad requests get an error that names the cause, and stop nothing else.

use super::processes::{Cluster, Port, Process, Reply, eventually, head, request, send, status};
use crate::wire::MAX_VALUE_BYTES;

#[track_caller]
fn assert_reply(reply: Option<Reply>, status: u16, words: &str) {
    let reply = reply.expect("no reply");
    assert!(reply.status == status && reply.body.contains(words), "{reply:?}");
}

#[test]
fn bad_arguments_are_named() {
    let cluster = Cluster::new();
    let (directory, [a, b, _]) =
        (cluster.directory(0), cluster.ports().map(|port| port.to_string()));
    let path = directory.to_str().unwrap();
    Process::spawn(&[path, &a]).assert_exits(2, "expected 4 arguments, and got 2");
    Process::spawn(&[path, &a, &b, "0"]).assert_exits(2, "\"0\" is not a port");
    Process::spawn(&[path, "65536", &a, &b]).assert_exits(2, "\"65536\" is not a port");
    Process::spawn(&[path, &a, &b, &a]).assert_exits(2, "the three ports must differ");
    assert!(!directory.exists());
}

#[test]
fn a_taken_port_and_another_nodes_directory_are_refused() {
    let mut cluster = Cluster::new();
    let [a, b, c] = cluster.ports();
    cluster.start(a);
    let taken = format!("cannot listen on 127.0.0.1:{a}");
    Process::node(&cluster.directory(b), [a, b, c]).assert_exits(1, &taken);
    assert!(!cluster.directory(b).exists());

    cluster.kill(a);
    let owner = format!("belongs to node {a}");
    Process::node(&cluster.directory(a), [b, a, c]).assert_exits(1, &owner);
    let [stranger] = Port::choose();
    Process::node(&cluster.directory(a), [a, b, stranger.number]).assert_exits(1, &owner);

    cluster.start(a);
    let mistyped = Process::node(&cluster.directory(b), [b, a, stranger.number]);
    mistyped
        .wait_until_it_says(&format!("port {a} answered 409 Conflict: this node is in cluster"));
}

#[test]
fn bad_requests_are_named_and_a_node_alone_serves_only_its_own_copy() {
    let mut cluster = Cluster::new();
    let mut ports = cluster.ports();
    ports.sort_unstable();
    let [a, b, c] = ports;
    cluster.start(a);
    cluster.start(b);

    assert_reply(request(a, "GET /", ""), 404, "no such route");
    assert_reply(request(a, "POST /keys/k", ""), 405, "use PUT");
    assert_reply(request(a, "PUT /status", ""), 405, "use PUT");
    assert_reply(request(a, "GET /keys/k?locl", ""), 400, "unknown query \"locl\"");
    assert_reply(request(a, "GET /keys/", ""), 400, "the key is empty");
    assert_reply(request(a, "GET /keys/%ff", ""), 400, "the key is not UTF-8");
    assert_reply(request(a, "PUT /keys/k", [0xff]), 400, "the value is not UTF-8");
    assert_reply(request(a, &format!("GET /keys/{}", "k".repeat(1 << 16)), ""), 414, "");
    assert_reply(send(a, b"no HTTP\r\n\r\n"), 400, "");
    let elsewhere = head("GET /status", "Accept: */*").replace("127.0.0.1", "site.invalid");
    assert_reply(send(a, elsewhere.as_bytes()), 403, "the host must be");

    let length = MAX_VALUE_BYTES as usize + 1;
    let announced = head("PUT /keys/k", &format!("Content-Length: {length}"));
    assert_reply(send(a, announced.as_bytes()), 413, "past the limit of 1048576 bytes");
    let chunked = head("PUT /keys/k", "Transfer-Encoding: chunked");
    let chunked = format!("{chunked}{length:x}\r\n{}", "v".repeat(length));
    assert_reply(send(a, chunked.as_bytes()), 413, "past the limit of 1048576 bytes");

    let peer = format!("PUT /raft/{a}-{b}-{c}");
    assert_reply(request(a, &format!("{peer}/message"), "noise"), 400, "not a node's message");
    assert_reply(request(a, &format!("{peer}/snapshot"), "noise"), 503, "cannot read the snapshot");

    let decided = |line, body| {
        Some(eventually(line, || request(a, line, body).filter(|reply| reply.status != 503)))
    };
    assert_reply(decided("GET /keys/k", ""), 404, "no such key");
    assert_reply(decided("PUT /keys/caf%C3%A9/1", "crème"), 204, "");
    assert_reply(decided("GET /keys/caf%c3%a9%2f1", ""), 200, "crème");

    // Even the leader must not answer, as the others may have chosen a new one.
    let leader = eventually("a leader", || status(a, "leader")) as u16;
    let own_copy = || request(leader, "GET /keys/caf%C3%A9/1?local", "");
    eventually("its own copy", || own_copy().filter(|reply| reply.status == 200));
    let follower = if leader == a { b } else { a };
    cluster.kill(follower);
    Process::node(&cluster.directory(0), [follower, leader, c])
        .assert_exits(1, "its old directory");
    assert_reply(request(leader, "GET /keys/caf%C3%A9/1", ""), 503, "no ");
    assert_reply(own_copy(), 200, "crème");
}
