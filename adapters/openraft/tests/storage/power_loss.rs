//! Each write that Raft relies on is on the disk by the time that it is acknowledged.

use std::io;

use chastka::Database;
use chastka::sim::{Disk, Fault};
use openraft::Vote;
use openraft::storage::{IOFlushed, RaftLogReader, RaftLogStorage, RaftLogStorageExt};

use crate::fixture::{Log, Machine, apply, entries, log_id, open_in, open_on, show};

/// The stores as each of several power losses would leave them now.
pub fn survivors(disk: &Disk) -> impl Iterator<Item = (Log, Machine)> {
    (0..12).map(|seed| open_on(&disk.copy_after_power_loss(seed)).unwrap())
}

async fn assert_log_survives(disk: &Disk, indexes: &[u64]) -> io::Result<()> {
    for (mut log, _) in survivors(disk) {
        let found = log.try_get_log_entries(..).await?;
        assert_eq!(found.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>(), indexes);
    }
    Ok(())
}

#[tokio::test]
async fn a_vote_survives() -> io::Result<()> {
    let disk = Disk::new(1);
    let (mut log, _) = open_on(&disk)?;
    log.save_vote(&Vote::new(3, 2)).await?;
    for (mut log, _) in survivors(&disk) {
        assert_eq!(log.read_vote().await?, Some(Vote::new(3, 2)));
    }
    Ok(())
}

#[tokio::test]
async fn appends_truncations_and_purges_survive() -> io::Result<()> {
    let disk = Disk::new(1);
    let (mut log, _) = open_on(&disk)?;
    log.blocking_append(entries(254, "ant bee cow dog")).await?;
    assert_log_survives(&disk, &[254, 255, 256, 257]).await?;
    log.truncate_after(Some(log_id(256))).await?;
    assert_log_survives(&disk, &[254, 255, 256]).await?;
    log.purge(log_id(255)).await?;
    assert_log_survives(&disk, &[256]).await
}

#[tokio::test]
async fn applied_entries_survive() -> io::Result<()> {
    let disk = Disk::new(1);
    let (_, mut machine) = open_on(&disk)?;
    apply(&mut machine, 1, "ant bee ant").await?;
    for (_, machine) in survivors(&disk) {
        assert_eq!(show(&machine)?, "ant|| bee| @3");
    }
    Ok(())
}

#[tokio::test]
async fn each_write_can_be_read_on_return_where_only_a_sync_shows_it() -> io::Result<()> {
    let (mut log, mut machine) =
        open_in(&Database::builder("raft").simulated(&Disk::new(1)).open()?)?;
    log.append(entries(1, "ant bee"), IOFlushed::noop()).await?;
    assert_eq!(log.try_get_log_entries(..).await?.len(), 2);
    log.save_committed(Some(log_id(2))).await?;
    assert_eq!(log.read_committed().await?, Some(log_id(2)));
    apply(&mut machine, 1, "ant ant").await?;
    assert_eq!(show(&machine)?, "ant|| @2");
    Ok(())
}

#[tokio::test]
async fn a_hole_in_the_log_is_an_error() -> io::Result<()> {
    let (mut log, _) = open_on(&Disk::new(1))?;
    log.blocking_append([entries(1, "ant bee"), entries(4, "dog")].concat()).await?;
    let error = log.try_get_log_entries(..).await.unwrap_err();
    assert_eq!(error.to_string(), "the log has a hole after entry 2");
    Ok(())
}

#[tokio::test]
async fn an_append_whose_sync_fails_is_not_acknowledged() -> io::Result<()> {
    let disk = Disk::new(1);
    let (mut log, _) = open_on(&disk)?;
    disk.intercept(|_, operation| operation.kind.is_sync().then_some(Fault::Fail));
    let error = log.blocking_append(entries(1, "ant")).await.unwrap_err();
    assert!(error.to_string().contains("cannot sync"), "{error}");
    Ok(())
}
