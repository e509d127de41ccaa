//! A key-value server on one thread. Each write is on the disk before it is answered, and the writes
//! of all clients share syncs. Nothing goes to a pool of blocking threads.
//!
//! Run it with a directory and perhaps an address, and send it lines, as with `nc 127.0.0.1 7878`:
//!
//! ```text
//! set ada 1815
//! add visits 1
//! get visits
//! ```

use std::{env, io};

use chastka::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LONGEST_LINE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
struct Server {
    db: Database,
    rows: Keyspace,
}

impl Server {
    fn new(db: Database) -> chastka::Result<Self> {
        Ok(Self { rows: db.keyspace("rows")?, db })
    }

    async fn serve(self, listener: TcpListener) -> io::Result<()> {
        loop {
            let (client, _) = listener.accept().await?;
            tokio::spawn(self.clone().converse(client));
        }
    }

    async fn converse(self, client: TcpStream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        loop {
            let mut line = String::new();
            (&mut client).take(LONGEST_LINE_BYTES).read_line(&mut line).await?;
            // The client has left, or its line is too long.
            let Some(request) = line.strip_suffix('\n') else { return Ok(()) };
            let reply =
                self.answer(request).await.unwrap_or_else(|error| format!("error: {error}"));
            client.write_all((reply + "\n").as_bytes()).await?;
        }
    }

    async fn answer(&self, request: &str) -> io::Result<String> {
        let mut batch = self.db.batch();
        match Vec::from_iter(request.trim_end().splitn(3, ' '))[..] {
            ["get", key] => {
                let value = self.rows.get(key)?;
                return Ok(String::from_utf8_lossy(value.as_deref().unwrap_or_default()).into());
            }
            ["set", key, value] => batch.insert(&self.rows, key, value),
            ["add", key, amount] => {
                let amount: i64 = amount.parse().map_err(io::Error::other)?;
                batch.update(&self.rows, key, move |old| {
                    Some(number_in(old).unwrap_or(0).saturating_add(amount).to_string().into())
                });
            }
            _ => return Err(io::Error::other("say get KEY, set KEY VALUE or add KEY AMOUNT")),
        }
        // The commit takes its place in history here, and the thread serves others until it is synced.
        batch.submit()?.await?;
        Ok("ok".to_owned())
    }
}

fn number_in(value: Option<&[u8]>) -> Option<i64> {
    str::from_utf8(value?).ok()?.parse().ok()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let mut arguments = env::args().skip(1);
    let dir = arguments.next().ok_or_else(|| io::Error::other("usage: server DIR [ADDRESS]"))?;
    let listener =
        TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:7878")).await?;
    let server = Server::new(Database::open(dir)?)?;
    println!("listening on {}", listener.local_addr()?);
    server.serve(listener).await
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::sync::{Arc, Mutex, OnceLock};
    use std::thread;

    use chastka::sim::Disk;

    use super::*;

    async fn ask(server: SocketAddr, request: &str) -> io::Result<String> {
        let (mut connection, mut reply) = (TcpStream::connect(server).await?, String::new());
        connection.write_all(format!("{request}\n").as_bytes()).await?;
        BufReader::new(connection).read_line(&mut reply).await?;
        Ok(reply.trim_end().to_owned())
    }

    #[tokio::test]
    async fn one_thread_serves_on_during_a_sync_and_answers_only_what_is_durable() -> io::Result<()>
    {
        let disk = Disk::new(1);
        let open = |disk: &Disk| Database::builder("db").simulated(disk).background_threads(true);
        let (db, listener) = (open(&disk).open()?, TcpListener::bind("127.0.0.1:0").await?);
        let address = listener.local_addr()?;
        tokio::spawn(Server::new(db.clone())?.serve(listener));
        assert_eq!(ask(address, "set visits 100").await?, "ok");
        assert!(ask(address, "add visits many").await?.starts_with("error"));

        let (may_sync, syncers) = (Arc::new(OnceLock::new()), Arc::new(Mutex::new(Vec::new())));
        let (gate, noted) = (may_sync.clone(), syncers.clone());
        disk.intercept(move |_, operation| {
            operation.kind.is_sync().then(|| {
                noted.lock().unwrap().push(thread::current().name().map(str::to_owned));
                gate.wait()
            });
            None
        });
        let mut clients = Vec::new();
        for _ in 0..50 {
            let logged_bytes = db.stats().written.log_bytes;
            clients.push(tokio::spawn(ask(address, "add visits 2")));
            while db.stats().written.log_bytes == logged_bytes {
                assert_eq!(ask(address, "get visits").await?, "100");
            }
        }
        assert!(!clients.iter().any(|client| client.is_finished()));
        may_sync.get_or_init(|| ());
        for client in clients {
            assert_eq!(client.await??, "ok");
        }

        let survivor = open(&disk.copy_after_power_loss(1)).open()?;
        assert_eq!(survivor.keyspace("rows")?.get("visits")?.unwrap(), "200");
        let syncers = syncers.lock().unwrap().clone();
        assert!(syncers.len() <= 2, "{syncers:?}");
        assert!(syncers.iter().all(|name| name.as_deref() == Some("chastka-sync")), "{syncers:?}");
        Ok(())
    }
}
