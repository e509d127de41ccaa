//! What Linux can tell of this process's I/O, and control of the page cache for a database's files.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use rustix::mm;

const LOG_EXTENSIONS: [&str; 3] = ["qlog", "log", "jnl"];
/// RocksDB's records of what it did and how it was set up.
const DIARY_PREFIXES: [&str; 2] = ["LOG", "OPTIONS-"];

/// The text after `name:` in a file under `/proc`.
fn proc_field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|(field, _)| field.trim() == name);
    Ok(field.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

fn proc_bytes(path: &str, name: &str) -> Result<u64> {
    Ok(proc_field(path, name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}

pub fn describe_machine() -> Result<String> {
    let processor =
        proc_field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let gib = proc_bytes("/proc/meminfo", "MemTotal")? >> 30;
    Ok(format!("{processor}, {cores} cores, {gib} GiB of memory"))
}

/// The memory that this process has in use, apart from the page cache.
pub fn anonymous_bytes() -> Result<u64> {
    proc_bytes("/proc/self/status", "RssAnon")
}

/// Bytes passed to `write`.
#[derive(Clone, Copy)]
pub struct Written {
    pub by_this_thread: u64,
    pub by_other_threads: u64,
}

impl Written {
    pub fn so_far() -> Result<Self> {
        let by_this_thread: u64 = proc_field("/proc/thread-self/io", "wchar")?.parse()?;
        let by_all: u64 = proc_field("/proc/self/io", "wchar")?.parse()?;
        Ok(Self { by_this_thread, by_other_threads: by_all - by_this_thread })
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            by_this_thread: self.by_this_thread - earlier.by_this_thread,
            by_other_threads: self.by_other_threads - earlier.by_other_threads,
        }
    }
}

/// 4 KiB pages that the process has had to fetch from the disk.
pub fn pages_read() -> Result<u64> {
    Ok(proc_field("/proc/self/io", "read_bytes")?.parse::<u64>()? / 4096)
}

pub fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

#[derive(PartialEq, Eq, Hash)]
pub struct DataFile {
    pub path: PathBuf,
    /// Its size, leaving out holes and preallocated space.
    pub used_bytes: u64,
}

/// A database's files, all but its logs and option files.
pub fn data_files(dir: &Path) -> Result<Vec<DataFile>> {
    let is_log = |file: &Path| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        file.extension().is_some_and(|found| LOG_EXTENSIONS.iter().any(|log| found == *log))
            || DIARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let measure = |path: PathBuf| {
        // A file that an engine has deleted since the listing is left out.
        let size = path.metadata().ok()?;
        Some(DataFile { path, used_bytes: size.len().min(size.blocks() * 512) })
    };
    Ok(files_under(dir)?.into_iter().filter(|file| !is_log(file)).filter_map(measure).collect())
}

pub fn disk_used_bytes(dir: &Path) -> Result<u64> {
    Ok(data_files(dir)?.iter().map(|file| file.used_bytes).sum())
}

/// Drops every file under `dir` from the page cache.
pub fn evict(dir: &Path) -> Result<()> {
    unmap_pages(dir)?;
    for path in files_under(dir)? {
        let file = File::open(path)?;
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// The kernel keeps a page that is mapped, so this process's read-only maps must let go first.
fn unmap_pages(dir: &Path) -> Result<()> {
    let dir = dir.canonicalize()?;
    for line in fs::read_to_string("/proc/self/maps")?.lines() {
        let is_ours = line.find('/').is_some_and(|at| Path::new(&line[at..]).starts_with(&dir));
        let Some((addresses, _)) = line.split_once(" r--").filter(|_| is_ours) else { continue };
        let (start, end) = addresses.split_once('-').context("a map has no address range")?;
        let (start, end) = (usize::from_str_radix(start, 16)?, usize::from_str_radix(end, 16)?);
        // SAFETY: the range is a read-only map of a file, so its bytes stay the same and are only
        // fetched anew. The database is idle, so the map cannot have gone since it was listed.
        unsafe { mm::madvise(start as *mut _, end - start, mm::Advice::LinuxDontNeed)? };
    }
    Ok(())
}

/// Brings a file into the page cache from `offset` to its end, and nothing before.
pub fn cache_tail(path: &Path, offset: u64) -> Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    io::copy(&mut file, &mut io::sink())?;
    Ok(())
}
