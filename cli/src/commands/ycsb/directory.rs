//! Opening a database without ever writing to someone else's.
//!
//! A database that this command creates has a keyspace that lists the tables loaded into it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chastka::{Database, Error};

use super::options::Mode;
use crate::exit::Status;

const OWN_TABLES: &str = "chastka-ycsb-tables";

/// Opens the database in `dir` for work on `table`. Only a load may create either.
pub(super) fn open(dir: &Path, table: &str, loads: bool, durability: Mode) -> Result<Database> {
    ensure!(
        table != OWN_TABLES,
        Status::BadInput.because(format!("property table is {table:?}, which is reserved"))
    );
    let is_loaded = !is_vacant(dir)? && holds_own_table(dir, table)?;
    ensure!(
        loads || is_loaded,
        Status::Missing
            .because(format!("table {table:?} has not been loaded into {dir:?}: run `load` first"))
    );
    let db = Database::builder(dir).durability(durability.0).open()?;
    if !is_loaded {
        db.keyspace(OWN_TABLES)?.insert(table, "")?;
        db.sync()?;
    }
    Ok(db)
}

fn is_vacant(dir: &Path) -> Result<bool> {
    match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        entries => Ok(entries.with_context(|| format!("cannot list {dir:?}"))?.next().is_none()),
    }
}

/// Looks without writing. It is an error if the directory, or the table, is someone else's.
fn holds_own_table(dir: &Path, table: &str) -> Result<bool> {
    let db = match Database::builder(dir).read_only(true).open() {
        Ok(db) if db.contains_keyspace(OWN_TABLES) => db,
        Ok(_) | Err(Error::NotFound { .. }) => {
            return Err(Status::BadInput.because(format!(
                "{dir:?} holds data that `chastka ycsb` did not create: give a new or empty directory"
            )));
        }
        Err(error) => return Err(error.into()),
    };
    let is_own = db.keyspace(OWN_TABLES)?.contains_key(table)?;
    ensure!(
        is_own || !db.contains_keyspace(table),
        Status::BadInput.because(format!(
            "property table is {table:?}, a keyspace in {dir:?} that `chastka ycsb` did not create"
        ))
    );
    Ok(is_own)
}
