//! Chooses the blob files to empty.
//!
//! A file is emptied by ordinary merges, which move each value that survives them and store its new
//! place. Nothing goes through the commit path, so a collection cannot bring a deleted key back. The
//! file goes when no table refers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::limits::{Limits, STACK_DEPTH};
use super::stack::Stacks;
use crate::blob::{BlobFile, BlobFiles};
use crate::entry::{KeyRange, RangeSet};
use crate::fs::FileId;
use crate::sstable::Table;
use crate::version::{Version, referenced_bytes};

/// A blob file is small below this share of a table.
const SMALL_SHARE: u64 = 16;
/// For the compaction of a range, a file pays if one part in this many is dead or in that range.
const RANGE_SHARE: u64 = 8;
/// Fewer small files than this are not worth joining.
const FEWEST_JOINED: usize = STACK_DEPTH / 2;

/// The blob files that can be emptied, and how much of the database is dead in them.
pub struct BlobSpace<'v> {
    version: &'v Version,
    /// The deadest first.
    files: Vec<Weighed>,
    /// All tables and blob files.
    total_bytes: u64,
    table_bytes: u64,
    limits: Limits,
}

struct Weighed {
    file: Arc<BlobFile>,
    live_bytes: u64,
    dead_bytes: u64,
}

impl Weighed {
    /// What is live in the file, apart from its entry in `referenced_bytes`.
    fn live_bytes_beside(&self, referenced_bytes: &BTreeMap<FileId, u64>) -> u64 {
        self.live_bytes.saturating_sub(referenced_bytes.get(&self.file.id()).copied().unwrap_or(0))
    }
}

impl<'v> BlobSpace<'v> {
    /// It leaves out the files that are damaged, or that a damaged table refers to.
    pub fn of(stacks: &Stacks<'v>) -> Self {
        let (version, blobs) = (stacks.version, stacks.version.blobs());
        let stuck = referenced_bytes(version.tables().filter(|it| stacks.set_aside.contains(it)));
        let can_go =
            |file: &&Arc<BlobFile>| file.damage().is_none() && !stuck.contains_key(&file.id());
        let weigh = |file: &Arc<BlobFile>| {
            let live_bytes = blobs.live_bytes_of(file);
            Weighed { file: file.clone(), live_bytes, dead_bytes: file.sealed_bytes() - live_bytes }
        };
        let mut files: Vec<_> = blobs.files().iter().filter(can_go).map(weigh).collect();
        let live_share = |it: &Weighed| it.live_bytes as f64 / it.file.sealed_bytes() as f64;
        files.sort_by(|a, b| live_share(a).total_cmp(&live_share(b)));
        let table_bytes = version.table_bytes();
        let total_bytes = version.size_bytes();
        Self { version, files, total_bytes, table_bytes, limits: stacks.limits }
    }

    pub fn dead_bytes(&self) -> u64 {
        self.files.iter().map(|it| it.dead_bytes).sum()
    }

    pub fn dead_bytes_in(&self, ids: &BTreeSet<FileId>) -> u64 {
        self.files.iter().filter(|it| ids.contains(&it.file.id())).map(|it| it.dead_bytes).sum()
    }

    /// Of all tables and blob files. Emptying a file rewrites the tables that refer to it, so a few
    /// large values in a large tree wait until they matter.
    pub fn dead_share(&self) -> f64 {
        self.dead_bytes() as f64 / self.total_bytes.max(1) as f64
    }

    /// The deadest files, as many as must go to bring the dead share down to `target_share`.
    pub fn deadest(&self, target_share: f64) -> BTreeSet<FileId> {
        let (mut dead_bytes, mut total_bytes) = (self.dead_bytes(), self.total_bytes);
        let is_needed = |it: &&Weighed| {
            let is_over = dead_bytes as f64 > target_share * total_bytes as f64;
            (dead_bytes, total_bytes) = (dead_bytes - it.dead_bytes, total_bytes - it.dead_bytes);
            is_over
        };
        self.files.iter().take_while(is_needed).map(|it| it.file.id()).collect()
    }

    /// What a manual compaction empties: files with any dead space, those that `is_stale` tables refer
    /// to, and the small ones if there are more than merges would leave. It leaves a file that is
    /// mostly the live values of tables outside `range`, or a small range could rewrite them all.
    pub fn improvable(
        &self,
        range: &KeyRange,
        is_stale: impl Fn(&Table) -> bool,
    ) -> BTreeSet<FileId> {
        let tables = || self.version.tables_overlapping(range);
        let (inside, stale) = (
            referenced_bytes(tables()),
            referenced_bytes(tables().filter(|table| is_stale(table))),
        );
        let is_mostly_ours =
            |it: &&Weighed| it.live_bytes_beside(&inside) <= it.file.sealed_bytes() / 2;
        let is_small = |it: &&Weighed| is_small(&it.file, self.limits);
        let small_files = self.files.iter().filter(is_small).count();
        let joins = small_files >= self.version.tables().count() + FEWEST_JOINED;
        let is_wanted = |it: &&Weighed| {
            it.dead_bytes > 0 || stale.contains_key(&it.file.id()) || joins && is_small(it)
        };
        self.in_proportion_to(range, self.files.iter().filter(is_mostly_ours).filter(is_wanted))
    }

    /// One table can refer to every file. So of the `files` that are nearly all live values outside
    /// `range`, this keeps only about a table's size.
    fn in_proportion_to<'a>(
        &self,
        range: &KeyRange,
        files: impl Iterator<Item = &'a Weighed>,
    ) -> BTreeSet<FileId> {
        let mut inside = BTreeMap::<_, u64>::new();
        // A table that cannot be read is left for its merge to report.
        let tables = self.version.tables_overlapping(range);
        for uses in tables.filter_map(|table| table.blob_uses_within(range).ok()) {
            for used in uses.iter() {
                let sum = inside.entry(used.file).or_default();
                *sum = sum.saturating_add(used.size_bytes);
            }
        }
        let (mut kept, mut costly) = (BTreeSet::new(), BTreeSet::new());
        for it in files {
            let size_bytes = it.file.sealed_bytes();
            let pays = it.live_bytes_beside(&inside) <= size_bytes - size_bytes / RANGE_SHARE;
            if pays { &mut kept } else { &mut costly }.insert(it.file.id());
        }
        kept.extend(self.first_of(&costly, self.limits.table.size_bytes));
        kept
    }

    /// What one round of merges moves: enough to be worth rewriting the tables, and otherwise about
    /// what any job writes. The space of the old files comes back only after each round.
    pub fn round_bytes(&self) -> u64 {
        self.limits.job.size_bytes.max(4 * self.table_bytes)
    }

    /// The deadest of `wanted`, up to the one that takes their live bytes past `most_bytes`.
    pub fn first_of(
        &self,
        wanted: &BTreeSet<FileId>,
        most_bytes: u64,
    ) -> impl Iterator<Item = FileId> {
        let mut moved_bytes = 0;
        let has_room = move |it: &&Weighed| {
            let before_bytes = moved_bytes;
            moved_bytes += it.live_bytes;
            before_bytes <= most_bytes
        };
        let wanted = self.files.iter().filter(|it| wanted.contains(&it.file.id()));
        wanted.take_while(has_room).map(|it| it.file.id())
    }

    pub fn files(&self, ids: &BTreeSet<FileId>) -> BlobFiles {
        ids.iter().filter_map(|&id| self.version.blobs().files().get(id).cloned()).collect()
    }

    /// The key ranges that must be merged to empty some files.
    pub fn ranges_that_refer_to(&self, ids: &BTreeSet<FileId>) -> RangeSet {
        let summaries = self.version.tables().map(|table| table.summary());
        let referring = summaries.filter(|it| it.blobs.iter().any(|used| ids.contains(&used.file)));
        referring.map(|summary| summary.range.clone()).collect()
    }
}

fn is_small(file: &BlobFile, limits: Limits) -> bool {
    file.sealed_bytes() < limits.table.size_bytes / SMALL_SHARE
}

/// The small files that only `inputs` refer to, if there are enough to join. Each flush with a large
/// value leaves a file, however rare such values are.
pub fn small_files_within(version: &Version, inputs: &[Arc<Table>], limits: Limits) -> BlobFiles {
    let (blobs, mut moved_bytes) = (version.blobs(), 0);
    let joinable = referenced_bytes(inputs).into_iter().filter_map(|(id, size_bytes)| {
        let file = blobs.files().get(id)?;
        let is_within = size_bytes == blobs.live_bytes_of(file);
        (is_within && is_small(file, limits) && file.damage().is_none()).then_some(file)
    });
    let has_room = |file: &&Arc<BlobFile>| {
        moved_bytes += file.sealed_bytes();
        moved_bytes <= limits.table.size_bytes
    };
    let files: BlobFiles = joinable.take_while(has_room).cloned().collect();
    if files.iter().len() >= FEWEST_JOINED { files } else { BlobFiles::default() }
}
