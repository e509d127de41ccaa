//! The file that marks a directory as a backup, and describes the moment that it holds.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use twox_hash::XxHash3_64;

use crate::codec::{Decoder, Encode, Envelope};
use crate::entry::Seq;
use crate::error::Result;
use crate::fs::{Directory, FileId, FileName, FileStamp, Inode};
use crate::sstable::read_tail;
use crate::version::{Identity, Manifest};

const ENVELOPE: Envelope = Envelope { magic: *b"chastkaB" };
/// That is enough for over a million files.
const MAX_RECORD_BYTES: u64 = 64 << 20;

/// A file of the database and its copy, as they were when they were known to be equal and sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamps {
    pub original: FileStamp,
    pub copy: FileStamp,
}

/// What tells one moment's manifest from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub identity: Identity,
    /// Any commit to the backup raises this, or leaves a log.
    pub last_seq: Seq,
    /// Opening the backup for writing may change this, by a merge.
    digest: u64,
}

impl Contents {
    pub fn of(manifest: &Manifest) -> Self {
        let (levels, blobs) = (manifest.levels.clone(), manifest.blobs.clone());
        let files = Manifest { levels, blobs, ..Manifest::new(0, manifest.identity) };
        let digest = XxHash3_64::oneshot(&files.encode());
        Self { identity: manifest.identity, last_seq: manifest.flushed, digest }
    }
}

pub struct Record {
    /// A backup's moments are numbered from 1.
    pub number: u64,
    pub contents: Contents,
    pub made: SystemTime,
    /// How many earlier moments the backup keeps.
    pub keep: u64,
    pub stamps: BTreeMap<FileId, Stamps>,
}

impl Record {
    pub fn name(&self) -> FileName {
        FileName::Backup(self.number)
    }

    /// Makes the bytes durable, though not the name.
    pub fn write(&self, directory: &Directory) -> Result<()> {
        let file = directory.create_with(self.name(), &self.encode())?;
        file.sync()
    }

    pub fn read(directory: &Directory, number: u64) -> Result<Self> {
        let file = directory.open_immutable(FileName::Backup(number))?;
        let written = file.stamp();
        let (tail, tail_at) = read_tail(&file, MAX_RECORD_BYTES)?;
        let mut record =
            ENVELOPE.open(file.path(), &tail, tail_at, |it, _| Self::decode(number, it))?;
        // A file system's clock is coarse. A change within the same tick would leave a stamp as it was.
        record.stamps.retain(|_, it| written.is_some_and(|own| it.copy.modified < own.modified));
        Ok(record)
    }

    fn encode(&self) -> Vec<u8> {
        let put_time = |body: &mut Vec<u8>, time: SystemTime| {
            let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            body.put_varint(nanos.try_into().unwrap_or(u64::MAX));
        };
        let Contents { identity, last_seq, digest } = self.contents;
        let mut body = [identity.0.to_le_bytes(), digest.to_le_bytes()].concat();
        body.put_varint(last_seq.0);
        put_time(&mut body, self.made);
        body.put_varint(self.keep);
        body.put_varint(self.stamps.len() as u64);
        for (id, Stamps { original, copy }) in &self.stamps {
            body.put_varint(id.0);
            for stamp in [original, copy] {
                body.put_varint(stamp.inode.0);
                put_time(&mut body, stamp.modified);
            }
        }
        ENVELOPE.seal(body)
    }

    fn decode(number: u64, body: &mut Decoder) -> Option<Self> {
        let time =
            |body: &mut Decoder| UNIX_EPOCH.checked_add(Duration::from_nanos(body.varint()?));
        let stamp = |body: &mut Decoder| {
            Some(FileStamp { inode: Inode(body.varint()?), modified: time(body)? })
        };
        let (identity, digest) = (Identity(body.u64()?), body.u64()?);
        let contents = Contents { identity, last_seq: Seq(body.varint()?), digest };
        let (made, keep) = (time(body)?, body.varint()?);
        let stamps = body.list(|body| {
            Some((FileId(body.varint()?), Stamps { original: stamp(body)?, copy: stamp(body)? }))
        })?;
        Some(Self { number, contents, made, keep, stamps: stamps.into_iter().collect() })
    }
}
