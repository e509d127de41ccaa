//! Standard output.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use crate::platform;
use crate::text::push_json;

const BUFFER_BYTES: usize = 64 << 10;

/// The `--json` flag.
#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a command's whole result.
    pub fn print(self, report: &(impl Display + Serialize)) -> Result<()> {
        if self.json { print_json(report) } else { print(report.to_string().as_bytes()) }
    }
}

/// Prints `report` as one line of JSON.
pub fn print_json(report: &impl Serialize) -> Result<()> {
    let mut line = Vec::new();
    push_json(&mut line, report);
    line.push(b'\n');
    print(&line)
}

/// Prints `bytes` as they are.
pub fn print(bytes: &[u8]) -> Result<()> {
    Output::new()?.write(bytes)
}

/// Standard output in large writes, past the standard library's search for line ends.
pub struct Output {
    /// `None` for a terminal. Only the standard library can give UTF-8 to that of Windows.
    file: Option<File>,
    buffer: Vec<u8>,
}

impl Output {
    pub fn new() -> Result<Self> {
        let file = (!io::stdout().is_terminal()).then(|| platform::file_of(io::stdout()));
        Ok(Self { file: file.transpose()?, buffer: Vec::new() })
    }

    /// Whether the output goes to a file, and so cannot end up on the terminal.
    pub fn is_file(&self) -> bool {
        self.file.as_ref().and_then(platform::regular_size).is_some()
    }

    /// Prints what `fill` appends.
    #[inline]
    pub fn push(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        fill(&mut self.buffer);
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    /// Prints what is still held back.
    pub fn flush(&mut self) -> Result<()> {
        self.write(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        let written = match self.file.as_ref() {
            Some(mut file) => file.write_all(bytes),
            None => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
        written.context("cannot write to standard output")
    }
}
