//! Which files a damaged database is made of, and how old each is.

use super::report::Findings;
use crate::entry::{KeyRange, Seq};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName};
use crate::sstable::{Footer, Origin, Summary};
use crate::version::{Manifest, TableListing};

/// A table to salvage.
pub struct Remains {
    pub id: FileId,
    /// `None` if both the manifest and the footer are lost.
    pub summary: Option<Summary>,
}

impl Remains {
    pub fn origin(&self) -> Origin {
        self.summary.as_ref().map_or(Origin::TOP, |summary| summary.origin)
    }

    /// Of two tables that overlap although neither had anything beneath it, one is a bulk load that
    /// began before the other was flushed, and so has the lower id, but was committed after it.
    fn may_be_late_load(&self) -> bool {
        let is_load = self.summary.as_ref().is_some_and(|it| it.oldest_write == Seq::ZERO);
        is_load && self.origin() == Origin::FOUNDATION
    }

    /// The large values that it refers to, as far as those are known.
    pub fn blob_bytes(&self) -> impl Iterator<Item = u64> {
        self.summary.iter().flat_map(|summary| summary.blobs.iter()).map(|used| used.size_bytes)
    }

    pub fn range(&self) -> KeyRange {
        self.summary.as_ref().map_or_else(KeyRange::everything, |summary| summary.range.clone())
    }
}

pub struct Inventory {
    /// `None` if the manifest and every footer are lost.
    pub hash_seed: Option<u64>,
    /// Level 0 first, each oldest first.
    pub levels: Vec<Vec<Remains>>,
    /// Oldest first.
    pub logs: Vec<FileId>,
    /// The tables hold every write up to this one. Only a manifest knows.
    pub flushed: Option<Seq>,
}

impl Inventory {
    pub fn take(source: &Directory, findings: &mut Findings) -> Result<Self> {
        let files = source.list()?;
        if files.is_empty() {
            return Err(Error::NotFound { path: source.path().to_owned() });
        }
        files.iter().filter_map(|name| name.id()).for_each(|id| source.skip_ids_past(id));
        match Manifest::read(source) {
            Ok(manifest) => Ok(Self::listed(manifest)),
            Err(error @ Error::NewerFormat { .. }) => Err(error),
            Err(error) => {
                // Nothing else can show that no file is missing, and none is left over.
                findings.lose(KeyRange::everything(), error);
                Self::by_spare(source, &files).map_or_else(|| Self::inferred(source, &files), Ok)
            }
        }
    }

    fn listed(Manifest { hash_seed, levels, logs, flushed, .. }: Manifest) -> Self {
        let remains =
            |TableListing { summary, .. }| Remains { id: summary.id, summary: Some(summary) };
        let levels = levels.into_iter().map(|level| level.into_iter().map(remains).collect());
        Self { hash_seed: Some(hash_seed), levels: levels.collect(), logs, flushed: Some(flushed) }
    }

    /// `None` unless there is a sound spare manifest, and its tables are here.
    fn by_spare(source: &Directory, files: &[FileName]) -> Option<Self> {
        let spare = Manifest::read_spare(source).ok()?;
        let mut tables = spare.files().filter(|name| matches!(name, FileName::Table(_)));
        let is_current = tables.all(|name| files.binary_search(&name).is_ok());
        drop(tables);
        is_current.then(|| Self { logs: logs_among(files), ..Self::listed(spare) })
    }

    /// Orders the tables by what their footers say, which is right for most histories.
    fn inferred(source: &Directory, files: &[FileName]) -> Result<Self> {
        let (mut hash_seed, mut tables) = (None, Vec::new());
        for &name in files {
            let FileName::Table(id) = name else { continue };
            let footer = match Footer::of_table(source, id) {
                Err(error @ Error::NewerFormat { .. }) => return Err(error),
                footer => footer.ok(),
            };
            hash_seed = footer.as_ref().map(|footer| footer.hash_seed).or(hash_seed);
            tables.push(Remains { id, summary: footer.map(|footer| footer.summary) });
        }
        tables.sort_by_key(|table| (table.origin(), table.may_be_late_load(), table.id));
        Ok(Self { hash_seed, levels: vec![tables], logs: logs_among(files), flushed: None })
    }
}

fn logs_among(files: &[FileName]) -> Vec<FileId> {
    files.iter().filter(|name| matches!(name, FileName::Log(_))).filter_map(|it| it.id()).collect()
}
