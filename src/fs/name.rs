//! The names of a database's files.

use std::ffi::OsStr;
use std::fmt;

/// Numbers a log, a table or a blob file. A number that a manifest has named is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

impl FileId {
    /// Ids read from disk are refused past this, so that counting on from them cannot overflow.
    pub const LIMIT: u64 = 1 << 62;

    /// A checksum salt that differs from file to file and from database to database.
    pub fn salt(self, hash_seed: u64) -> u32 {
        ((self.0 ^ hash_seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

/// The names that belong to a database. Any other file in its directory is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    Manifest,
    NextManifest,
    SpareManifest,
    Reserve,
    SyncMark,
    Log(FileId),
    Table(FileId),
    /// The one that commits write has the id of their log.
    Blob(FileId),
    /// The record of a backup's moment, by that moment's number.
    Backup(u64),
}

impl FileName {
    /// An empty file that is there from the start of a first backup to its end.
    pub const UNFINISHED_BACKUP: Self = Self::Backup(0);

    /// Whether `files` are those of a first backup that has yet to become a database.
    pub fn is_unfinished_backup(files: &[Self]) -> bool {
        files.contains(&Self::UNFINISHED_BACKUP) && !files.contains(&Self::Manifest)
    }

    pub fn id(self) -> Option<FileId> {
        match self {
            Self::Log(id) | Self::Table(id) | Self::Blob(id) => Some(id),
            Self::Backup(_) => None,
            Self::Manifest
            | Self::NextManifest
            | Self::SpareManifest
            | Self::Reserve
            | Self::SyncMark => None,
        }
    }

    pub(super) fn parse(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let number = name.split_once('.')?.0.parse().ok().filter(|&id| id < FileId::LIMIT);
        let id = FileId(number.unwrap_or(0));
        let unnumbered = [
            Self::Manifest,
            Self::NextManifest,
            Self::SpareManifest,
            Self::Reserve,
            Self::SyncMark,
        ];
        [Self::Table(id), Self::Log(id), Self::Blob(id), Self::Backup(id.0)]
            .into_iter()
            .chain(unnumbered)
            .find(|candidate| candidate.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("chastka.manifest"),
            Self::NextManifest => f.write_str("chastka.manifest.next"),
            Self::SpareManifest => f.write_str("chastka.spare"),
            Self::Reserve => f.write_str("chastka.reserve"),
            Self::SyncMark => f.write_str("chastka.synced"),
            Self::Log(id) => write!(f, "{:06}.qlog", id.0),
            Self::Table(id) => write!(f, "{:06}.qtable", id.0),
            Self::Blob(id) => write!(f, "{:06}.qblob", id.0),
            Self::Backup(number) => write!(f, "{number:06}.qbackup"),
        }
    }
}
