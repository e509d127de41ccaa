//! The first and last lines of a dump, by which a load can tell that it is whole.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "dump", rename_all = "lowercase", deny_unknown_fields)]
pub enum DumpMark {
    // With braces, or serde would let it have any other fields.
    Begin {},
    End {
        /// How many lie between the two marks.
        lines: u64,
    },
}
