//! The ways in which a subscriber waits for its next commit.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Feeds;
use super::signal::Signal;
use super::subscriber::{Scope, Subscriber};
use crate::change::Commit;
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::read::SnapshotGuard;
use crate::sync::thread;

/// How long a blocking subscriber lets a stream of commits gather.
const NAP: Duration = Duration::from_micros(200);
/// Under a lower limit, a nap could make it lag.
const ROOM_FOR_A_NAP_BYTES: usize = 4 << 20;

pub struct Subscription {
    /// The error that has ended it, if one has.
    subscriber: Result<Subscriber>,
    signal: Arc<Signal>,
    /// Sets the signal. The writer gets only this, so no task's code runs under the feeds' lock.
    waker: Waker,
    /// When the last wait ended, if commits came faster than it could be woken.
    streaming_since: Option<Instant>,
}

impl Subscription {
    /// As [`Subscriber::start`].
    pub fn start(
        feeds: &Arc<Feeds>,
        scope: Scope,
        await_visible: impl FnOnce() -> Result<()>,
    ) -> Result<(SnapshotGuard, Self)> {
        let (snapshot, subscriber) = Subscriber::start(feeds, scope, await_visible)?;
        let signal = Arc::<Signal>::default();
        let waker = signal.clone().into();
        Ok((snapshot, Self { subscriber: Ok(subscriber), signal, waker, streaming_since: None }))
    }

    pub fn take_summaries(&mut self) {
        self.subscriber.iter_mut().for_each(Subscriber::take_summaries);
    }

    /// The last write that reads can see.
    pub fn visible(&self) -> Seq {
        self.subscriber.as_ref().map_or(Seq::ZERO, |it| it.feeds().visible())
    }

    /// The next commit, if there is one that ends by the write `last`.
    #[inline]
    pub fn next_through(&mut self, last: Seq) -> Result<Option<Commit>> {
        self.next(last, false)
    }

    /// The next commit. If there is none yet, `waker` will hear of it.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Commit>> {
        let next = self.next_through(Seq::LATEST).transpose().or_else(|| {
            self.signal.pass_on_to(waker);
            self.next(Seq::LATEST, true).transpose()
        });
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// An error is final.
    #[inline]
    fn next(&mut self, last: Seq, will_wait: bool) -> Result<Option<Commit>> {
        let waker = will_wait.then_some(&self.waker);
        let next = self.subscriber.as_mut().map_err(|error| error.clone())?.next(last, waker);
        match &next {
            Ok(Some(commit)) => {
                if let Some(name) = self.subscriber.as_ref().ok().and_then(|it| it.ended_by(commit))
                {
                    self.subscriber = Err(Error::NoSuchKeyspace { name });
                }
            }
            Ok(None) => {}
            Err(error) => self.subscriber = Err(error.clone()),
        }
        next
    }

    /// Blocks for the next commit. `None` if `timeout` passes first.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        if self.streaming_since.is_some()
            && self.subscriber.as_ref().is_ok_and(|it| it.has_read_its_chunk())
        {
            return self.nap_and_wait(timeout);
        }
        match self.next_through(Seq::LATEST) {
            Ok(None) if !timeout.is_zero() => self.block(timeout),
            next => next,
        }
    }

    /// A subscriber that took each commit of a stream as it came would contend with the writer for
    /// every one. So while it keeps up with ease, it lets them gather.
    fn nap_and_wait(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        let is_ahead = self.streaming_since.take().is_some_and(|since| since.elapsed() < NAP);
        let Some(left) = timeout.checked_sub(NAP).filter(|_| is_ahead) else {
            return self.wait(timeout);
        };
        let before = self.visible();
        thread::sleep(NAP);
        let next = self.wait(left);
        self.note_stream(before);
        next
    }

    fn block(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        let (started, before) = (Instant::now(), self.visible());
        loop {
            if let Some(commit) = self.next(Seq::LATEST, true)? {
                self.note_stream(before);
                return Ok(Some(commit));
            }
            match timeout.checked_sub(started.elapsed()) {
                Some(left) => self.signal.wait(left),
                None => return Ok(None),
            }
        }
    }

    /// Call this after waiting from the write `before` for a commit. It is a stream if more came.
    fn note_stream(&mut self, before: Seq) {
        let Ok(subscriber) = &self.subscriber else { return };
        let is_stream = !subscriber.has_read_its_chunk() && self.visible() > before;
        let has_room = subscriber.feeds().limit_bytes >= ROOM_FOR_A_NAP_BYTES;
        self.streaming_since = (is_stream && has_room).then(Instant::now);
    }
}
