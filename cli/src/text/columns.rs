//! Small tables for people.

use std::fmt::{self, Display, Formatter};

/// Rows of `N` cells under a heading, aligned to the right.
pub struct Columns<const N: usize> {
    rows: Vec<[String; N]>,
    aligned: usize,
}

impl<const N: usize> Columns<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { rows: vec![headings.map(str::to_owned)], aligned: N }
    }

    /// Leaves the last column unaligned, so that it may hold text of any width.
    pub fn ending_in_text(self) -> Self {
        Self { aligned: N - 1, ..self }
    }

    pub fn add(&mut self, cells: [&dyn Display; N]) {
        self.rows.push(cells.map(ToString::to_string));
    }
}

impl<const N: usize> Display for Columns<N> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut widths = [0; N];
        for (column, width) in widths.iter_mut().enumerate().take(self.aligned) {
            *width = self.rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
        }
        for row in &self.rows {
            let cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
            writeln!(out, "{}", cells.join("  "))?;
        }
        Ok(())
    }
}
