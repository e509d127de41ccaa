//! Tells a backup, as a backup left it, from everything else that a directory may hold.

use std::ffi::OsStr;

use super::record::{Contents, Record};
use crate::admin::staging;
use crate::error::{Error, Result};
use crate::fs::{Directory, FileName};
use crate::version::Manifest;

/// How the names begin that systems give to their own files, on any disk or in any directory.
const SYSTEM_NAMES: &[&str] = &[
    "lost+found",
    ".nfs",
    ".fuse_hidden",
    ".snapshot",
    ".zfs",
    ".DS_Store",
    // macOS keeps a file's attributes under this and its name, on exFAT and on network shares.
    "._",
    ".fseventsd",
    ".Spotlight-V100",
    ".TemporaryItems",
    ".Trash",
    "$RECYCLE.BIN",
    "System Volume Information",
    "desktop.ini",
    "Thumbs.db",
];

const EARLIER_PREFIX: &str = "moment-";
const NOT_A_BACKUP: &str = "holds a database that is not a backup";

/// The name of the directory that keeps an earlier moment.
pub fn earlier_name(number: u64) -> String {
    format!("{EARLIER_PREFIX}{number:06}")
}

pub fn earlier_number(name: &OsStr) -> Option<u64> {
    let number = name.to_str()?.strip_prefix(EARLIER_PREFIX)?.parse::<u32>().ok()?.into();
    (*name == *earlier_name(number)).then_some(number)
}

/// Whether a name is that of an earlier moment that was being made or removed.
pub fn is_unfinished_moment(name: &OsStr) -> bool {
    staging::destination_of(name).is_some_and(|it| it.starts_with(EARLIER_PREFIX.as_bytes()))
}

pub fn refusal(directory: &Directory, reason: &str) -> Error {
    Error::invalid(format!(
        "{:?} {reason}; back up into a new or empty directory",
        directory.path()
    ))
}

/// Refuses a directory unless it is empty or, by its names, a backup. Returns the database's files.
pub fn check_names(directory: &Directory) -> Result<Vec<FileName>> {
    let files = directory.list()?;
    let is_marked = files.iter().any(|name| matches!(name, FileName::Backup(_)));
    if !is_marked && !files.is_empty() {
        return Err(refusal(directory, NOT_A_BACKUP));
    }
    let belongs = |name: &OsStr| {
        SYSTEM_NAMES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
            || is_marked && (earlier_number(name).is_some() || is_unfinished_moment(name))
    };
    match directory.list_foreign()?.into_iter().filter(|name| !belongs(name)).min() {
        Some(name) => {
            Err(refusal(directory, &format!("holds {name:?}, which is no part of a backup")))
        }
        None => Ok(files),
    }
}

/// The moment that a backup holds.
pub struct Held {
    pub manifest: Manifest,
    pub record: Record,
}

impl Held {
    /// `None` if no backup has been finished among `files`. It changes nothing.
    pub fn read(directory: &Directory, files: &[FileName]) -> Result<Option<Self>> {
        if files.is_empty() || FileName::is_unfinished_backup(files) {
            return Ok(None);
        }
        let manifest = Manifest::read(directory)?;
        let found = Contents::of(&manifest);
        let record = find_record(directory, files, found)?;
        if record.contents.identity != found.identity {
            return Err(refusal(directory, NOT_A_BACKUP));
        }
        let mut is_written = record.contents.last_seq != found.last_seq;
        for &id in &manifest.logs {
            is_written |= directory.open(FileName::Log(id))?.size_bytes()? > 0;
        }
        if is_written {
            return Err(refusal(directory, "was a backup, but has been written to since"));
        }
        Ok(Some(Self { manifest, record }))
    }

    /// The files that the moment needs.
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.manifest.files().chain([self.record.name()])
    }
}

/// The record that describes `found`, or else the oldest. An update that was cut short leaves two,
/// of which the newer may be torn, or not yet durable.
fn find_record(directory: &Directory, files: &[FileName], found: Contents) -> Result<Record> {
    let mut oldest = None;
    for &name in files {
        let FileName::Backup(number @ 1..) = name else { continue };
        match Record::read(directory, number) {
            Ok(record) if record.contents == found => return Ok(record),
            outcome @ (Ok(_) | Err(Error::Corruption { .. })) => oldest = oldest.or(Some(outcome)),
            Err(error) => return Err(error),
        }
    }
    oldest.unwrap_or_else(|| Err(refusal(directory, NOT_A_BACKUP)))
}
