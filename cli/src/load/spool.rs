//! The temporary files that hold checked rows, in sorted runs, until they are applied.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::platform;

const WRITE_BYTES: usize = 256 << 10;
/// A spool starts a new file once one holds this much, and an eighth of all before it.
const LEAST_FILE_BYTES: u64 = 24 << 20;

/// A row whose key and value are within the library's limits.
pub struct Row<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub expires_at: Option<SystemTime>,
}

impl Row<'_> {
    /// Appends a header, the key and the value.
    pub fn store(&self, out: &mut Vec<u8>) {
        let since_epoch =
            self.expires_at.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default());
        // Later times than these nanoseconds can count mean never to the library too.
        let expiry = since_epoch.and_then(|time| u64::try_from(time.as_nanos()).ok());
        let header = u128::from(expiry.unwrap_or(Header::NEVER)) << 64
            | (self.value.len() as u128) << 32
            | self.key.len() as u128;
        out.extend_from_slice(&header.to_le_bytes());
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.value);
    }
}

#[derive(Clone, Copy, Default)]
struct Header(u128);

impl Header {
    const BYTES: usize = 16;
    const NEVER: u64 = u64::MAX;

    fn key_bytes(self) -> usize {
        self.0 as u32 as usize
    }

    fn value_bytes(self) -> usize {
        (self.0 >> 32) as u32 as usize
    }

    fn expires_at(self) -> Option<SystemTime> {
        let nanoseconds = (self.0 >> 64) as u64;
        (nanoseconds != Self::NEVER).then(|| UNIX_EPOCH + Duration::from_nanos(nanoseconds))
    }
}

/// A row as [`Row::store`] wrote it.
pub struct Stored<'a> {
    header: Header,
    bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// The row with which `bytes` begin.
    pub fn at(bytes: &'a [u8]) -> Self {
        let header = Header(u128::from_le_bytes(*bytes.first_chunk().expect("a row starts here")));
        Self { header, bytes: &bytes[..Header::BYTES + header.key_bytes() + header.value_bytes()] }
    }

    /// The rows that lie end to end in `bytes`.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let row = (!bytes.is_empty()).then(|| Self::at(bytes))?;
            bytes = &bytes[row.bytes.len()..];
            Some(row)
        })
    }

    pub fn key(&self) -> &'a [u8] {
        &self.bytes[Header::BYTES..][..self.header.key_bytes()]
    }

    pub fn row(&self) -> Row<'a> {
        let (key, value) = self.bytes[Header::BYTES..].split_at(self.header.key_bytes());
        Row { key, value, expires_at: self.header.expires_at() }
    }
}

/// Rows of one keyspace from one block, in key order.
pub struct Run {
    /// Where its block starts in the input. A later block's row replaces an earlier one's.
    pub first_line: u64,
    pub rows: u64,
    file: Arc<File>,
    extent: Range<u64>,
}

impl Run {
    /// The run's spool must have been flushed.
    pub fn read(self, buffer_bytes: usize) -> RunReader {
        let capacity = (self.extent.end - self.extent.start).min(buffer_bytes as u64) as usize;
        let input = BufReader::with_capacity(
            capacity,
            Place { file: self.file, offset: self.extent.start },
        );
        RunReader { input, rows_left: self.rows, header: Header::default(), key: Vec::new() }
    }
}

/// Writes runs to files that have no name, and so are gone however the program ends. Each goes
/// when its last run has been read, so the tables of a sorted load take over its space.
pub struct Spool {
    dir: PathBuf,
    file: Arc<File>,
    /// Where the buffer's bytes belong.
    offset: u64,
    buffer: Vec<u8>,
    earlier_files_bytes: u64,
}

impl Spool {
    /// Uses the file system of `dir`, which need not exist yet. The system's own temporary directory
    /// is often in memory.
    pub fn near(dir: &Path) -> Result<Self> {
        let dir = path::absolute(dir)?;
        let dir = dir.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(&dir).to_owned();
        Ok(Self {
            file: nameless_file_in(&dir)?,
            dir,
            offset: 0,
            buffer: Vec::new(),
            earlier_files_bytes: 0,
        })
    }

    pub fn write_run<'r>(
        &mut self,
        first_line: u64,
        rows: impl ExactSizeIterator<Item = Stored<'r>>,
    ) -> Result<Run> {
        if self.position() >= LEAST_FILE_BYTES.max(self.earlier_files_bytes / 8) {
            self.flush()?;
            self.earlier_files_bytes += std::mem::take(&mut self.offset);
            self.file = nameless_file_in(&self.dir)?;
        }
        let (start, count) = (self.position(), rows.len() as u64);
        for row in rows {
            self.buffer.extend_from_slice(row.bytes);
            if self.buffer.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        Ok(Run { first_line, rows: count, file: self.file.clone(), extent: start..self.position() })
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut place = Place { file: self.file.clone(), offset: self.offset };
        place.write_all(&self.buffer).context("cannot write the load's temporary file")?;
        self.offset = self.position();
        self.buffer.clear();
        Ok(())
    }

    fn position(&self) -> u64 {
        self.offset + self.buffer.len() as u64
    }
}

fn nameless_file_in(dir: &Path) -> Result<Arc<File>> {
    let file = tempfile::tempfile_in(dir);
    Ok(Arc::new(file.with_context(|| format!("cannot create a temporary file in {dir:?}"))?))
}

/// Holds one key at a time. Values stay in the file until their turn, as each may be huge.
pub struct RunReader {
    input: BufReader<Place>,
    rows_left: u64,
    header: Header,
    key: Vec<u8>,
}

impl RunReader {
    /// Moves to the next row, if there is one. The row before must have been taken.
    pub fn advance(&mut self) -> Result<bool> {
        if self.rows_left == 0 {
            return Ok(false);
        }
        self.rows_left -= 1;
        let mut header = [0; Header::BYTES];
        self.input.read_exact(&mut header).context(CANNOT_READ)?;
        self.header = Header(u128::from_le_bytes(header));
        self.key.resize(self.header.key_bytes(), 0);
        self.input.read_exact(&mut self.key).context(CANNOT_READ)?;
        Ok(true)
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Appends the present row, as [`Row::store`] would.
    pub fn take(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.header.0.to_le_bytes());
        out.extend_from_slice(&self.key);
        let value_start = out.len();
        out.resize(value_start + self.header.value_bytes(), 0);
        self.input.read_exact(&mut out[value_start..]).context(CANNOT_READ)
    }
}

const CANNOT_READ: &str = "cannot read the load's temporary file";

/// Reads or writes a shared file from a position of its own.
struct Place {
    file: Arc<File>,
    offset: u64,
}

impl Read for Place {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        platform::read_at(&self.file, buffer, self.offset)
            .inspect(|&read| self.offset += read as u64)
    }
}

impl Write for Place {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        platform::write_at(&self.file, bytes, self.offset)
            .inspect(|&done| self.offset += done as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_come_back_from_several_files_and_each_goes_with_its_last_run() {
        let dir = tempfile::tempdir().unwrap();
        let mut spool = Spool::near(dir.path()).unwrap();
        // The third run is still in the buffer when the fourth begins a new file.
        let lengths = [7, LEAST_FILE_BYTES as usize - 100, 200, 9, 300];
        let stored = |number: usize| {
            let (value, mut bytes) = (vec![number as u8; lengths[number]], Vec::new());
            Row { key: &[number as u8], value: &value, expires_at: None }.store(&mut bytes);
            bytes
        };
        let write = |number| spool.write_run(0, [Stored::at(&stored(number))].into_iter());
        let runs: Vec<_> = (0..lengths.len()).map(write).map(Result::unwrap).collect();
        spool.flush().unwrap();
        drop(spool);

        let first_file = Arc::downgrade(&runs[0].file);
        for (number, run) in runs.into_iter().enumerate() {
            assert_eq!(first_file.upgrade().is_some(), number < 3);
            let (mut reader, mut found) = (run.read(4096), Vec::new());
            assert!(reader.advance().unwrap());
            reader.take(&mut found).unwrap();
            assert!(found == stored(number) && !reader.advance().unwrap());
        }
    }
}
