//! Standard output.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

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
    file: File,
    buffer: Vec<u8>,
}

impl Output {
    pub fn new() -> Result<Self> {
        Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), buffer: Vec::new() })
    }

    /// Whether the output goes to a file, and so cannot end up on the terminal.
    pub fn is_file(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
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
        (&self.file).write_all(bytes).context("cannot write to standard output")
    }
}
