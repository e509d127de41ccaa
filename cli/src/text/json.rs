//! JSON that is lossless for any bytes, and safe to print.

use std::io::{self, Write};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::ser::{Formatter, Serializer};

use super::escape::{is_hidden, is_plain};

/// Appends `value` as compact JSON.
pub fn push_json(out: &mut Vec<u8>, value: &impl Serialize) {
    value
        .serialize(&mut Serializer::with_formatter(out, EscapeHidden))
        .expect("memory takes any write, and our maps have text keys");
}

/// JSON itself escapes only the ASCII controls below the space.
struct EscapeHidden;

impl Formatter for EscapeHidden {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut done = 0;
        if !is_plain(text.as_bytes(), []) {
            for (at, hidden) in text.char_indices().filter(|&(_, character)| is_hidden(character)) {
                write!(out, "{}\\u{:04x}", &text[done..at], u32::from(hidden))?;
                done = at + hidden.len_utf8();
            }
        }
        out.write_all(&text.as_bytes()[done..])
    }
}

/// A key or value as JSON carries it: under its own name as text, or under `NAME_hex`.
pub enum Field<'a> {
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> Field<'a> {
    /// Text is UTF-8 whose only controls are tabs and line ends, so neither form more than doubles.
    pub fn of(bytes: &'a [u8]) -> Self {
        let is_binary =
            |character: char| character.is_control() && !matches!(character, '\t' | '\n' | '\r');
        match str::from_utf8(bytes) {
            Ok(text) if is_plain(bytes, []) || !text.contains(is_binary) => Self::Text(text),
            _ => Self::Binary(bytes),
        }
    }

    /// Adds this to an object as `name`.
    pub fn add_to<M: SerializeMap>(&self, object: &mut M, name: &str) -> Result<(), M::Error> {
        match self {
            Self::Text(text) => object.serialize_entry(name, text),
            Self::Binary(bytes) => {
                object.serialize_entry(&format!("{name}_hex"), &const_hex::encode(bytes))
            }
        }
    }
}

/// Appends one object and its line end, a member at a time, without allocating.
pub struct JsonLine<'a> {
    out: &'a mut Vec<u8>,
    separator: u8,
}

impl<'a> JsonLine<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, separator: b'{' }
    }

    /// Starts with members that many lines share: what an earlier line wrote before it was dropped.
    pub fn continuing(out: &'a mut Vec<u8>, opening: &[u8]) -> Self {
        out.extend_from_slice(opening);
        Self { out, separator: b',' }
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.name(name, "");
        push_json(self.out, &text);
    }

    pub fn number(&mut self, name: &str, number: u64) {
        self.name(name, "");
        push_json(self.out, &number);
    }

    #[inline(always)]
    pub fn bytes(&mut self, name: &str, bytes: &[u8]) {
        if is_plain(bytes, *b"\"\\") {
            self.name(name, "");
            self.quoted(|out| out.extend_from_slice(bytes));
        } else {
            self.encoded(name, bytes);
        }
    }

    fn encoded(&mut self, name: &str, bytes: &[u8]) {
        match Field::of(bytes) {
            Field::Text(text) => self.text(name, text),
            Field::Binary(bytes) => {
                self.name(name, "_hex");
                self.quoted(|out| {
                    let start = out.len();
                    out.resize(start + 2 * bytes.len(), 0);
                    const_hex::encode_to_slice(bytes, &mut out[start..])
                        .expect("it has that length");
                });
            }
        }
    }

    /// Adds `expires_at`, for a row that expires.
    #[inline(always)]
    pub fn expiry(&mut self, expires_at: Option<SystemTime>) {
        if let Some(time) = expires_at {
            self.name("expires_at", "");
            let time = Timestamp::try_from(time).expect("rows expire before 2555");
            self.quoted(|out| write!(out, "{time}").expect("memory takes any write"));
        }
    }

    /// Ends the object, which has at least one member.
    #[inline(always)]
    pub fn end(self) {
        self.out.extend_from_slice(b"}\n");
    }

    #[inline(always)]
    fn name(&mut self, name: &str, suffix: &str) {
        self.out.push(std::mem::replace(&mut self.separator, b','));
        self.quoted(|out| {
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(suffix.as_bytes());
        });
        self.out.push(b':');
    }

    #[inline(always)]
    fn quoted(&mut self, content: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(b'"');
        content(self.out);
        self.out.push(b'"');
    }
}
