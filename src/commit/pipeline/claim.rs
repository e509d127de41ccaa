//! Taking a place in the pipeline's queue, and waiting there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pipeline, State};
use crate::commit::queue::{Purpose, Ticket, Wait, WriteSet};
use crate::entry::{RangeSet, Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::sync::MutexGuard;

impl Pipeline {
    /// Takes the last place in the queue, from which to claim keys.
    pub fn join_queue(&self) -> Claim<'_> {
        Claim { pipeline: self, ticket: self.state.lock().queue.join() }
    }

    /// Refuses later commits, or, if the log has erased the record, holds them off until that is durable.
    #[cold]
    pub(super) fn settle_failed_append(&self, mut state: MutexGuard<State>, error: &Error) {
        if state.logs.check_health().is_err() {
            return self.refuse_in(&mut state, error);
        }
        let claim = Claim { pipeline: self, ticket: state.queue.join() };
        state.queue.claim_exclusively(claim.ticket);
        drop(state);
        // Nothing is ever durable that far, so this always syncs. A failure stops later commits.
        drop(self.sync_through(Seq::LATEST));
    }

    /// Returns, with the lock held, once no earlier claim covers a key of `batch`.
    #[cold]
    pub(super) fn queue_behind_claims(
        state: &mut MutexGuard<State>,
        batch: &WriteBatch,
    ) -> Result<()> {
        let ticket = state.queue.join();
        let waited = Self::wait_in_queue(state, ticket, WriteSet::Batch(batch), Purpose::Commit);
        state.queue.leave(ticket);
        waited
    }

    fn wait_in_queue(
        state: &mut MutexGuard<State>,
        ticket: Ticket,
        writes: WriteSet,
        purpose: Purpose,
    ) -> Result<()> {
        loop {
            state.refusal.clone().map_or(Ok(()), Err)?;
            match state.queue.wait(ticket, writes, purpose) {
                Some(Wait { woken, timeout }) => _ = woken.wait_for(state, timeout),
                None => return Ok(()),
            }
        }
    }
}

/// A place in the pipeline's queue. Dropping it lets go of whatever it has claimed.
pub struct Claim<'a> {
    pipeline: &'a Pipeline,
    ticket: Ticket,
}

impl Claim<'_> {
    /// Holds off later writers of `keys`. Returns once no earlier claim covers `writes`.
    pub fn hold(&mut self, keys: Arc<RangeSet>, writes: WriteSet) -> Result<()> {
        let mut state = self.pipeline.state.lock();
        state.queue.claim(self.ticket, keys);
        Pipeline::wait_in_queue(&mut state, self.ticket, writes, Purpose::Claim)
    }

    /// Waits as a commit of `writes` would, and then holds off every other thread. Returns once
    /// every commit so far is visible.
    pub fn hold_exclusively(&mut self, writes: WriteSet) -> Result<()> {
        let mut state = self.pipeline.state.lock();
        Pipeline::wait_in_queue(&mut state, self.ticket, writes, Purpose::Claim)?;
        state.queue.claim_exclusively(self.ticket);
        drop(state);
        self.pipeline.await_visible(Seq::LATEST)
    }

    pub fn expire_after(&mut self, duration: Duration) {
        self.pipeline.state.lock().queue.set_deadline(self.ticket, Instant::now() + duration);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.pipeline.state.lock().queue.leave(self.ticket);
    }
}
