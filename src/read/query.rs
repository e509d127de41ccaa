//! Every read of a keyspace, a snapshot or a transaction, written once.

use super::{AnyEntry, Lookup, OwnWrites, ProbeCounts, Reader, Rows, Tracking, View};
use crate::entry::{
    Entry, KeyRange, KeyspaceId, Moment, Seq, StoredKey, Timestamp, WriteBatch, check_key,
};
use crate::error::Result;
use crate::filter::frozen::{Cpu, Fingerprint, with_cpu_features};
use crate::slice::Slice;

/// How many lookups of a `get_many` have their cache misses overlapped.
const OVERLAPPED_LOOKUPS: usize = 16;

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

/// A stored key, and the sequence number to look for it at.
#[derive(Clone, Copy)]
struct Sought<'k> {
    key: &'k [u8],
    fingerprint: Fingerprint,
    at: Seq,
}

#[inline(always)]
fn value_of(row: AnyEntry) -> Result<Slice> {
    Ok(row.value()?.into_slice())
}

/// Says at what moment to read, and under which uncommitted writes.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    reader: &'a Reader,
    /// `None` for the present.
    moment: Option<Moment>,
    uncommitted: Option<Uncommitted<'a>>,
}

impl<'a> Query<'a> {
    #[inline]
    pub fn latest(reader: &'a Reader) -> Self {
        Self { reader, moment: None, uncommitted: None }
    }

    /// A snapshot must hold `moment`.
    #[inline]
    pub fn at(reader: &'a Reader, moment: Moment) -> Self {
        Self { reader, moment: Some(moment), uncommitted: None }
    }

    #[inline]
    pub fn under(self, uncommitted: Uncommitted<'a>) -> Self {
        Self { uncommitted: Some(uncommitted), ..self }
    }

    #[inline(always)]
    pub fn get(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<Slice>> {
        self.with_row(keyspace, key, value_of)
    }

    pub fn row(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<LiveRow>> {
        self.with_row(keyspace, key, |row| {
            Ok(LiveRow { expires_at: row.stamp().expires_at, value: value_of(row)? })
        })
    }

    pub fn contains_key(self, keyspace: KeyspaceId, key: &[u8]) -> Result<bool> {
        Ok(self.expiry(keyspace, key)?.is_some())
    }

    /// When the row expires. `None` if there is no row.
    pub fn expiry(self, keyspace: KeyspaceId, key: &[u8]) -> Result<Option<Timestamp>> {
        self.with_row(keyspace, key, |row| Ok(row.stamp().expires_at))
    }

    pub fn get_many<K: AsRef<[u8]>>(
        self,
        keyspace: KeyspaceId,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Slice>>> {
        let view = self.reader.view().hold();
        let query = Self { moment: Some(self.moment()), ..self };
        let (at, own) = (query.seq()?, self.own_writes());
        let mut keys = keys.into_iter().fuse();
        let mut values = Vec::with_capacity(keys.size_hint().0.min(1 << 16));
        let mut group: Vec<(StoredKey, Fingerprint)> = Vec::with_capacity(OVERLAPPED_LOOKUPS);
        let mut counts = ProbeCounts::default();
        loop {
            group.clear();
            for key in keys.by_ref().take(OVERLAPPED_LOOKUPS) {
                check_key(key.as_ref())?;
                let key = keyspace.key(key.as_ref());
                let fingerprint = self.reader.hasher().fingerprint(&key);
                view.prefetch_filters(&key, fingerprint);
                group.push((key, fingerprint));
            }
            if group.is_empty() {
                self.reader.count_probes(counts);
                return Ok(values);
            }
            group.iter().for_each(|(key, fingerprint)| view.prefetch_record(key, *fingerprint));
            for (key, fingerprint) in &group {
                let sought = Sought { key, fingerprint: *fingerprint, at };
                values.push(query.find(&view, own.as_ref(), sought, &mut counts, value_of)?);
            }
        }
    }

    /// `range` is in stored keys, and lies within `keyspace`.
    pub fn rows(self, keyspace: KeyspaceId, range: KeyRange) -> Rows {
        let view = self.reader.view().hold();
        let reads = self.uncommitted.map(|uncommitted| uncommitted.tracking.reads().clone());
        Rows::new(view, self.own_writes(), keyspace, range, self.moment(), reads)
    }

    #[inline(always)]
    fn with_row<T>(
        self,
        keyspace: KeyspaceId,
        key: &[u8],
        read: impl FnOnce(AnyEntry) -> Result<T>,
    ) -> Result<Option<T>> {
        check_key(key)?;
        let key = keyspace.key(key);
        let fingerprint = self.reader.hasher().fingerprint(&key);
        let view = self.reader.view().pin();
        let (at, own) = (self.seq()?, self.own_writes());
        let mut counts = ProbeCounts::default();
        let found = self.find(
            &view,
            own.as_ref(),
            Sought { key: &key, fingerprint, at },
            &mut counts,
            read,
        );
        self.reader.count_probes(counts);
        found
    }

    /// Passes the key's row to `read`, if it has a live one.
    #[inline(always)]
    fn find<T>(
        self,
        view: &View,
        own: Option<&OwnWrites>,
        sought: Sought,
        counts: &mut ProbeCounts,
        read: impl FnOnce(AnyEntry) -> Result<T>,
    ) -> Result<Option<T>> {
        with_cpu_features(
            #[inline(always)]
            |cpu| match self.live_row(cpu, view, own, sought, counts)? {
                Some(row) => read(row).map(Some),
                None => Ok(None),
            },
        )
    }

    #[inline(always)]
    fn live_row<'v>(
        self,
        cpu: Cpu,
        view: &'v View,
        own: Option<&'v OwnWrites>,
        Sought { key, fingerprint, at }: Sought,
        counts: &mut ProbeCounts,
    ) -> Result<Option<AnyEntry<'v>>> {
        let mut lookup = match own {
            Some(own) => Lookup::in_memtable(&own.memtable, key, fingerprint, own.through)?,
            None => Lookup::Absent,
        };
        if lookup.is_absent() {
            if let Some(uncommitted) = self.uncommitted {
                uncommitted.tracking.reads().lock().add_key(key, fingerprint);
            }
            lookup = view.lookup_with(cpu, key, fingerprint, at, counts)?;
        }
        let Lookup::Version(entry) = lookup else { return Ok(None) };
        let is_live = match entry.stamp().expires_at {
            // Most rows are judged without the cost of reading the clock.
            Timestamp::NEVER => true,
            Timestamp::DELETED => false,
            _ => entry.stamp().is_live(self.moment().now),
        };
        Ok(is_live.then_some(entry))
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
