//! A working directory in which to run the program.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use chastka::{Database, Durability};
use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox(TempDir);

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub value: Vec<u8>,
    pub expires_at: Option<SystemTime>,
}

/// Rows by keyspace and key.
pub type Contents = BTreeMap<String, BTreeMap<Vec<u8>, Stored>>;

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Opens `db` as an application would.
    pub fn open(&self) -> Database {
        let builder = Database::builder(self.path("db")).durability(Durability::Buffered);
        builder.background_threads(false).hash_seed(1).open().unwrap()
    }

    /// Arguments are split at each space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_chastka"));
        command.current_dir(&self.0).args(arguments.split(' '));
        command
    }

    /// The output of a command that must succeed in silence.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        String::from_utf8(succeed(&mut self.command(arguments))).unwrap()
    }

    #[track_caller]
    pub fn run_on(&self, arguments: &str, standard_input: impl AsRef<[u8]>) -> Vec<u8> {
        self.write("stdin", standard_input);
        succeed(self.command(arguments).stdin(File::open(self.path("stdin")).unwrap()))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Returns the message, which must name `cause`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, code: i32, cause: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{message}");
        assert!(message.contains(cause), "expected {cause:?} in: {message}");
        message
    }

    /// What the library reads in the database `name`.
    pub fn contents(&self, name: &str) -> Contents {
        let db = Database::builder(self.path(name)).read_only(true).open().unwrap();
        let mut contents = Contents::new();
        for name in db.keyspace_names() {
            let mut cursor = db.keyspace(&name).unwrap().cursor(..);
            let rows = contents.entry(name).or_default();
            while let Some(row) = cursor.next_row().unwrap() {
                rows.insert(
                    row.key().to_vec(),
                    Stored { value: row.value().to_vec(), expires_at: row.expires_at() },
                );
            }
        }
        contents
    }

    /// The bytes of each file in the directory `name`.
    pub fn files(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.path(name)).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    output.stdout
}
