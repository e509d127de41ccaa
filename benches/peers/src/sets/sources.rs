//! Rows from the source code of the crates that this one's `Cargo.lock` pins.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use fastrand::Rng;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::{Rows, output_of};
use crate::system::files_under;

const EXTENSIONS: [&str; 7] = ["rs", "c", "cc", "h", "md", "py", "toml"];
/// The files of these sizes average about 30 KB.
const WHOLE_FILE_BYTES: Range<usize> = 6_000..150_000;
const SHORTEST_WORD_BYTES: usize = 3;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    /// `None` for the project's own crates, which are left out because they keep changing.
    source: Option<String>,
    manifest_path: PathBuf,
}

struct SourceFile {
    /// The crate's name, and the path within it.
    path: String,
    text: String,
}

/// Distinct files in random order, so that the first few are a fair sample.
pub struct Sources(Vec<SourceFile>);

impl Sources {
    pub fn read() -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["metadata", "--locked", "--all-features", "--format-version=1"]);
        cargo.args(["--manifest-path", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")]);
        let Metadata { packages } = serde_json::from_slice(&output_of(&mut cargo)?)?;
        // Two versions of a crate are nearly the same text, so only one is taken.
        let outside = packages.iter().filter(|package| package.source.is_some());
        let crates: BTreeMap<_, _> = outside.map(|package| (&package.name, package)).collect();

        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for (name, package) in crates {
            let root = package.manifest_path.parent().context("a manifest is in no directory")?;
            let mut paths = files_under(root)?;
            paths.retain(|path| {
                path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known))
            });
            paths.sort();
            for path in paths {
                let text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
                if seen.insert(hash(&text)) {
                    let path = format!("{name}/{}", path.strip_prefix(root)?.display());
                    files.push(SourceFile { path, text });
                }
            }
        }
        Rng::with_seed(1).shuffle(&mut files);
        Ok(Self(files))
    }

    /// The rows that `add` makes of one file after another, until there are `limit`.
    fn rows<'a>(&'a self, limit: usize, mut add: impl FnMut(&'a SourceFile, &mut Rows)) -> Rows {
        let mut rows = Rows::default();
        for file in &self.0 {
            if rows.count() >= limit {
                break;
            }
            add(file, &mut rows);
        }
        rows
    }

    pub fn lines(&self, limit: usize) -> Rows {
        self.rows(limit, |SourceFile { path, text }, rows| {
            for (line, number) in text.lines().zip(1..) {
                rows.push(format!("{path}:{number:06}").as_bytes(), line.as_bytes());
            }
        })
    }

    pub fn index_entries(&self, limit: usize) -> Rows {
        self.rows(limit, |SourceFile { path, text }, rows| {
            for (line, number) in text.lines().zip(1_u32..) {
                for word in identifiers(line).collect::<HashSet<_>>() {
                    let key = [word.as_bytes(), path.as_bytes(), &number.to_be_bytes()].join(&0);
                    rows.push(&key, &[]);
                }
            }
        })
    }

    /// Each distinct identifier and URL, to the number that a string table would give it.
    pub fn names(&self, limit: usize) -> Rows {
        let mut seen = HashSet::new();
        self.rows(limit, |SourceFile { text, .. }, rows| {
            for name in identifiers(text).chain(urls(text)) {
                if seen.insert(name) {
                    rows.push(name.as_bytes(), &(seen.len() as u64).to_le_bytes());
                }
            }
        })
    }

    pub fn files(&self, limit: usize) -> Rows {
        self.rows(limit, |SourceFile { text, .. }, rows| {
            if WHOLE_FILE_BYTES.contains(&text.len()) {
                rows.push(hash(text).as_flattened(), text.as_bytes());
            }
        })
    }
}

fn hash(text: &str) -> [[u8; 8]; 2] {
    [0, 1].map(|seed| XxHash3_64::oneshot_with_seed(seed, text.as_bytes()).to_be_bytes())
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.len() >= SHORTEST_WORD_BYTES && !word.as_bytes()[0].is_ascii_digit())
}

fn urls(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|letter: char| letter.is_whitespace() || "\"'`<>()[]".contains(letter));
    pieces.filter(|piece| piece.starts_with("https://") || piece.starts_with("http://"))
}
