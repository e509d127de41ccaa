//! All topics, and the bound on what they hold together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::chunk::{Chunk, Gap, LargeValue};
use super::topic::{Due, SubscriberId, Topic};
use crate::cache::Reservation;
use crate::entry::{BlobRef, Change, KeyRange, KeyspaceId, Kind, Mark, Seq, Write, WriteBatch};
use crate::memtable::Memtable;
use crate::read::View;
use crate::slice::Slice;

/// The backlog takes its memory from the cache in this many steps.
const RESERVATION_STEPS: usize = 64;
/// One large value holds a whole file and its descriptor, so this many files weigh the whole limit.
const MAX_BLOB_FILES: usize = 128;

/// The weight of the topics, and the wake-ups that writes to them have earned.
#[derive(Default)]
struct Tally {
    weight_bytes: usize,
    due: Vec<Due>,
}

impl Tally {
    /// Every change to a topic goes through this.
    #[inline]
    fn change<T>(
        &mut self,
        topic: &mut Topic,
        how: impl FnOnce(&mut Topic, &mut Vec<Due>) -> T,
    ) -> T {
        self.weight_bytes -= topic.weight_bytes();
        let output = how(topic, &mut self.due);
        self.weight_bytes += topic.weight_bytes();
        output
    }

    #[inline]
    fn add(&mut self, topic: &mut Topic, commit: Seq, push: impl FnOnce(&mut Chunk)) {
        self.change(topic, |topic, due| push(topic.chunk_for(commit, due)));
    }
}

/// The heaviest commit when the backlog was last over its limit. Finding it takes a look at every
/// chunk, so it is kept until it may have been let go.
#[derive(Default)]
struct Excused {
    commit: Option<Seq>,
    weight_bytes: usize,
}

pub struct Backlog {
    /// By their prefixes in stored keys. That of the whole database is empty.
    topics: BTreeMap<Slice, Topic>,
    /// The distinct lengths of the prefixes, so that a write finds its topics without asking each.
    prefix_lens: Vec<usize>,
    tally: Tally,
    limit_bytes: usize,
    excused: Excused,
    reservation: Reservation,
    reserved_bytes: usize,
}

impl Backlog {
    pub fn new(limit_bytes: usize, reservation: Reservation) -> Self {
        Self {
            topics: BTreeMap::new(),
            prefix_lens: Vec::new(),
            tally: Tally::default(),
            limit_bytes,
            excused: Excused::default(),
            reservation,
            reserved_bytes: 0,
        }
    }

    #[inline]
    pub fn record(&mut self, batch: &WriteBatch, commit: Seq, memtable: Option<&Memtable>) {
        for (Write { key, change }, _) in batch.writes_from(Mark::default()) {
            match change {
                Change::RemoveUpTo { end } => self.record_range(key, end, commit),
                Change::Set { kind: Kind::Blob { expires_at }, value } => {
                    let blob = BlobRef::decode(value);
                    let file = memtable.and_then(|memtable| memtable.blob_file(blob.file));
                    let file = file.expect("a memtable has its values' files");
                    self.record_large(key, &LargeValue { blob, expires_at, file }, commit);
                }
                // Any topic's keyspace may be the one that is being deleted.
                Change::Set { kind: Kind::Delete, .. } if KeyspaceId::CATALOG.holds(key) => {
                    for topic in self.topics.values_mut() {
                        self.tally
                            .add(topic, commit, |it| it.push_set(commit, key, Kind::Delete, &[]));
                    }
                }
                Change::Set { kind, value } => self.for_topics_of(key, |tally, topic| {
                    tally.add(topic, commit, |chunk| chunk.push_set(commit, key, kind, value));
                }),
            }
        }
        self.keep_within_limit();
    }

    fn record_range(&mut self, start: &[u8], end: &[u8], commit: Seq) {
        for topic in self.topics.values_mut() {
            let (start, end) = (start.max(&topic.range().start), end.min(&topic.range().end));
            if start < end {
                let range = KeyRange { start: start.into(), end: end.into() };
                self.tally.add(topic, commit, |chunk| chunk.push_range(commit, range));
            }
        }
    }

    fn record_large(&mut self, key: &[u8], value: &LargeValue, commit: Seq) {
        let file_bytes = self.limit_bytes / MAX_BLOB_FILES;
        self.for_topics_of(key, |tally, topic| {
            let is_in_next_file = topic.move_to_blob_file(value.blob.file);
            tally.add(topic, commit, |chunk| {
                chunk.push_large(commit, key, value);
                chunk.add_weight(if is_in_next_file { file_bytes } else { 0 });
            });
        });
    }

    #[inline]
    fn for_topics_of(&mut self, key: &[u8], mut add: impl FnMut(&mut Tally, &mut Topic)) {
        for prefix in self.prefix_lens.iter().map_while(|&len| key.get(..len)) {
            if let Some(topic) = self.topics.get_mut(prefix) {
                add(&mut self.tally, topic);
            }
        }
    }

    /// Nobody knows which topics the missing writes fell under.
    pub fn record_gap(&mut self, gap: Gap, commit: Seq) {
        for topic in self.topics.values_mut() {
            self.tally.add(topic, commit, |chunk| chunk.push_gap(commit, gap));
        }
    }

    pub fn record_load(&mut self, tables: &Arc<View>, commit: Seq) {
        for topic in self.topics.values_mut() {
            if tables.version.tables().any(|table| table.summary().range.overlaps(topic.range())) {
                self.tally.add(topic, commit, |chunk| chunk.push_load(commit, tables));
            }
        }
        self.keep_within_limit();
    }

    /// `range` holds the keys that begin with its start.
    pub fn join(&mut self, range: &KeyRange, id: SubscriberId) {
        let topic = self.topics.entry(range.start.clone());
        let topic = topic.or_insert_with(|| Topic::new(range.clone()));
        self.tally.change(topic, |topic, _| topic.join(id));
        if let Err(place) = self.prefix_lens.binary_search(&range.start.len()) {
            self.prefix_lens.insert(place, range.start.len());
        }
    }

    pub fn leave(&mut self, prefix: &[u8], id: SubscriberId) {
        self.tally.due.retain(|due| due.subscriber != id);
        if let Some(topic) = self.topics.get_mut(prefix) {
            self.tally.change(topic, |topic, _| topic.leave(id));
        }
        self.drop_if_deserted(prefix);
        self.excused = Excused::default();
        self.note_release();
    }

    /// A subscriber that has not left is no member only if it has lagged.
    pub fn has_member(&self, prefix: &[u8], id: SubscriberId) -> bool {
        self.topics.get(prefix).is_some_and(|topic| topic.has_member(id))
    }

    /// The subscriber's next chunk. If there is none, `waker` is due at its topic's next commit.
    pub fn take(
        &mut self,
        prefix: &[u8],
        id: SubscriberId,
        waker: Option<&Waker>,
    ) -> Option<Arc<Chunk>> {
        let topic = self.topics.get_mut(prefix)?;
        let chunk = self.tally.change(topic, |topic, _| topic.take(id, waker))?;
        if chunk.last_commit() == self.excused.commit {
            self.excused = Excused::default();
        }
        self.note_release();
        Some(chunk)
    }

    /// It takes the place of the subscriber's earlier waker.
    pub fn add_due(&mut self, due: Due) {
        self.tally.due.retain(|other| other.subscriber != due.subscriber);
        self.tally.due.push(due);
    }

    #[inline]
    pub fn has_due(&self, visible: Seq) -> bool {
        self.tally.due.iter().any(|due| due.commit <= visible)
    }

    pub fn take_due(&mut self, visible: Seq) -> impl Iterator<Item = Waker> {
        self.tally.due.extract_if(.., move |due| due.commit <= visible).map(|due| due.waker)
    }

    /// Makes the next announcement wake everybody, whatever is visible.
    pub fn make_all_due(&mut self) {
        let due = &mut self.tally.due;
        due.iter_mut().for_each(|due| due.commit = Seq::ZERO);
        self.topics.values_mut().for_each(|topic| topic.make_idle_due(Seq::ZERO, due));
    }

    #[inline]
    fn keep_within_limit(&mut self) {
        if self.tally.weight_bytes > self.limit_bytes + self.excused.weight_bytes {
            self.expel_laggards();
        }
        if self.tally.weight_bytes > self.reserved_bytes {
            self.reserve();
        }
    }

    /// No commit by itself, however large, puts a subscriber out, so the heaviest is not counted.
    #[cold]
    fn expel_laggards(&mut self) {
        loop {
            // A commit that is larger than a chunk is the last in each chunk that has it.
            let chunks = || self.topics.values().flat_map(Topic::chunks);
            let heaviest = chunks().max_by_key(|chunk| chunk.weight_bytes());
            let commit = heaviest.and_then(Chunk::last_commit);
            let excused = |topic: &Topic| -> usize {
                let copies = topic.chunks().filter(|chunk| chunk.last_commit() == commit);
                copies.map(Chunk::weight_bytes).sum()
            };
            let weight_bytes = self.topics.values().map(excused).sum();
            self.excused = Excused { commit, weight_bytes };
            if self.tally.weight_bytes <= self.limit_bytes + self.excused.weight_bytes {
                return self.reserve();
            }
            let topics = self.topics.iter_mut();
            let (prefix, topic) = topics
                .max_by_key(|(_, topic)| topic.weight_bytes() - excused(topic))
                .expect("only topics have weight");
            self.tally.change(topic, |topic, _| topic.expel_slowest());
            let prefix = prefix.clone();
            self.drop_if_deserted(&prefix);
        }
    }

    fn drop_if_deserted(&mut self, prefix: &[u8]) {
        if self.topics.get(prefix).is_some_and(|topic| !topic.has_members()) {
            self.tally.weight_bytes -= self.topics.remove(prefix).map_or(0, |it| it.weight_bytes());
            if self.topics.keys().all(|other| other.len() != prefix.len()) {
                self.prefix_lens.retain(|&len| len != prefix.len());
            }
        }
    }

    /// Follows a fall in the weight.
    fn note_release(&mut self) {
        let slack_bytes = self.reserved_bytes.saturating_sub(self.tally.weight_bytes);
        if slack_bytes > 2 * self.limit_bytes / RESERVATION_STEPS || self.topics.is_empty() {
            self.reserve();
        }
    }

    #[cold]
    fn reserve(&mut self) {
        let step_bytes =
            if self.topics.is_empty() { 0 } else { self.limit_bytes / RESERVATION_STEPS };
        self.reserved_bytes = self.tally.weight_bytes + step_bytes;
        self.reservation.resize(self.reserved_bytes);
    }
}
