//! The writes under one prefix that some subscriber has yet to take. Its subscribers share one copy.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::chunk::Chunk;
use crate::entry::{KeyRange, Seq};
use crate::fs::FileId;

/// A chunk of this weight takes no further commit.
const CHUNK_BYTES: usize = 64 << 10;
/// What a sealed chunk takes besides its contents.
const SEALED_BYTES: usize = 160;

/// Names one subscriber of a database.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriberId(pub u64);

/// A subscriber to wake once `commit` is visible.
pub struct Due {
    pub subscriber: SubscriberId,
    pub commit: Seq,
    pub waker: Waker,
}

struct Member {
    id: SubscriberId,
    /// The number of the next chunk that it will take.
    next: u64,
}

pub struct Topic {
    /// The stored keys that begin with the topic's prefix.
    range: KeyRange,
    members: Vec<Member>,
    /// The members that have taken everything, and want to hear of the next commit.
    idle: Vec<(SubscriberId, Waker)>,
    sealed: VecDeque<Arc<Chunk>>,
    /// The number of the first sealed chunk.
    first: u64,
    sealed_bytes: usize,
    open: Chunk,
    /// That of the last large value.
    blob_file: Option<FileId>,
}

impl Topic {
    pub fn new(range: KeyRange) -> Self {
        Self {
            range,
            members: Vec::new(),
            idle: Vec::new(),
            sealed: VecDeque::new(),
            first: 0,
            sealed_bytes: 0,
            open: Chunk::default(),
            blob_file: None,
        }
    }

    pub fn range(&self) -> &KeyRange {
        &self.range
    }

    #[inline]
    pub fn weight_bytes(&self) -> usize {
        self.sealed_bytes + self.open.weight_bytes()
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.sealed.iter().map(Arc::as_ref).chain([&self.open])
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn has_member(&self, id: SubscriberId) -> bool {
        self.index_of(id).is_some()
    }

    /// The chunk to which a write of `commit` goes. The idle members become `due`.
    #[inline]
    pub fn chunk_for(&mut self, commit: Seq, due: &mut Vec<Due>) -> &mut Chunk {
        if !self.idle.is_empty() {
            self.make_idle_due(commit, due);
        }
        if self.open.weight_bytes() >= CHUNK_BYTES && self.open.last_commit() != Some(commit) {
            self.seal();
        }
        &mut self.open
    }

    /// Says whether `file` is another than the last large value's.
    pub fn move_to_blob_file(&mut self, file: FileId) -> bool {
        self.blob_file.replace(file) != Some(file)
    }

    /// Adds a member that gets only later commits. Ids must ascend.
    pub fn join(&mut self, id: SubscriberId) {
        self.seal();
        self.members.push(Member { id, next: self.first + self.sealed.len() as u64 });
    }

    pub fn leave(&mut self, id: SubscriberId) {
        self.members.retain(|member| member.id != id);
        self.idle.retain(|(idle, _)| *idle != id);
        self.trim();
    }

    /// The member's next chunk. If there is none, it becomes idle, unless `waker` is `None`.
    pub fn take(&mut self, id: SubscriberId, waker: Option<&Waker>) -> Option<Arc<Chunk>> {
        let index = self.index_of(id)?;
        let place = (self.members[index].next - self.first) as usize;
        if place == self.sealed.len() {
            self.seal();
        }
        let Some(chunk) = self.sealed.get(place).cloned() else {
            if let Some(waker) = waker {
                self.idle.retain(|(idle, _)| *idle != id);
                self.idle.push((id, waker.clone()));
            }
            return None;
        };
        self.members[index].next += 1;
        if place == 0 {
            self.trim();
        }
        Some(chunk)
    }

    /// Puts out the members that are furthest behind.
    pub fn expel_slowest(&mut self) {
        self.seal();
        self.members.retain(|member| member.next > self.first);
        self.trim();
    }

    pub fn make_idle_due(&mut self, commit: Seq, due: &mut Vec<Due>) {
        let idle = self.idle.drain(..);
        due.extend(idle.map(|(subscriber, waker)| Due { subscriber, commit, waker }));
    }

    fn index_of(&self, id: SubscriberId) -> Option<usize> {
        self.members.binary_search_by_key(&id, |member| member.id).ok()
    }

    fn seal(&mut self) {
        if self.open.last_commit().is_some() {
            let mut chunk = std::mem::take(&mut self.open);
            chunk.shrink_to_fit();
            self.sealed_bytes += SEALED_BYTES + chunk.weight_bytes();
            self.sealed.push_back(Arc::new(chunk));
        }
    }

    /// Lets go of the chunks that every member has taken.
    fn trim(&mut self) {
        let needed = self.members.iter().map(|member| member.next).min().unwrap_or(u64::MAX);
        while self.first < needed
            && let Some(chunk) = self.sealed.pop_front()
        {
            self.sealed_bytes -= SEALED_BYTES + chunk.weight_bytes();
            self.first += 1;
        }
    }
}
