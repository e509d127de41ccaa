//! Whether every dump in the input is whole.
//!
//! Only totals are compared, because lines may come in any order, and dumps may be joined with each
//! other and with lines that have no marks.

use super::parse::Line;
use crate::text::{DumpMark, counted};

#[derive(Default)]
pub struct Tally {
    begins: u64,
    ends: u64,
    /// What the end marks add up to.
    promised_lines: u64,
    data_lines: u64,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, line: Line) {
        match line {
            Line::Blank => {}
            Line::Data => self.data_lines += 1,
            Line::Mark(DumpMark::Begin {}) => self.begins += 1,
            Line::Mark(DumpMark::End { lines }) => {
                self.add(&Self { ends: 1, promised_lines: lines, ..Self::default() });
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.begins += other.begins;
        self.ends += other.ends;
        self.promised_lines = self.promised_lines.saturating_add(other.promised_lines);
        self.data_lines += other.data_lines;
    }

    /// Says what is missing, if anything is.
    pub fn check(&self) -> Result<(), String> {
        let fault = if self.begins > self.ends {
            "a dump is cut short: its end mark is missing".to_owned()
        } else if self.begins < self.ends {
            "a dump has lost its start: its begin mark is missing".to_owned()
        } else if self.data_lines < self.promised_lines {
            let (promised, found) = (counted(self.promised_lines, "line"), self.data_lines);
            format!("a dump is incomplete: it should have {promised}, but has {found}")
        } else {
            return Ok(());
        };
        Err(format!(
            r#"{fault}; to load a part on purpose, pass it through `grep -v '^{{"dump":'`"#
        ))
    }
}
