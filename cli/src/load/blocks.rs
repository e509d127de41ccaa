//! Cuts the input into blocks of whole lines.

use std::io::{self, Read};

use chastka::MAX_VALUE_BYTES;

const BLOCK_BYTES: u64 = 16 << 20;
/// The longest value in hex, with room for its key and the rest.
pub const MAX_LINE_BYTES: usize = 2 * MAX_VALUE_BYTES + (1 << 20);

#[derive(Default)]
pub struct Block {
    text: Vec<u8>,
    pub first_line: u64,
}

impl Block {
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.text).chain([self.text.len()]);
        ends.map(move |end| &self.text[std::mem::replace(&mut start, end + 1)..end])
    }
}

/// A line without the white space around it, or the byte order mark that may start any file.
pub fn trimmed(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

pub struct Blocks<R> {
    /// `None` once there is no more to read.
    input: Option<R>,
    /// The start of the line that the last block would have cut.
    carried: Vec<u8>,
    next_line: u64,
}

impl<R: Read> Blocks<R> {
    pub fn new(input: R) -> Self {
        Self { input: Some(input), carried: Vec::new(), next_line: 1 }
    }

    /// Replaces `block` by the next one, if there is one.
    pub fn fill(&mut self, block: &mut Block) -> io::Result<bool> {
        let Some(mut input) = self.input.take() else { return Ok(false) };
        let Block { text, first_line } = block;
        *first_line = self.next_line;
        text.clear();
        text.append(&mut self.carried);
        loop {
            let start = text.len();
            if input.by_ref().take(BLOCK_BYTES).read_to_end(text)? < BLOCK_BYTES as usize {
                return Ok(true);
            }
            if let Some(end) = memchr::memrchr(b'\n', &text[start..]) {
                self.carried.extend(text.drain(start + end + 1..));
                self.next_line += memchr::memchr_iter(b'\n', text).count() as u64;
                self.input = Some(input);
                return Ok(true);
            }
            // The parser will refuse such a line, however it goes on.
            if text.len() > MAX_LINE_BYTES
                || trimmed(text).first().is_some_and(|&byte| byte != b'{')
            {
                return Ok(true);
            }
        }
    }

    /// Hands out no more blocks.
    pub fn stop(&mut self) {
        self.input = None;
    }
}
