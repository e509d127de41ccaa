//! Reading JSON without copying it, and saying what is wrong with it.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::error::Category;

/// A string that borrows from its line, unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// `wrong_shape` is the advice for good JSON that holds the wrong things.
pub fn describe(line: &str, error: &serde_json::Error, wrong_shape: &str) -> String {
    const NEAR_BYTES: usize = 12;
    // A wrong field may come before the place where the JSON itself breaks off.
    let broken = serde_json::from_str::<IgnoredAny>(line).err();
    let error = broken.as_ref().filter(|_| error.is_data()).unwrap_or(error);
    match error.classify() {
        Category::Eof => {
            "the object does not end on this line: the input is cut short, or needs `jq -c .` to put each on one line".into()
        }
        Category::Data => format!("{}{wrong_shape}", reason_of(error)),
        _ if line.contains("}\r{") => "lines must end in LF or CRLF, not in CR alone".into(),
        _ => {
            let at = error.column();
            let near = line.floor_char_boundary(at.saturating_sub(NEAR_BYTES))
                ..line.floor_char_boundary(at + NEAR_BYTES);
            format!("{} near `{}`", reason_of(error), &line[near])
        }
    }
}

/// The message without its position, whose line number is always 1.
pub fn reason_of(error: &serde_json::Error) -> String {
    let message = error.to_string();
    abridged(message.rsplit_once(" at line ").map_or(&message, |(reason, _)| reason))
}

/// Messages quote the input, which may be huge.
pub fn abridged(text: &str) -> String {
    const SHOWN_BYTES: usize = 200;
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!("{shown}{}", if shown.len() < text.len() { "…" } else { "" })
}
