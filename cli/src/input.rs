//! A file named on the command line, where `-` is standard input.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Result;

use crate::exit::Status;

pub struct Input {
    pub file: File,
    /// What messages call it.
    pub name: String,
    /// Known only for a regular file.
    pub size_bytes: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, name) = if path == Path::new("-") {
            (io::stdin().as_fd().try_clone_to_owned().map(File::from), "standard input".to_owned())
        } else {
            (File::open(path), format!("{path:?}"))
        };
        let file =
            file.map_err(|error| Status::BadInput.because(format!("cannot open {name}: {error}")))?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(Status::BadInput.because(format!("{name} is a directory, not a file")));
        }
        Ok(Self { file, name, size_bytes: metadata.is_file().then_some(metadata.len()) })
    }
}
