//! A snapshot holds one moment, and replaces another node's state whole or not at all.

use std::io;
use std::time::{Duration, SystemTime};

use chastka::sim::{Disk, Fault};
use chastka_openraft::{SnapshotRow, SnapshotRows};
use openraft::alias::SnapshotOf;
use openraft::storage::{RaftSnapshotBuilder, RaftStateMachine};

use crate::fixture::{Machine, Tally, apply, open_on, show};
use crate::power_loss::survivors;

type Snapshot = SnapshotOf<Tally, SnapshotRows>;

async fn machine_with(disk: &Disk, words: &str) -> io::Result<Machine> {
    let (_, mut machine) = open_on(disk)?;
    apply(&mut machine, 1, words).await?;
    Ok(machine)
}

async fn snapshot_of(words: &str) -> io::Result<Snapshot> {
    machine_with(&Disk::new(0), words).await?.get_snapshot_builder().await.build_snapshot().await
}

async fn install(machine: &mut Machine, snapshot: Snapshot) -> io::Result<()> {
    machine.install_snapshot(&snapshot.meta, snapshot.snapshot).await
}

#[tokio::test]
async fn a_snapshot_holds_the_moment_at_which_it_was_asked_for() -> io::Result<()> {
    let mut leader = machine_with(&Disk::new(1), "ant bee").await?;
    let mut builder = leader.get_snapshot_builder().await;
    apply(&mut leader, 3, "ant cow").await?;
    builder.build_snapshot().await?;

    let mut follower = machine_with(&Disk::new(2), "old").await?;
    install(&mut follower, leader.get_current_snapshot().await?.unwrap()).await?;
    assert_eq!(show(&follower)?, "ant| bee| @2");
    apply(&mut follower, 3, "ant cow").await?;
    assert_eq!(show(&follower)?, show(&leader)?);
    Ok(())
}

#[tokio::test]
async fn a_slow_builder_does_not_displace_a_later_snapshot() -> io::Result<()> {
    let mut machine = machine_with(&Disk::new(1), "old").await?;
    let mut builder = machine.get_snapshot_builder().await;
    install(&mut machine, snapshot_of("ant bee").await?).await?;
    assert_eq!(builder.build_snapshot().await?.snapshot.next().unwrap()?.key, b"old");
    assert_eq!(machine.get_current_snapshot().await?.unwrap().snapshot.count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_carries_expiry() -> io::Result<()> {
    let expires_at = Some(SystemTime::now() + Duration::from_secs(3600));
    let row = SnapshotRow { key: b"ant".into(), value: b"|".into(), expires_at };
    let rows = SnapshotRows::new([Ok(row.clone())].into_iter());
    let mut machine = machine_with(&Disk::new(1), "old").await?;
    machine.install_snapshot(&snapshot_of("ant ant").await?.meta, rows).await?;
    assert_eq!(machine.get_current_snapshot().await?.unwrap().snapshot.next().unwrap()?, row);
    Ok(())
}

#[tokio::test]
async fn a_broken_transfer_installs_nothing() -> io::Result<()> {
    let mut machine = machine_with(&Disk::new(1), "old").await?;
    let Snapshot { meta, snapshot } = snapshot_of("ant bee").await?;
    let rows = snapshot.take(1).chain([Err(io::ErrorKind::UnexpectedEof.into())]);
    let error = machine.install_snapshot(&meta, SnapshotRows::new(rows)).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    assert_eq!(show(&machine)?, "old| @1");
    Ok(())
}

#[tokio::test]
async fn power_loss_at_any_step_of_an_install_leaves_one_whole_state() -> io::Result<()> {
    for step in 0.. {
        let disk = Disk::new(step);
        let mut machine = machine_with(&disk, "old").await?;
        disk.fail_at(disk.steps() + step, Fault::PowerLoss);
        if install(&mut machine, snapshot_of("ant bee").await?).await.is_ok() {
            assert!(step > 0, "an install has steps");
            for (_, machine) in survivors(&disk) {
                assert_eq!(show(&machine)?, "ant| bee| @2");
            }
            break;
        }
        let (_, mut machine) = open_on(&disk)?;
        let state = show(&machine)?;
        assert!(state == "old| @1" || state == "ant| bee| @2", "step {step}: {state}");
        install(&mut machine, snapshot_of("cow cow cow").await?).await?;
        assert_eq!(show(&machine)?, "cow||| @3", "step {step}");
    }
    Ok(())
}
