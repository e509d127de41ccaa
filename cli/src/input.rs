//! A file named on the command line, where `-` is standard input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::Result;

use crate::exit::Status;
use crate::platform;

pub struct Input {
    pub file: Box<dyn Read + Send>,
    pub is_terminal: bool,
    /// What messages call it.
    pub name: String,
    /// Known only for a regular file.
    pub size_bytes: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let is_standard = path == Path::new("-");
        let (file, name) = match is_standard {
            true => (platform::file_of(io::stdin()), "standard input".to_owned()),
            false => (File::open(path), format!("{path:?}")),
        };
        // Windows does not open a directory as a file.
        let metadata = file.as_ref().map_or_else(|_| path.metadata(), File::metadata);
        if metadata.is_ok_and(|metadata| metadata.is_dir()) {
            return Err(Status::BadInput.because(format!("{name} is a directory, not a file")));
        }
        let file =
            file.map_err(|error| Status::BadInput.because(format!("cannot open {name}: {error}")))?;
        let (is_terminal, size_bytes) = (file.is_terminal(), platform::regular_size(&file));
        // Only the standard library can get UTF-8 from the terminal of Windows.
        let file: Box<dyn Read + Send> =
            if is_standard && is_terminal { Box::new(io::stdin()) } else { Box::new(file) };
        Ok(Self { file, is_terminal, name, size_bytes })
    }
}
