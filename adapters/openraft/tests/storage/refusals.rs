//! An entry that the database refuses fails alone.

use std::io;
use std::ops::Bound::{Excluded, Unbounded};

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka_openraft::Apply;
use openraft::EntryPayload;
use openraft::alias::EntryOf;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};

use crate::fixture::{Machine, Tally, apply, entries, log_id, open_in, open_on, show};
use crate::power_loss::survivors;

fn open(disk: &Disk, apply: Apply<Tally>) -> io::Result<Machine> {
    let db = Database::builder("raft").simulated(disk).durability(Durability::Buffered).open()?;
    Ok(Machine::open(&db, apply)?)
}

/// Writes a row that is in order, and then one under the word. A word's first letter says how.
fn write_two(entry: &EntryOf<Tally>, tx: &mut Transaction, rows: &Keyspace) -> io::Result<usize> {
    let EntryPayload::Normal(word) = &entry.payload else { return Ok(0) };
    tx.insert(rows, entry.log_id.index.to_string(), "");
    match word.as_bytes()[0] {
        b'g' => drop(tx.get(rows, word)?),
        b'w' => drop(tx.get(rows, word).map_err(io::Error::other)?),
        b'p' => tx.remove_prefix(rows, word),
        b'!' => return Err(io::ErrorKind::InvalidInput.into()),
        _ => tx.insert(rows, word, "|"),
    }
    Ok(1)
}

#[tokio::test]
async fn a_refused_entry_leaves_no_trace_however_entries_are_grouped() -> io::Result<()> {
    for how in ["insert", "get", "wrapped get", "prefix"] {
        let long = how[..1].repeat(chastka::MAX_KEY_BYTES + 1);
        let words = ["ant", &long, "bee", &long];
        for group in 1..=words.len() {
            let disk = Disk::new(1);
            let mut machine = open(&disk, write_two)?;
            for (together, first) in words.chunks(group).zip((1..).step_by(group)) {
                apply(&mut machine, first, &together.join(" ")).await?;
            }
            for (_, machine) in survivors(&disk) {
                assert_eq!(show(&machine)?, "1 3 ant| bee| @4", "{how}, in groups of {group}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn any_other_error_stops_the_node_before_that_entry() -> io::Result<()> {
    let mut machine = open(&Disk::new(1), write_two)?;
    apply(&mut machine, 1, "ant ! bee").await.unwrap_err();
    assert_eq!(show(&machine)?, "1 ant| @1");
    Ok(())
}

#[tokio::test]
async fn the_log_keeps_an_entry_that_takes_several_rows() -> io::Result<()> {
    let (mut log, _) = open_on(&Disk::new(1))?;
    let written = entries(255, &format!("ant {} bee", "long".repeat(17 << 18)));
    log.blocking_append(written.clone()).await?;
    assert!(log.try_get_log_entries(..).await? == written);
    assert!(log.try_get_log_entries(256..=256).await? == written[1..2]);
    assert!(log.try_get_log_entries(..256).await? == written[..1]);
    assert!(log.try_get_log_entries((Excluded(256), Unbounded)).await? == written[2..]);

    log.truncate_after(Some(log_id(256))).await?;
    assert_eq!(log.get_log_state().await?.last_log_id, Some(log_id(256)));
    log.purge(log_id(256)).await?;
    assert!(log.try_get_log_entries(..).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_entry_whose_append_was_cut_short_is_not_in_the_log() -> io::Result<()> {
    let db = Database::builder("raft").simulated(&Disk::new(1)).open()?;
    let (mut log, _) = open_in(&db)?;
    log.blocking_append(entries(1, &format!("ant {}", "long".repeat(17 << 18)))).await?;
    // The commit with an entry's first row is its last.
    db.keyspace("raft/log")?.remove(2_u64.to_be_bytes())?;
    assert_eq!(log.get_log_state().await?.last_log_id, Some(log_id(1)));
    assert!(log.try_get_log_entries(..).await? == entries(1, "ant"));
    assert!(log.try_get_log_entries(2..).await?.is_empty());

    log.blocking_append(entries(2, "bee")).await?;
    assert_eq!(log.try_get_log_entries(..).await?, entries(1, "ant bee"));
    assert_eq!(db.keyspace("raft/log")?.iter().keys().count(), 2);
    Ok(())
}

#[tokio::test]
#[cfg(target_pointer_width = "64")]
#[ignore = "takes 9 GiB of memory"]
async fn an_entry_of_over_4_gib_is_logged_and_then_refused() -> io::Result<()> {
    use openraft::entry::RaftEntry;
    use openraft::storage::RaftStateMachine;

    const LENGTH: usize = (4 << 30) + 1;
    let dir = tempfile::tempdir()?;
    let mut log = crate::fixture::open(Database::builder(&dir))?.0;
    log.blocking_append([EntryOf::<Tally>::new_normal(log_id(1), "w".repeat(LENGTH))]).await?;
    log.blocking_append(entries(2, "bee")).await?;
    drop(log);

    let (mut log, mut machine) = crate::fixture::open(Database::builder(&dir))?;
    let logged = log.try_get_log_entries(..).await?;
    assert!(matches!(&logged[0].payload, EntryPayload::Normal(word) if word.len() == LENGTH));
    machine
        .apply(futures_util::stream::iter(logged.into_iter().map(|entry| Ok((entry, None)))))
        .await?;
    assert_eq!(show(&machine)?, "bee| @2");
    Ok(())
}
