//! The one file that says which tables, blob files and logs make up the database.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::Version;
use crate::blob::{BlobFile, BlobStore};
use crate::codec::{Decoder, Encode, Envelope, Format};
use crate::entry::Seq;
use crate::error::{Error, Result};
use crate::fs::{FileId, FileName};
use crate::sstable::{Summary, Table, TableStore};

const ENVELOPE: Envelope = Envelope { magic: *b"chastkaM" };

/// A table as the manifest lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableListing {
    pub summary: Summary,
    pub size_bytes: u64,
    pub loaded_at: Option<Seq>,
}

impl TableListing {
    pub fn open(&self, store: &TableStore) -> Result<Table> {
        let table = store.open(self.summary.clone(), self.size_bytes)?;
        Ok(table.with_loaded_at(self.loaded_at))
    }
}

/// A sealed blob file as the manifest lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobListing {
    pub id: FileId,
    pub size_bytes: u64,
}

impl BlobListing {
    pub fn open(&self, store: &BlobStore) -> Result<Arc<BlobFile>> {
        let (file, Self { size_bytes, .. }) = (store.open_sealed(self.id)?, *self);
        let found_bytes = file.sealed_bytes();
        if found_bytes != size_bytes {
            let reason = format!("the file has {found_bytes} bytes, but should have {size_bytes}");
            return Err(Error::corruption(file.path(), found_bytes.min(size_bytes), reason));
        }
        Ok(file)
    }
}

/// A random number that a database has from its creation, and shares with its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub hash_seed: u64,
    pub identity: Identity,
    /// No file that any manifest has named has this id or a higher one.
    pub next_id: FileId,
    /// The tables hold every write up to this one, and the logs hold those after it.
    pub flushed: Seq,
    /// Oldest first. The last ones are empty, made ready for the memtables to come. There are none
    /// from a close until the next commit.
    pub logs: Vec<FileId>,
    /// Whether a clean close wrote this, with the tables of a manifest that was already durable. An
    /// open can then rely on it without making it durable itself.
    pub is_closed: bool,
    /// Level 0 first, each oldest first.
    pub levels: Vec<Vec<TableListing>>,
    /// Those that the tables refer to, oldest first. Each log may have one more, with its own id.
    pub blobs: Vec<BlobListing>,
}

impl Manifest {
    pub fn new(hash_seed: u64, identity: Identity) -> Self {
        Self {
            hash_seed,
            identity,
            next_id: FileId(1),
            flushed: Seq::ZERO,
            logs: Vec::new(),
            is_closed: false,
            levels: Vec::new(),
            blobs: Vec::new(),
        }
    }

    /// Lists exactly the tables and blob files of `version`.
    pub fn set_tables(&mut self, version: &Version) {
        let listing = |table: &Arc<Table>| TableListing {
            summary: table.summary().clone(),
            size_bytes: table.size_bytes(),
            loaded_at: table.loaded_at(),
        };
        self.levels =
            version.levels().iter().map(|level| level.iter().map(listing).collect()).collect();
        let blobs = version.blobs().files().iter();
        self.blobs =
            blobs.map(|it| BlobListing { id: it.id(), size_bytes: it.sealed_bytes() }).collect();
    }

    /// The files that the database needs.
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        let tables = self.levels.iter().flatten().map(|table| FileName::Table(table.summary.id));
        let blobs = self.blobs.iter().map(|blob| FileName::Blob(blob.id));
        let logs = self.logs.iter().map(|&id| FileName::Log(id));
        tables.chain(blobs).chain(logs).chain([FileName::Manifest])
    }

    /// The blob files of the logs. Each exists only if a commit has had a large value.
    pub fn unsealed_blob_files(&self) -> impl Iterator<Item = FileName> {
        self.logs.iter().map(|&id| FileName::Blob(id))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = self.hash_seed.to_le_bytes().to_vec();
        body.put_varint(self.next_id.0);
        body.put_varint(self.flushed.0);
        body.put_varint(self.logs.len() as u64);
        self.logs.iter().for_each(|id| body.put_varint(id.0));
        body.put_u8(self.is_closed.into());
        body.put_varint(self.levels.len() as u64);
        for level in &self.levels {
            body.put_varint(level.len() as u64);
            for table in level {
                table.summary.encode(&mut body);
                body.put_varint(table.size_bytes);
                body.put_varint(table.loaded_at.unwrap_or_default().0);
            }
        }
        body.put_varint(self.blobs.len() as u64);
        for blob in &self.blobs {
            body.put_varint(blob.id.0);
            body.put_varint(blob.size_bytes);
        }
        body.put(&self.identity.0.to_le_bytes());
        ENVELOPE.seal(body)
    }

    /// `tail` is the file from `tail_at` on.
    pub fn decode(path: &Path, tail: &[u8], tail_at: u64) -> Result<Self> {
        let table = |body: &mut Decoder, format| {
            Some(TableListing {
                summary: Summary::decode(body, format)?,
                size_bytes: body.varint()?,
                loaded_at: Some(Seq(body.below(Seq::LIMIT)?)).filter(|&seq| seq != Seq::ZERO),
            })
        };
        let blob = |body: &mut Decoder| {
            Some(BlobListing { id: FileId(body.below(FileId::LIMIT)?), size_bytes: body.varint()? })
        };
        let manifest = ENVELOPE.open(path, tail, tail_at, |body, format| {
            let hash_seed = body.u64()?;
            Some(Self {
                hash_seed,
                next_id: FileId(body.below(FileId::LIMIT)?),
                flushed: Seq(body.below(Seq::LIMIT)?),
                logs: body.list(|body| body.below(FileId::LIMIT).map(FileId))?,
                is_closed: body.below(2)? == 1,
                levels: body.list(|body| body.list(|body| table(body, format)))?,
                blobs: if format == Format::V1 { Vec::new() } else { body.list(blob)? },
                identity: Identity(if format == Format::V1 { hash_seed } else { body.u64()? }),
            })
        })?;
        let mut seen = HashSet::new();
        if !manifest.files().all(|name| seen.insert(name)) {
            return Err(Error::corruption(path, 0, "the manifest lists a file twice"));
        }
        Ok(manifest)
    }
}
