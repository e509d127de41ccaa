//! Which versions and range deletes a job keeps: exactly those that some reader would see.

use std::collections::BTreeMap;

use crate::entry::{Cursor, Entry, Layer, Merge, RangeDelete, RangeSet, Seq, Stamp, Timestamp};
use crate::error::Result;
use crate::read::Horizon;

/// A version that is kept, with the stamp to store. One that has expired becomes a delete.
pub struct Survivor<E> {
    pub entry: E,
    pub stamp: Stamp,
}

pub struct Survival<'j> {
    pub horizon: &'j Horizon,
    /// Where older tables outside the job may hold keys. A delete there still has work to do.
    pub beneath: &'j RangeSet,
}

impl Survival<'_> {
    /// Moves `merge` past its next key, and puts that key's survivors in `kept`, newest first.
    /// Returns `false` if there is no next key.
    #[inline(always)]
    pub fn next_key<'a, C: Cursor<'a>>(
        &self,
        merge: &mut Merge<C>,
        kept: &mut Vec<Survivor<C::Entry>>,
    ) -> Result<bool> {
        kept.clear();
        let Some(key) = merge.entry().map(|head| head.key()) else { return Ok(false) };
        let mut served_reader = None;
        loop {
            let mut version = merge.entry();
            while let Some(entry) = version {
                let stamp = entry.stamp();
                let reader = self.horizon.first_reader_of(stamp.seq);
                if served_reader.replace(reader.seq) != Some(reader.seq)
                    && merge.hidden_by(&entry, merge.rank(), |_| reader.seq)?.is_none()
                {
                    let expires_at = if stamp.is_live(reader.now) {
                        stamp.expires_at
                    } else {
                        Timestamp::DELETED
                    };
                    kept.push(Survivor {
                        entry,
                        stamp: Stamp { seq: self.horizon.stored_seq(stamp.seq), expires_at },
                    });
                }
                version = entry.older()?;
            }
            if !merge.advance()? {
                break;
            }
        }
        while kept.last().is_some_and(|oldest| oldest.stamp.is_delete())
            && !self.beneath.contains(key)
        {
            kept.pop();
        }
        Ok(true)
    }

    /// Flattens the range deletes that each reader is the first to see.
    pub fn range_deletes(&self, deletes: impl IntoIterator<Item = RangeDelete>) -> Vec<Layer> {
        let mut by_reader = BTreeMap::<Seq, Vec<RangeDelete>>::new();
        for RangeDelete { range, seq } in deletes {
            let stored = self.horizon.stored_seq(seq);
            if stored != Seq::ZERO || self.beneath.overlaps(&range) {
                let reader = self.horizon.first_reader_of(seq);
                by_reader.entry(reader.seq).or_default().push(RangeDelete { range, seq: stored });
            }
        }
        by_reader.into_values().map(Layer::flatten).collect()
    }
}
