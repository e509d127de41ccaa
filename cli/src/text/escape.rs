//! Bytes as one line of visible text.

use std::fmt::{self, Display, Formatter};

/// Whether a terminal would act on `character`, or would let it hide or reorder its neighbours.
pub(super) fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}')
}

/// Whether `bytes` are printable ASCII without any of `special`. It has no early exit, so that it
/// compiles to vector instructions.
#[inline]
pub fn is_plain<const N: usize>(bytes: &[u8], special: [u8; N]) -> bool {
    let is_odd = |byte: u8| {
        special.iter().fold(!(b' '..=b'~').contains(&byte), |odd, &other| odd | (byte == other))
    };
    let has_odd = |bytes: &[u8]| bytes.iter().fold(0, |odd, &byte| odd | u8::from(is_odd(byte)));
    match bytes.last_chunk::<16>() {
        Some(last) => {
            bytes.as_chunks::<16>().0.iter().all(|chunk| has_odd(chunk) == 0) && has_odd(last) == 0
        }
        None => has_odd(bytes) == 0,
    }
}

/// Appends visible UTF-8 as it is, and other bytes as `\\`, `\t`, `\n`, `\r` or `\xNN`.
pub fn push_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    if is_plain(bytes, *b"\\") {
        return out.extend_from_slice(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        let (text, mut done) = (chunk.valid(), 0);
        for (at, odd) in text.match_indices(|character| character == '\\' || is_hidden(character)) {
            out.extend_from_slice(&text.as_bytes()[done..at]);
            out.extend(odd.as_bytes().escape_ascii());
            done = at + odd.len();
        }
        out.extend_from_slice(&text.as_bytes()[done..]);
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// Displays bytes as [`push_escaped`] writes them.
pub struct Escaped<B>(pub B);

impl<B: AsRef<[u8]>> Display for Escaped<B> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        push_escaped(&mut text, self.0.as_ref());
        out.pad(&String::from_utf8_lossy(&text))
    }
}

/// Makes one line of a message that may quote anything. What is already escaped stays as it is.
pub fn tame(message: &str) -> String {
    let pieces: Vec<_> = message.split('\\').map(|piece| Escaped(piece).to_string()).collect();
    pieces.join("\\")
}
