//! Which versions and range deletes a job keeps: exactly those that some reader would see.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::entry::{Cursor, Kind, Layer, Merge, RangeDelete, RangeSet, Rank, Seq, Stamp};
use crate::error::Result;
use crate::read::Horizon;

/// A version that is kept.
#[derive(Clone, Copy)]
pub struct Survivor {
    /// The source that has it, and its stamp there.
    pub rank: Rank,
    pub written: Stamp,
    /// The stamp to store. A value that has expired becomes a delete.
    pub stored: Stamp,
    /// Whether it is the first of its key to be kept.
    pub is_newest: bool,
}

pub struct Survival<'j> {
    pub horizon: &'j Horizon,
    /// Where older tables outside the job may hold keys. A delete there still has work to do.
    pub beneath: &'j RangeSet,
    /// Later writes are not part of the job.
    pub through: Seq,
}

impl Survival<'_> {
    /// Moves `merge` past its next key, of which there must be one, and passes that key's survivors
    /// to `keep`, newest first. The cursor that comes with each stands on the key, and on the
    /// version itself unless that is stored as a delete.
    #[inline(always)]
    pub fn sift_key<C: Cursor>(
        &self,
        merge: &mut Merge<C>,
        mut keep: impl FnMut(&C, Survivor) -> Result<()>,
    ) -> Result<()> {
        // Deletes with nothing beneath them are kept only if an older value is.
        let mut undecided = SmallVec::<Survivor, 1>::new();
        let (mut served_reader, mut is_newest) = (None, true);
        loop {
            let written = merge.current().stamp();
            let reader = self.horizon.first_reader_of(written.seq);
            if written.seq <= self.through
                && served_reader.replace(reader.seq) != Some(reader.seq)
                && merge.hidden_by(|_| reader.seq)?.is_none()
            {
                let kind = if written.is_live(reader.now) { written.kind } else { Kind::Delete };
                let stored = Stamp { seq: self.horizon.stored_seq(written.seq), kind };
                let is_newest = std::mem::take(&mut is_newest);
                let survivor = Survivor { rank: merge.rank(), written, stored, is_newest };
                if stored.is_delete() && !merge.key().is_some_and(|key| self.beneath.contains(key))
                {
                    undecided.push(survivor);
                } else {
                    if !undecided.is_empty() {
                        Self::keep_all(&mut undecided, merge.current(), &mut keep)?;
                    }
                    keep(merge.current(), survivor)?;
                }
            }
            if !merge.current_mut().step_older()? && !merge.advance()? {
                return Ok(());
            }
        }
    }

    #[cold]
    fn keep_all<C>(
        deletes: &mut SmallVec<Survivor, 1>,
        cursor: &C,
        keep: &mut dyn FnMut(&C, Survivor) -> Result<()>,
    ) -> Result<()> {
        deletes.drain(..).try_for_each(|delete| keep(cursor, delete))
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
