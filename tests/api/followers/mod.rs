//! A read-only database that catches up with its writer.

mod costs;
mod feeds;
mod gaps;
mod races;
mod restores;
mod states;

use chastka::prelude::*;
use chastka::sim::{Disk, Fault};

use crate::support::{open, tiny};

/// A read-only database on `disk`, and its keyspace `rows`.
fn follow(disk: &Disk) -> (Database, Keyspace) {
    open(tiny(disk).read_only(true))
}

/// Ends a writer as a crash would, and leaves the disk's other users running.
fn crash(disk: &Disk, writer: Database) {
    disk.fail_from(0, Fault::Fail);
    assert!(writer.close().is_err());
    disk.heal();
}
