//! Three Raft nodes in one process keep every acknowledged write while they lose power.
//!
//! Run it from `adapters/` with `cargo run --example three_nodes`. The disks are simulated, and so
//! is the clock, so elections take no real time.

#[path = "../shared/application.rs"]
mod application;
mod cluster;
mod network;

use chastka::sim::Fault;

use cluster::{Cluster, NODES, Result};

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    let mut cluster = Cluster::form(1).await?;
    cluster.write(40).await?;
    cut_the_leader(&mut cluster, 7).await?;
    cut_every_node(&mut cluster).await
}

/// The leader loses power `steps` disk operations from now, while clients are writing to it.
async fn cut_the_leader(cluster: &mut Cluster, steps: u64) -> Result<()> {
    let leader = cluster.leader().await?;
    let disk = &cluster.node(leader).disk;
    disk.fail_at(disk.steps() + steps, Fault::PowerLoss);
    cluster.write(60).await?;
    assert!(cluster.node(leader).has_stopped().await, "the power was never cut");
    println!("node {leader} lost power while leading; node {} took over", cluster.leader().await?);

    cluster.reboot(leader).await?;
    let writes = cluster.check().await?;
    println!("node {leader} is back; every node has all {writes} acknowledged writes");
    Ok(())
}

/// With no node left to remember them, the writes can only come from the disks.
async fn cut_every_node(cluster: &mut Cluster) -> Result<()> {
    cluster.write(8).await?;
    for id in NODES {
        cluster.node(id).disk.lose_power();
    }
    for id in NODES {
        cluster.node(id).raft.shutdown().await?;
    }
    for id in NODES {
        cluster.reboot(id).await?;
    }
    let writes = cluster.check().await?;
    println!("all nodes lost power at once; every node has all {writes} acknowledged writes");
    Ok(())
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}

#[tokio::test(start_paused = true)]
async fn writes_survive_wherever_the_power_is_cut() -> Result<()> {
    for seed in 0..6 {
        let mut cluster = Cluster::form(seed).await?;
        cut_the_leader(&mut cluster, seed).await?;
        cut_the_leader(&mut cluster, 6 + 5 * seed).await?;
        cut_every_node(&mut cluster).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_too_long_fails_alone() -> Result<()> {
    let mut cluster = Cluster::form(1).await?;
    let set =
        application::Set { key: "k".repeat(chastka::MAX_KEY_BYTES + 1), value: String::new() };
    let answer = cluster.node(cluster.leader().await?).raft.client_write(set).await?;
    assert!(answer.data.is_err_and(|reason| reason.contains("past the limit")));
    cut_every_node(&mut cluster).await
}

#[tokio::test(start_paused = true)]
async fn the_check_notices_disks_that_only_pretend_to_sync() -> Result<()> {
    // Unsynced writes may survive by luck, so one seed is not enough.
    for seed in 0..20 {
        let mut cluster = Cluster::form(seed).await?;
        cluster.write(4).await?;
        for id in NODES {
            cluster.node(id).disk.fail_from(0, Fault::SkipSync);
        }
        let outcome = cut_every_node(&mut cluster).await;
        if outcome.is_err_and(|error| error.to_string().contains("has lost")) {
            return Ok(());
        }
    }
    Err("no run noticed a lost write".into())
}
