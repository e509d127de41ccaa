//! One node of a key-value store that three processes keep by Raft, with put and get over HTTP.
//!
//! `adapters/README.md` shows how to start a cluster, and what it answers.

#[path = "../shared/application.rs"]
mod application;

mod members;
mod wire;

mod network;
mod node;
mod server;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use tokio::net::TcpSocket;

use members::Members;
use node::Node;

type Error = Box<dyn std::error::Error + Send + Sync>;

const USAGE: &str = "\
usage: cluster DIRECTORY PORT PEER_PORT PEER_PORT

Runs one node of three. It keeps its data in DIRECTORY, and listens on 127.0.0.1:PORT.";

fn main() -> ExitCode {
    ExitCode::from(run(&std::env::args_os().skip(1).collect::<Vec<_>>()))
}

/// Returns the exit status.
fn run(arguments: &[OsString]) -> u8 {
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        println!("{USAGE}");
        return 0;
    }
    let parsed = match arguments {
        [directory, own, a, b] => Members::parse([own, a, b]).map(|members| (directory, members)),
        _ => Err(format!("expected 4 arguments, and got {}", arguments.len())),
    };
    match parsed {
        Ok((directory, members)) => {
            let Err(error) = serve(directory.as_ref(), members);
            eprintln!("error: {error}");
            1
        }
        Err(reason) => {
            eprintln!("error: {reason}\n\n{USAGE}");
            2
        }
    }
}

/// There is no orderly way to stop, because a node that is killed loses nothing.
#[tokio::main]
async fn serve(directory: &Path, members: Members) -> Result<!, Error> {
    let address = members::address(members.own);
    let cannot_listen = |error| format!("cannot listen on {address}: {error}");
    let socket = TcpSocket::new_v4()?;
    // Unix needs this for a quick restart. On Windows it would let two nodes share a port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address).map_err(cannot_listen)?;
    let node = Arc::new(Node::start(directory, members).await?);
    // Not before, or nodes that start together would wait for each other's answers.
    let listener = socket.listen(1024).map_err(cannot_listen)?;
    eprintln!("node {}: listening on http://{address}", members.own);
    tokio::spawn(server::accept(listener, node.clone()));
    Err(node.report_until_stopped().await)
}
