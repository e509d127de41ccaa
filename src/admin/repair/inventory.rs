//! Which files a damaged database is made of, and how old each is.

use super::report::Findings;
use crate::entry::{KeyRange, Seq};
use crate::error::{Error, Result};
use crate::fs::{Directory, FileId, FileName};
use crate::sstable::{Origin, Summary, Table};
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
        match Manifest::read(source) {
            Ok(manifest) => Ok(Self::listed(manifest)),
            Err(error @ Error::NewerFormat { .. }) => Err(error),
            Err(error) => {
                // Nothing else can show that no file is missing, and none is left over.
                findings.lose(KeyRange::everything(), error);
                Self::inferred(source, &files)
            }
        }
    }

    fn listed(Manifest { hash_seed, levels, logs, flushed, .. }: Manifest) -> Self {
        let remains =
            |TableListing { summary, .. }| Remains { id: summary.id, summary: Some(summary) };
        let levels = levels.into_iter().map(|level| level.into_iter().map(remains).collect());
        Self { hash_seed: Some(hash_seed), levels: levels.collect(), logs, flushed: Some(flushed) }
    }

    fn inferred(source: &Directory, files: &[FileName]) -> Result<Self> {
        let (mut hash_seed, mut tables, mut logs) = (None, Vec::new(), Vec::new());
        for &name in files {
            match name {
                FileName::Log(id) => logs.push(id),
                FileName::Table(id) => {
                    let table = match Table::open_unlisted(source, id) {
                        Err(error @ Error::NewerFormat { .. }) => return Err(error),
                        table => table.ok(),
                    };
                    hash_seed = table.as_ref().map(Table::hash_seed).or(hash_seed);
                    tables.push(Remains { id, summary: table.map(|t| t.summary().clone()) });
                }
                FileName::Manifest | FileName::NextManifest => {}
            }
        }
        tables.sort_by_key(|table| (table.origin(), table.id));
        Ok(Self { hash_seed, levels: vec![tables], logs, flushed: None })
    }
}
