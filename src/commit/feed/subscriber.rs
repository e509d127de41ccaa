//! The subscriber's side of a feed: it turns chunks into commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::Feeds;
use super::chunk::{Action, Chunk, Gap};
use super::topic::SubscriberId;
use crate::cache::Caching;
use crate::change::{Change, Commit, KeyspaceName, LoadedRows};
use crate::entry::{BlobRef, KeyRange, KeyspaceId, Kind, Seq};
use crate::error::Result;
use crate::read::{Catalog, KeyspaceState, SnapshotGuard, View};
use crate::slice::{Copier, Slice};

/// What a feed reports.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Database,
    Prefix { keyspace: &'a KeyspaceState, prefix: &'a [u8] },
}

/// How far a chunk has been read.
#[derive(Default)]
struct Place {
    chunk: Arc<Chunk>,
    entry: usize,
    offset: usize,
}

/// A place among the subscribers, until it is dropped.
struct Membership {
    feeds: Arc<Feeds>,
    id: SubscriberId,
    /// The stored keys that begin with its start.
    range: KeyRange,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.feeds.leave(&self.range.start, self.id);
    }
}

/// A subscription that has not ended.
pub struct Subscriber {
    membership: Membership,
    /// The last write that the snapshot has.
    after: Seq,
    /// The watched keyspaces, as of the last commit that was read.
    names: BTreeMap<KeyspaceId, KeyspaceName>,
    place: Place,
    copier: Copier,
    takes_summaries: bool,
}

impl Subscriber {
    /// Returns a snapshot, and a subscriber to exactly the commits after it. `await_visible` returns
    /// once every commit that has been recorded is visible.
    pub fn start(
        feeds: &Arc<Feeds>,
        scope: Scope,
        await_visible: impl FnOnce() -> Result<()>,
    ) -> Result<(SnapshotGuard, Self)> {
        let range = match scope {
            Scope::Database => KeyRange::everything(),
            Scope::Prefix { keyspace, prefix } => keyspace.id.prefix_range(prefix),
        };
        let membership = Membership { id: feeds.join(&range), feeds: feeds.clone(), range };
        await_visible()?;
        let reader = &membership.feeds.reader;
        let snapshot = reader.snapshot();
        let (after, view) = (snapshot.moment().seq, reader.view().hold());
        reader.check_open()?;
        let listed = |keyspace: &KeyspaceState| (keyspace.id, KeyspaceName::from(&*keyspace.name));
        let names = match scope {
            Scope::Database => {
                let catalog = Catalog::read(&view, after, membership.feeds.directory.path())?;
                catalog.keyspaces().map(|it| listed(it)).collect()
            }
            Scope::Prefix { keyspace, .. } => {
                keyspace.check_exists()?;
                BTreeMap::from([listed(keyspace)])
            }
        };
        let (place, copier) = Default::default();
        Ok((snapshot, Self { membership, after, names, place, copier, takes_summaries: false }))
    }

    pub fn take_summaries(&mut self) {
        self.takes_summaries = true;
    }

    pub fn feeds(&self) -> &Feeds {
        &self.membership.feeds
    }

    #[inline]
    pub fn has_read_its_chunk(&self) -> bool {
        self.place.entry == self.place.chunk.entries().len()
    }

    /// The next commit, if it ends by the write `last`. If there is none yet, `waker` will hear of it.
    #[inline]
    pub fn next(&mut self, last: Seq, waker: Option<&Waker>) -> Result<Option<Commit>> {
        loop {
            let Membership { feeds, id, range } = &self.membership;
            let Some(entry) = self.place.chunk.entries().get(self.place.entry) else {
                let Some(chunk) = feeds.take(&range.start, *id, waker)? else {
                    // The last chunk may hold files, and the next commit may be long in coming.
                    if self.place.entry > 0 {
                        self.place = Place::default();
                    }
                    return Ok(None);
                };
                self.place = Place { chunk, entry: 0, offset: 0 };
                continue;
            };
            let seq = entry.commit;
            if seq > feeds.visible() && !feeds.has_published(seq, *id, waker)? || seq > last {
                return Ok(None);
            }
            let commit = self.read_commit(seq)?;
            if !commit.is_empty() {
                return Ok(Some(commit));
            }
        }
    }

    /// The name of the one keyspace that was watched, if `commit` has deleted it.
    #[inline]
    pub fn ended_by(&self, commit: &Commit) -> Option<String> {
        let is_over = self.names.is_empty() && !self.membership.range.start.is_empty();
        is_over.then(|| Some(commit.changes().next()?.keyspace().to_string()))?
    }

    /// Moves past the commit that is next. It may have no change to show.
    #[inline]
    fn read_commit(&mut self, seq: Seq) -> Result<Commit> {
        let Self { membership, after, names, place, copier, takes_summaries } = self;
        let mut commit = Commit::default();
        for entry in place.chunk.entries()[place.entry..].iter().take_while(|it| it.commit == seq) {
            place.entry += 1;
            let mut take = |len: u32| {
                place.offset += len as usize;
                &place.chunk.bytes()[place.offset - len as usize..place.offset]
            };
            match &entry.action {
                &Action::Set { key_len, value_len, kind } => {
                    let (key, value) = (take(key_len), take(value_len));
                    match KeyspaceId::split(key).filter(|_| seq > *after) {
                        Some((KeyspaceId::CATALOG, name)) => {
                            follow_catalog(names, name, kind, value, &mut commit);
                        }
                        Some((id, key)) if let Some(name) = names.get(&id) => {
                            let (key, value) = (copier.copy(key), copier.copy(value));
                            commit.push(Change::set(name.clone(), key, kind, value));
                        }
                        _ => {}
                    }
                }
                Action::SetLarge { key_len, expires_at, file } => {
                    let (key, blob) = (take(*key_len), take(BlobRef::BYTES as u32));
                    if let Some((id, key)) = KeyspaceId::split(key).filter(|_| seq > *after)
                        && let Some(name) = names.get(&id)
                    {
                        let value = file.read(&BlobRef::decode(blob), Caching::Never)?.into();
                        let kind = Kind::Value { expires_at: *expires_at };
                        commit.push(Change::set(name.clone(), key.into(), kind, value));
                    }
                }
                _ if seq <= *after => {}
                // That of a deleted keyspace follows the removal of its name, and so is left out.
                Action::RemoveRange(range) => {
                    if let Some((id, _)) = KeyspaceId::split(&range.start)
                        && let Some(name) = names.get(&id)
                    {
                        commit.push(Change::remove_range(name.clone(), id, range));
                    }
                }
                Action::Gap(Gap::Summarized) if *takes_summaries => commit.mark_as_summary(),
                Action::Gap(_) => return Err(membership.feeds.lagged()),
                Action::Load(tables) => add_load(membership, names, tables, &mut commit),
            }
        }
        Ok(commit)
    }
}

/// Takes in a write to the catalog.
#[cold]
fn follow_catalog(
    names: &mut BTreeMap<KeyspaceId, KeyspaceName>,
    name: &[u8],
    kind: Kind,
    value: &[u8],
    commit: &mut Commit,
) {
    let Ok(name) = str::from_utf8(name) else { return };
    if kind == Kind::Delete {
        for (_, keyspace) in names.extract_if(.., |_, known| *known == name) {
            commit.push(Change::DeleteKeyspace { keyspace });
        }
    } else if let Some((id, _options)) = KeyspaceId::split(value) {
        names.insert(id, name.into());
    }
}

/// Adds a change for each watched keyspace to which the load wrote.
#[cold]
fn add_load(
    Membership { feeds, range: watched, .. }: &Membership,
    names: &BTreeMap<KeyspaceId, KeyspaceName>,
    tables: &Arc<View>,
    commit: &mut Commit,
) {
    for (&id, keyspace) in names {
        let KeyRange { start, end } = id.prefix_range(&[]);
        let range = KeyRange {
            start: Slice::max(start, watched.start.clone()),
            end: Slice::min(end, watched.end.clone()),
        };
        if tables.version.tables().any(|table| table.summary().range.overlaps(&range)) {
            let (reader, tables) = (feeds.reader.clone(), tables.clone());
            let rows = LoadedRows::new(reader, tables, id, keyspace.clone(), range);
            if !rows.is_known_empty() {
                commit.push(Change::BulkLoad { keyspace: keyspace.clone(), rows });
            }
        }
    }
}
