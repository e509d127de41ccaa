//! Nodes as child processes, and a client that shares no code with them.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tokio::net::TcpSocket;

const ARGUMENTS: &str = "CLUSTER_NODE_ARGUMENTS";
/// Only a fault takes this long, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

/// `cargo test` builds this example only as a test program, so a child is that program running this.
#[test]
#[ignore = "the other tests run it, as their nodes"]
fn child() {
    let Ok(arguments) = env::var(ARGUMENTS) else { return };
    // The pipe closes when the parent ends, even if it is killed.
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(3)
    });
    process::exit(crate::run(&arguments.lines().map(OsString::from).collect::<Vec<_>>()).into());
}

/// A free port.
pub struct Port {
    pub number: u16,
    /// Linux lets a node listen beside a bound socket, which keeps others off while the node is down.
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn choose<const N: usize>() -> [Self; N] {
        let sockets = [(); N].map(|()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            socket
        });
        sockets.map(|socket| Self {
            number: socket.local_addr().unwrap().port(),
            _reservation: cfg!(target_os = "linux").then_some(socket),
        })
    }
}

/// A child that is killed when this is dropped.
pub struct Process {
    child: Child,
    errors: tempfile::NamedTempFile,
}

impl Process {
    pub fn spawn(arguments: &[&str]) -> Self {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "--nocapture", "tests::processes::child"]);
        command.env(ARGUMENTS, arguments.join("\n"));
        // No proxy can be there, so a node that heeded these would reach no peer.
        for name in ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"] {
            command.env(name, "http://127.0.0.1:0");
        }
        command.env_remove("no_proxy").env_remove("NO_PROXY");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(errors.reopen().unwrap());
        Self { child: command.spawn().unwrap(), errors }
    }

    /// Its own port comes first.
    pub fn node(directory: &Path, ports: [u16; 3]) -> Self {
        let [own, a, b] = ports.map(|port| port.to_string());
        Self::spawn(&[directory.to_str().unwrap(), &own, &a, &b])
    }

    pub fn errors(&self) -> String {
        fs::read_to_string(self.errors.path()).unwrap()
    }

    pub fn wait_until_it_says(&self, words: &str) {
        eventually(words, || self.errors().contains(words).then_some(()));
    }

    #[track_caller]
    pub fn assert_exits(mut self, code: i32, words: &str) {
        let status = eventually("an exit", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code));
        assert!(self.errors().contains(words), "it did not say {words:?}");
    }
}

impl Drop for Process {
    /// On Unix this is `kill -9`.
    fn drop(&mut self) {
        let ended = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            eprintln!("a node ended with {ended:?}, having said:\n{}", self.errors());
        } else {
            ended.unwrap();
        }
    }
}

/// Three nodes, named by their ports.
pub struct Cluster {
    running: [Option<Process>; 3],
    ports: [Port; 3],
    root: tempfile::TempDir,
}

impl Cluster {
    /// None of them runs yet.
    pub fn new() -> Self {
        Self {
            running: [const { None }; 3],
            ports: Port::choose(),
            root: tempfile::tempdir().unwrap(),
        }
    }

    pub fn ports(&self) -> [u16; 3] {
        self.ports.each_ref().map(|port| port.number)
    }

    pub fn directory(&self, port: u16) -> PathBuf {
        self.root.path().join(port.to_string())
    }

    pub fn start(&mut self, port: u16) {
        let (mut ports, place) = (self.ports(), self.place(port));
        ports.rotate_left(place);
        let process = Process::node(&self.directory(port), ports);
        process.wait_until_it_says("listening");
        self.running[place] = Some(process);
    }

    pub fn kill(&mut self, port: u16) {
        let mut process = self.running[self.place(port)].take().unwrap();
        assert_eq!(process.child.try_wait().unwrap(), None, "node {port} had stopped by itself");
    }

    fn place(&self, port: u16) -> usize {
        self.ports().iter().position(|&other| other == port).unwrap()
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// Sends `request` as it is. `None` if the node is down, or dies before it has answered.
pub fn send(port: u16, request: &[u8]) -> Option<Reply> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    // A node that refuses a request may hang up before all of it is sent or read.
    let mut reply = Vec::new();
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut reply);
    let (head, body) = str::from_utf8(&reply).ok()?.split_once("\r\n\r\n")?;
    Some(Reply { status: head.split(' ').nth(1)?.parse().ok()?, body: body.to_owned() })
}

/// `line` is such as `GET /status`.
pub fn head(line: &str, header: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n{header}\r\n\r\n")
}

pub fn request(port: u16, line: &str, body: impl AsRef<[u8]>) -> Option<Reply> {
    let head = head(line, &format!("Content-Length: {}", body.as_ref().len()));
    send(port, &[head.as_bytes(), body.as_ref()].concat())
}

/// A number in the node's status.
pub fn status(port: u16, field: &str) -> Option<u64> {
    let json = request(port, "GET /status", "")?.body;
    json.split_once(&format!("\"{field}\":"))?.1.split([',', '}']).next()?.parse().ok()
}
