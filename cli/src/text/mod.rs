//! How keys, values and names are printed. Nothing that a database holds reaches a terminal as
//! anything but text.

mod columns;
mod escape;
mod json;
mod mark;

pub use columns::Columns;
pub use escape::{Escaped, is_plain, push_escaped, tame};
pub use json::{Field, JsonLine, push_json};
pub use mark::DumpMark;

/// "1 row", "2,048 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
