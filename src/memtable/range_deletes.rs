//! A memtable's range deletes, indexed so that any number of overlapping ones stay cheap.
//!
//! Deletes are gathered in order of age into groups of 8, 64, 512 and so on. Each group is
//! flattened, which answers any reader that sees all of it. A reader from the middle of a group
//! asks its parts.

use std::sync::Arc;

use crate::entry::{Layer, RangeDelete, Seq};

const PARTS: usize = 8;

struct Group {
    oldest: Seq,
    newest: Seq,
    height: u32,
    flat: Layer,
    /// Empty for a single delete.
    parts: RangeDeletes,
}

/// An immutable set of range deletes.
#[derive(Clone, Default)]
pub struct RangeDeletes {
    /// Oldest first.
    groups: Vec<Arc<Group>>,
}

impl RangeDeletes {
    /// Adds a delete that is newer than all the others.
    pub fn push(&mut self, delete: RangeDelete) {
        let newest = delete.seq;
        let flat = Layer::flatten(vec![delete]);
        let single = Group { oldest: newest, newest, height: 0, flat, parts: Self::default() };
        self.groups.push(Arc::new(single));
        while let Some([first, .., last]) = self.groups.last_chunk::<PARTS>()
            && first.height == last.height
        {
            let (oldest, height) = (first.oldest, first.height + 1);
            let groups = self.groups.split_off(self.groups.len() - PARTS);
            let deletes = groups.iter().flat_map(|group| group.flat.deletes()).cloned();
            let flat = Layer::flatten(deletes.collect());
            self.groups.push(Arc::new(Group {
                oldest,
                newest,
                height,
                flat,
                parts: Self { groups },
            }));
        }
    }

    /// The newest delete over `key` that a reader at `at` sees.
    pub fn covering(&self, key: &[u8], at: Seq) -> Option<&RangeDelete> {
        self.groups.iter().rev().filter(|group| group.oldest <= at).find_map(|group| {
            if group.newest <= at {
                group.flat.covering(key)
            } else {
                group.parts.covering(key, at)
            }
        })
    }

    /// Appends the deletes that were written after `after`, up to and including `through`.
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
}
