//! The report's tables.

use std::fmt::{self, Display, Formatter};

use clap::ValueEnum;

use super::lead::Group;
use super::summary::Summary;
use crate::engines::EngineName;
use crate::results::Results;
use crate::rows::{Row, Table, Unit, spoken};

pub struct Markdown<'a> {
    pub results: &'a Results,
    pub summary: &'a Summary,
    pub tables: &'a [Table],
}

impl Display for Markdown<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Results { machine, records, figures, borrowed } = self.results;
        let rounds =
            figures.iter().map(|figure| self.results.values(figure.engine, &figure.row).len());
        writeln!(
            out,
            "{machine}. {} records unless stated; medians of up to {} rounds.\n\
             A ratio says how many times faster or smaller chastka is, so below 1x is a loss.",
            spoken(*records),
            rounds.max().unwrap_or(0),
        )?;
        if !borrowed.is_empty() {
            let names: Vec<_> = borrowed.iter().map(|engine| engine.title()).collect();
            writeln!(out, "\n**Not from one run:** uses saved figures for {}.", names.join(", "))?;
        }
        if figures.iter().any(|figure| figure.disturbed) {
            writeln!(
                out,
                "\nRounds of warm rows that read the disk are left out; † marks where all did."
            )?;
        }
        writeln!(out, "\n## Summary")?;
        self.real_data(out)?;
        let products = [Group::CHASTKA, Group::ROCKSDB, Group::FJALL, Group::LMDB];
        self.summary.tables.iter().try_for_each(|table| self.table(out, table, &products))?;
        writeln!(out, "\n## Every row")?;
        let modes = Vec::from_iter(EngineName::value_variants().iter().map(Group::of));
        self.tables.iter().try_for_each(|table| self.table(out, table, &modes))
    }
}

/// A heading and the cells under it.
struct Column {
    heading: String,
    cells: Vec<String>,
    numeric: bool,
}

impl Markdown<'_> {
    /// A line for each set, and in it chastka's figure and lead for each kind of work.
    fn real_data(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let cell = |row: &Row| {
            let lead = Group::LSM.lead_over(self.results, row)?;
            Some(format!("{} ({lead:.2}x)", self.figure(Group::CHASTKA, row)?))
        };
        let mut sets: Vec<_> = self.summary.real_data.iter().collect();
        sets.retain(|set| set.rows.iter().any(|row| cell(row).is_some()));
        let Some(first) = sets.first() else { return Ok(()) };
        let titles = sets.iter().map(|set| set.title.clone()).collect();
        let mut columns = vec![Column { heading: "Set".to_owned(), cells: titles, numeric: false }];
        columns.extend(first.rows.iter().enumerate().map(|(index, row)| Column {
            heading: format!("{}, {}", row.title, scale(row.unit).0),
            cells: sets.iter().map(|set| cell(&set.rows[index]).unwrap_or_default()).collect(),
            numeric: true,
        }));
        writeln!(out, "\n### Real data\n")?;
        write_columns(out, &columns)
    }

    fn figure(&self, group: Group, row: &Row) -> Option<String> {
        let best = group.best(self.results, row)?;
        let mark = if self.results.is_disturbed(best.engine, &row.id) { "†" } else { "" };
        Some(rounded(best.median / scale(row.unit).1) + mark)
    }

    fn table(&self, out: &mut Formatter<'_>, table: &Table, groups: &[Group]) -> fmt::Result {
        let results = self.results;
        let is_measured = |row: &&Row| results.figures.iter().any(|figure| figure.row == row.id);
        let rows: Vec<&Row> = table.rows.iter().filter(is_measured).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let mut columns = Vec::new();
        let mut add = |heading: &str, numeric, cell: &dyn Fn(&Row) -> Option<String>| {
            let cells: Vec<_> = rows.iter().map(|row| cell(row).unwrap_or_default()).collect();
            if cells.iter().any(|cell| !cell.is_empty()) {
                columns.push(Column { heading: heading.to_owned(), cells, numeric });
            }
        };
        add("Work", false, &|row| Some(row.title.clone()));
        add("Unit", false, &|row| Some(scale(row.unit).0.to_owned()));
        for &group in groups {
            add(group.title, true, &|row| self.figure(group, row));
        }
        for peers in [Group::LSM, Group::LMDB] {
            add(&format!("vs {}", peers.title), true, &|row| {
                peers.lead_over(results, row).map(|lead| format!("{lead:.2}x"))
            });
        }
        writeln!(out, "\n### {}\n", table.title)?;
        write_columns(out, &columns)
    }
}

fn write_columns(out: &mut Formatter<'_>, columns: &[Column]) -> fmt::Result {
    for line in 0..columns[0].cells.len() + 2 {
        for Column { heading, cells, numeric } in columns {
            let width = cells.iter().chain([heading]).map(|text| text.chars().count()).max();
            let width = width.unwrap_or(0);
            match (line, numeric) {
                (0, _) => write!(out, "| {heading:width$} "),
                (1, true) => write!(out, "| {:->width$} ", ':'),
                (1, false) => write!(out, "| {:-<width$} ", ""),
                (_, true) => write!(out, "| {:>width$} ", cells[line - 2]),
                (_, false) => write!(out, "| {:width$} ", cells[line - 2]),
            }?;
        }
        writeln!(out, "|")?;
    }
    Ok(())
}

/// The name of the unit that is printed, and its size.
fn scale(unit: Unit) -> (&'static str, f64) {
    match unit {
        Unit::Rate => ("k/s", 1e3),
        Unit::Milliseconds => ("ms", 1.0),
        Unit::Microseconds => ("µs", 1.0),
        Unit::Bytes => ("MiB", f64::from(1 << 20)),
        Unit::Percent => ("% of raw", 1.0),
        Unit::Number => ("", 1.0),
    }
}

/// Three significant digits, or all of a whole part that has more.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 5.0) as usize)
}
