//! The range deletes of a memtable or a table, indexed so that any number of them stay cheap for a
//! reader of any age.
//!
//! Deletes are gathered in order of age into groups of 8, 64, 512 and so on.
//!
//! # Invariants
//! - Every delete of a group is newer than every delete of the groups before it.
//! - A group's flattened layer has the newest of its deletes over each key. So a group's parts are
//!   searched only for a reader that is too old to see that one.

use std::sync::Arc;

use super::{Layer, RangeDelete, Reach, Seq};

const PARTS: usize = 8;

struct Group {
    oldest: Seq,
    newest: Seq,
    height: u32,
    flat: Layer,
    /// Empty at height 0.
    parts: RangeDeleteIndex,
}

impl Group {
    /// `None` if there are no parts.
    fn join(parts: Vec<Arc<Self>>) -> Option<Self> {
        let (first, last) = (parts.first()?, parts.last()?);
        let deletes = parts.iter().flat_map(|part| part.flat.deletes()).cloned();
        Some(Self {
            oldest: first.oldest,
            newest: last.newest,
            height: first.height + 1,
            flat: Layer::flatten(deletes.collect()),
            parts: RangeDeleteIndex { groups: parts },
        })
    }
}

/// A clone shares its groups with the original.
#[derive(Clone, Default)]
pub struct RangeDeleteIndex {
    /// Oldest first.
    groups: Vec<Arc<Group>>,
}

impl RangeDeleteIndex {
    /// Indexes a table's layers, oldest first. A reader that sees them all searches only once.
    pub fn of_layers(layers: &[Layer]) -> Self {
        let mut index = Self::default();
        layers.iter().for_each(|layer| index.push(layer.clone()));
        if index.groups.len() > 1 {
            index.groups = Vec::from_iter(Group::join(index.groups).map(Arc::new));
        }
        index
    }

    /// Adds deletes that are newer than all the others.
    pub fn push(&mut self, flat: Layer) {
        let seqs = flat.deletes().iter().map(|delete| delete.seq);
        let Some((oldest, newest)) = seqs.clone().min().zip(seqs.max()) else { return };
        let leaf = Group { oldest, newest, height: 0, flat, parts: Self::default() };
        self.groups.push(Arc::new(leaf));
        while let Some([first, .., last]) = self.groups.last_chunk::<PARTS>()
            && first.height == last.height
        {
            let parts = self.groups.split_off(self.groups.len() - PARTS);
            self.groups.extend(Group::join(parts).map(Arc::new));
        }
    }

    /// Drops the deletes that were written after `last`. Each must have been pushed by itself.
    pub fn truncate(&mut self, last: Seq) {
        while let Some(group) = self.groups.pop_if(|group| group.newest > last) {
            let parts = group.parts.groups.iter().filter(|part| part.oldest <= last);
            self.groups.extend(parts.cloned());
        }
    }

    /// The newest delete over `key` that a reader at `at` sees.
    pub fn covering(&self, key: &[u8], at: Seq) -> Option<&RangeDelete> {
        self.search(at, &mut |layer| layer.covering(key))
    }

    /// As [`Self::covering`], and shortens `reach` to keys that have the same answer.
    pub fn covering_onward<'a>(
        &'a self,
        key: &[u8],
        at: Seq,
        reach: &mut Reach<'a>,
    ) -> Option<&'a RangeDelete> {
        self.search(at, &mut |layer| layer.covering_onward(key, reach))
    }

    /// Appends the deletes that were written after `after`, up to and including `through`. Each
    /// must have been pushed by itself.
    pub fn collect(&self, after: Seq, through: Seq, deletes: &mut Vec<RangeDelete>) {
        for group in
            self.groups.iter().filter(|group| group.newest > after && group.oldest <= through)
        {
            match group.height {
                0 => deletes.extend_from_slice(group.flat.deletes()),
                _ => group.parts.collect(after, through, deletes),
            }
        }
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        let size_bytes = |group: &Arc<Group>| {
            size_of::<Group>() + group.flat.size_bytes() + group.parts.size_bytes()
        };
        self.groups.iter().map(size_bytes).sum()
    }

    fn search<'a>(
        &'a self,
        at: Seq,
        covering: &mut impl FnMut(&'a Layer) -> Option<&'a RangeDelete>,
    ) -> Option<&'a RangeDelete> {
        self.groups.iter().rev().filter(|group| group.oldest <= at).find_map(|group| {
            let newest = covering(&group.flat)?;
            if newest.seq <= at { Some(newest) } else { group.parts.search(at, covering) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Direction, KeyRange};

    #[test]
    fn each_reader_gets_its_newest_delete_and_the_answer_holds_as_far_as_it_says() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..150).step_by(7) {
            let delete = |seq| {
                let start = random.u8(..100);
                let end = start + random.u8(1..9);
                let range = KeyRange { start: vec![start].into(), end: vec![end].into() };
                RangeDelete { range, seq: Seq(seq) }
            };
            let deletes: Vec<_> = (1..=count).map(delete).collect();
            let layers = Vec::from_iter(deletes.iter().map(|it| Layer::flatten(vec![it.clone()])));
            let mut pushed = RangeDeleteIndex::default();
            layers.iter().for_each(|layer| pushed.push(layer.clone()));
            for index in [pushed, RangeDeleteIndex::of_layers(&layers)] {
                for _ in 0..300 {
                    let (key, at) = (random.u8(..110), Seq(random.u64(..=count)));
                    let expected = |key: u8| {
                        let over = deletes.iter().filter(|delete| delete.range.contains(&[key]));
                        over.map(|delete| delete.seq).filter(|&seq| seq <= at).max()
                    };
                    assert_eq!(index.covering(&[key], at).map(|it| it.seq), expected(key));
                    let (direction, onward) = match random.bool() {
                        true => (Direction::Forward, Vec::from_iter(key..110)),
                        false => (Direction::Backward, Vec::from_iter((0..=key).rev())),
                    };
                    let mut reach = Reach::new(direction);
                    let found = index.covering_onward(&[key], at, &mut reach).map(|it| it.seq);
                    let reaches =
                        |key| reach.limit().is_none_or(|limit| direction.is_before(&[key], limit));
                    assert!(reaches(key));
                    assert!(onward.into_iter().all(|key| !reaches(key) || expected(key) == found));
                }
            }
        }
    }
}
