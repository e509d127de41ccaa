//! Every read of a keyspace, a snapshot or a transaction, written once.

use arc_swap::{ArcSwap, Guard};

use super::get::Approach;
use super::rows::Pinned;
use super::{
    KeyspaceState, Lookup, OwnWrites, ProbeCounts, Reader, Rows, Shortlist, SnapshotGuard,
    Tracking, View,
};
use crate::cache::Caching;
use crate::entry::{
    BlobRef, KeyRange, KeyspaceId, Kind, Moment, Seq, StoredKey, Timestamp, WriteBatch, check_key,
};
use crate::error::Result;
use crate::filter::frozen::{Fingerprint, with_cpu_features};
use crate::slice::Slice;
use crate::sstable::{Sought, Version, Wanted};

/// How many lookups of a `get_many` have their cache misses overlapped.
const OVERLAPPED_LOOKUPS: usize = 16;
/// How many have their reads from the disk in flight together. Devices gain little from more.
const OVERLAPPED_DISK_READS: usize = 64;

/// A transaction's part in its reads.
#[derive(Clone, Copy)]
pub struct Uncommitted<'a> {
    pub batch: &'a WriteBatch,
    pub tracking: &'a Tracking,
}

/// A value with its expiry.
pub struct LiveRow {
    pub value: Slice,
    pub expires_at: Timestamp,
}

/// One lookup of a `get_many`, whose first reads have been requested.
struct Started<'v> {
    key: StoredKey,
    fingerprint: Fingerprint,
    approach: Approach<'v>,
}

/// Says at what moment to read, and under which uncommitted writes.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    reader: &'a Reader,
    view: &'a ArcSwap<View>,
    /// `None` for the present.
    moment: Option<Moment>,
    uncommitted: Option<Uncommitted<'a>>,
}

impl<'a> Query<'a> {
    #[inline]
    pub fn latest(reader: &'a Reader) -> Self {
        Self { reader, view: reader.view().cell(), moment: None, uncommitted: None }
    }

    #[inline]
    pub fn at(reader: &'a Reader, snapshot: &'a SnapshotGuard) -> Self {
        let view = snapshot.view().unwrap_or(reader.view().cell());
        Self { reader, view, moment: Some(snapshot.moment()), uncommitted: None }
    }

    #[inline]
    pub fn under(self, uncommitted: Uncommitted<'a>) -> Self {
        Self { uncommitted: Some(uncommitted), ..self }
    }

    #[inline(always)]
    pub fn get(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<Slice>> {
        let mut found = Version::default();
        Ok(self.look_up(keyspace, key, Wanted::Value, &mut found)?.then_some(found.value))
    }

    #[inline]
    pub fn row(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<LiveRow>> {
        let mut found = Version::default();
        let is_live = self.look_up(keyspace, key, Wanted::Value, &mut found)?;
        Ok(is_live
            .then(|| LiveRow { value: found.value, expires_at: found.stamp.kind.expires_at() }))
    }

    pub fn contains_key(self, keyspace: KeyspaceId, key: &[u8]) -> Result<bool> {
        Ok(self.expiry(keyspace, key)?.is_some())
    }

    /// The length of the value. `None` if there is no row.
    pub fn size_of(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<u64>> {
        let mut found = Version::default();
        let is_live = self.look_up(keyspace, key, Wanted::Stored, &mut found)?;
        Ok(is_live.then(|| match found.stamp.kind {
            Kind::Blob { .. } => BlobRef::decode(&found.value).raw_len.into(),
            _ => found.value.len() as u64,
        }))
    }

    /// When the row expires. `None` if there is no row.
    pub fn expiry(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<Timestamp>> {
        let mut found = Version::default();
        Ok(self
            .look_up(keyspace, key, Wanted::Stamp, &mut found)?
            .then(|| found.stamp.kind.expires_at()))
    }

    pub fn get_many<K: AsRef<[u8]>>(
        self,
        keyspace: KeyspaceId,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        let view = self.view.load_full();
        let query = Self { moment: Some(self.moment()), ..self };
        let (at, own) = (query.seq()?, self.own_writes());
        let mut keys = keys.into_iter().fuse();
        let mut values = Vec::with_capacity(keys.size_hint().0.min(1 << 16));
        let mut group: Vec<Started> = Vec::with_capacity(OVERLAPPED_LOOKUPS);
        // Which of the group's values are as yet only references to large ones.
        let mut large = Vec::new();
        let mut counts = ProbeCounts::default();
        loop {
            group.clear();
            let is_cold = view.is_cold();
            let count = if is_cold { OVERLAPPED_DISK_READS } else { OVERLAPPED_LOOKUPS };
            for key in keys.by_ref().take(count) {
                check_key(key.as_ref())?;
                let key = keyspace.key(key.as_ref());
                let fingerprint = self.reader.hasher().fingerprint(&key);
                let mut approach = Approach::default();
                view.approach(&key, fingerprint, &mut approach);
                group.push(Started { key, fingerprint, approach });
            }
            if group.is_empty() {
                self.reader.count_probes(counts);
                return Ok(values);
            }
            if is_cold {
                let cold = group.iter().filter(|it| view.reaches_tables(&it.key, it.fingerprint));
                cold.clone().for_each(|it| it.approach.fetch_buckets(&it.key, it.fingerprint));
                cold.for_each(|it| it.approach.fetch_row(&it.key, it.fingerprint));
            } else {
                group.iter().for_each(|it| it.approach.prefetch_row(it.fingerprint));
            }
            for Started { key, fingerprint, approach } in &group {
                let sought = Sought { key, fingerprint: *fingerprint, at, wanted: Wanted::Stored };
                let mut found = Version::default();
                let is_live =
                    query.find(&view, approach, own.as_ref(), &sought, &mut found, &mut counts)?;
                if is_live && found.stamp.kind.is_blob() {
                    view.fetch_blob(&found.value);
                    large.push(values.len());
                }
                values.push(is_live.then_some(found.value));
            }
            for place in large.drain(..) {
                if let Some(value) = &mut values[place] {
                    *value = view.read_blob(value, Caching::Always)?.into();
                }
            }
        }
    }

    /// `range` is in stored keys, and lies within `keyspace`.
    pub fn rows(self, keyspace: &KeyspaceState, range: KeyRange) -> Rows {
        let view = self.view.load();
        let seq = self.moment.map_or_else(|| self.reader.view().visible(), |moment| moment.seq);
        let shortlist = Shortlist::draw_up(self.reader, &view, keyspace, &range, seq);
        // A transaction has its own writes too, and must record that it found nothing.
        if self.uncommitted.is_none() && shortlist.as_ref().is_some_and(Shortlist::is_empty) {
            return Rows::none(keyspace.id);
        }
        let moment = self.moment.unwrap_or_else(|| Moment { seq, now: self.reader.now() });
        let (view, own) = (Guard::into_inner(view), self.own_writes());
        let reads = self.uncommitted.map(|uncommitted| uncommitted.tracking.reads().clone());
        Rows::new(keyspace.id, Pinned { view, shortlist, own, range, moment, reads })
    }

    /// Says whether the key has a live row, which is then in `found`.
    fn look_up(
        &self,
        keyspace: KeyspaceId,
        key: &[u8],
        wanted: Wanted,
        found: &mut Version,
    ) -> Result<bool> {
        check_key(key)?;
        let key = keyspace.key(key);
        let fingerprint = self.reader.hasher().fingerprint(&key);
        let view = self.view.load();
        let mut approach = Approach::default();
        view.approach(&key, fingerprint, &mut approach);
        approach.note_probes();
        let (at, own) = (self.seq()?, self.own_writes());
        let (sought, mut counts) =
            (Sought { key: &key, fingerprint, at, wanted }, ProbeCounts::default());
        let is_live = self.find(&view, &approach, own.as_ref(), &sought, found, &mut counts)?;
        self.reader.count_probes(counts);
        Ok(is_live)
    }

    #[inline(always)]
    fn find(
        &self,
        view: &View,
        approach: &Approach,
        own: Option<&OwnWrites>,
        sought: &Sought,
        found: &mut Version,
        counts: &mut ProbeCounts,
    ) -> Result<bool> {
        with_cpu_features(
            #[inline(always)]
            |cpu| {
                let mut lookup = match own {
                    Some(own) => own.lookup(sought, found),
                    None => Lookup::Absent,
                };
                if lookup.is_absent() {
                    if let Some(uncommitted) = self.uncommitted {
                        uncommitted.tracking.reads().lock().add_key(sought.key, sought.fingerprint);
                    }
                    lookup = view.lookup_with(cpu, approach, sought, found, counts)?;
                }
                let Lookup::Version(stamp) = lookup else { return Ok(false) };
                found.stamp = stamp;
                // Most rows are judged without the cost of reading the clock.
                Ok(stamp.kind == Kind::LASTING
                    || !stamp.is_delete() && self.complete(view, sought, found)?)
            },
        )
    }

    /// For a value that expires or is large: says whether it is live, and reads it if it is wanted.
    #[inline(never)]
    fn complete(&self, view: &View, sought: &Sought, found: &mut Version) -> Result<bool> {
        let kind = found.stamp.kind;
        let is_live =
            kind.expires_at() == Timestamp::NEVER || found.stamp.is_live(self.moment().now);
        if is_live && kind.is_blob() && sought.wanted == Wanted::Value {
            found.value = view.read_blob(&found.value, Caching::Always)?.into();
        }
        Ok(is_live)
    }

    /// Call this after pinning the view.
    #[inline(always)]
    fn seq(self) -> Result<Seq> {
        self.reader.check_open()?;
        Ok(self.moment.map_or_else(|| self.reader.view().visible(), |moment| moment.seq))
    }

    /// Call this after pinning the view.
    fn moment(self) -> Moment {
        self.moment.unwrap_or_else(|| self.reader.present())
    }

    #[inline(always)]
    fn own_writes(self) -> Option<OwnWrites> {
        let Uncommitted { batch, tracking } = self.uncommitted?;
        tracking.own_writes(batch, self.moment?.seq)
    }
}
