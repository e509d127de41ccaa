//! Commits that hold no thread while they wait for the disk.

use std::io;

use chastka::{Batch, Pending};

/// Returns once the commit can be read. Under `Durability::Buffered` that is before its sync.
pub async fn visible(mut pending: Pending) -> io::Result<Pending> {
    if !pending.is_visible() {
        (&mut pending).await?;
    }
    Ok(pending)
}

/// Returns once the batch and every earlier write will survive power loss.
pub async fn durably(batch: Batch) -> io::Result<()> {
    Ok(batch.submit()?.await?)
}
