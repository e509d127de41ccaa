//! Writes may wait for the disk, so they run in Tokio's pool for blocking work. openraft's own
//! `spawn_blocking` would start a thread for each.

use std::io;

use chastka::{Batch, Database};
use tokio::task::spawn_blocking;

/// Returns once the batch can be read.
pub async fn commit(batch: Batch) -> io::Result<()> {
    Ok(spawn_blocking(|| batch.commit()).await??)
}

/// Runs `write`, and returns once it and every earlier write will survive power loss.
pub async fn durably<T: Send + 'static>(
    db: Database,
    write: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let write_and_sync = move || {
        let output = write()?;
        db.sync()?;
        Ok(output)
    };
    spawn_blocking(write_and_sync).await?
}
