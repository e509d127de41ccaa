//! Range deletes, and how overlapping ones are flattened for lookup.

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::{Direction, KeyRange, Seq, is_below, work};
use crate::slice::Slice;

/// Deletes every older version in a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeDelete {
    pub range: KeyRange,
    pub seq: Seq,
}

/// How far past a key, in one direction, the answer to a search for its range delete holds.
pub struct Reach<'a> {
    direction: Direction,
    limit: Option<&'a Slice>,
}

impl<'a> Reach<'a> {
    /// Without a limit.
    pub fn new(direction: Direction) -> Self {
        Self { direction, limit: None }
    }

    /// The answer holds for the keys that are [before](Direction::is_before) this boundary.
    pub fn limit(&self) -> Option<&'a Slice> {
        self.limit
    }

    /// Keeps it to the keys from `start` up to `end`, among which the key lies.
    fn confine(&mut self, start: Option<&'a Slice>, end: Option<&'a Slice>) {
        self.limit = match self.direction {
            Direction::Forward => self.limit.into_iter().chain(end).min(),
            Direction::Backward => self.limit.max(start),
        };
    }

    /// Finds the item whose range holds `key`, and confines this to that range, or else to the space
    /// between two. The ranges must be sorted and apart.
    pub fn locate<T>(
        &mut self,
        items: &'a [T],
        range_of: impl Fn(&T) -> &KeyRange,
        key: &[u8],
    ) -> Option<&'a T> {
        let (below, rest) =
            items.split_at(items.partition_point(|item| !is_below(key, &range_of(item).end)));
        let over = rest.first().filter(|item| !is_below(key, &range_of(item).start));
        match over.map(&range_of) {
            Some(range) => self.confine(Some(&range.start), Some(&range.end)),
            None => self.confine(
                below.last().map(|item| &range_of(item).end),
                rest.first().map(|item| &range_of(item).start),
            ),
        }
        over
    }
}

/// Range deletes that are sorted and do not overlap. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct Layer(Arc<[RangeDelete]>);

impl Layer {
    /// Keeps, for each key, the newest delete that covers it.
    pub fn flatten(mut deletes: Vec<RangeDelete>) -> Self {
        deletes.sort_by(|a, b| a.range.start.cmp(&b.range.start));
        let mut waiting = deletes.iter().peekable();
        let mut flat: Vec<RangeDelete> = Vec::new();
        let mut open = BinaryHeap::new();
        let mut position = waiting.peek().map(|delete| &delete.range.start);
        while let Some(start) = position {
            while let Some(delete) = waiting.next_if(|delete| delete.range.start <= *start) {
                open.push((delete.seq, &delete.range.end));
            }
            while open.peek().is_some_and(|&(_, end)| end <= start) {
                open.pop();
            }
            position = waiting.peek().map(|delete| &delete.range.start);
            let Some(&(seq, end)) = open.peek() else { continue };
            let end = position.map_or(end, |next_start| next_start.min(end));
            match flat.last_mut() {
                Some(last) if last.seq == seq && last.range.end == *start => {
                    last.range.end = end.clone();
                }
                _ => {
                    let range = KeyRange { start: start.clone(), end: end.clone() };
                    flat.push(RangeDelete { range, seq });
                }
            }
            position = Some(end);
        }
        Self(flat.into())
    }

    /// `None` unless `deletes` are already sorted and apart.
    pub fn from_sorted(deletes: Vec<RangeDelete>) -> Option<Self> {
        deletes.is_sorted_by(|a, b| a.range.end <= b.range.start).then(|| Self(deletes.into()))
    }

    pub fn deletes(&self) -> &[RangeDelete] {
        &self.0
    }

    pub fn covering(&self, key: &[u8]) -> Option<&RangeDelete> {
        work::count_step();
        let ends_before = |delete: &RangeDelete| !is_below(key, &delete.range.end);
        let delete = self.0.get(self.0.partition_point(ends_before))?;
        (!is_below(key, &delete.range.start)).then_some(delete)
    }

    /// As [`Self::covering`], and shortens `reach` to keys that have the same answer.
    pub fn covering_onward<'a>(
        &'a self,
        key: &[u8],
        reach: &mut Reach<'a>,
    ) -> Option<&'a RangeDelete> {
        work::count_step();
        reach.locate(&self.0, |delete| &delete.range, key)
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        let size_bytes = |RangeDelete { range, .. }: &RangeDelete| {
            size_of::<RangeDelete>() + range.start.len() + range.end.len()
        };
        self.0.iter().map(size_bytes).sum()
    }

    /// The part of this layer that lies within `bounds`.
    pub fn clipped(&self, bounds: &KeyRange) -> Self {
        let first = self.0.partition_point(|delete| delete.range.end <= bounds.start);
        let within = self.0[first..].iter().take_while(|delete| delete.range.start < bounds.end);
        let clip = |delete: &RangeDelete| {
            let start = (&delete.range.start).max(&bounds.start).clone();
            let end = (&delete.range.end).min(&bounds.end).clone();
            RangeDelete { range: KeyRange { start, end }, seq: delete.seq }
        };
        Self(within.map(clip).filter(|delete| !delete.range.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flattening_keeps_the_newest_delete_of_each_key() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let delete = |_| {
                let start = random.u8(..20);
                let end = start + random.u8(1..10);
                let range = KeyRange { start: vec![start].into(), end: vec![end].into() };
                RangeDelete { range, seq: Seq(random.u64(..6)) }
            };
            let deletes: Vec<_> = (0..8).map(delete).collect();
            let layer = Layer::flatten(deletes.clone());
            assert!(Layer::from_sorted(layer.0.to_vec()).is_some());
            for key in 0..32 {
                let covering = deletes.iter().filter(|delete| delete.range.contains(&[key]));
                let newest = covering.map(|delete| delete.seq).max();
                assert_eq!(layer.covering(&[key]).map(|delete| delete.seq), newest);
            }
        }
    }
}
