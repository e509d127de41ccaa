//! The report's tables.

use std::fmt::{self, Display, Formatter};

use clap::ValueEnum;

use super::verdict::{Verdict, ratio, verdict};
use crate::engines::EngineName;
use crate::results::Results;
use crate::rows::{Baseline, Row, Target, Unit, spoken};
use crate::suites::Table;

pub struct Markdown<'a> {
    pub results: &'a Results,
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
             Ratios are chastka's figure over the other's: more is better in k/s, less in the other units.",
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
        self.tables.iter().try_for_each(|table| self.table(out, table))
    }
}

/// A heading and the cells under it.
struct Column {
    heading: String,
    cells: Vec<String>,
    numeric: bool,
}

impl Markdown<'_> {
    fn table(&self, out: &mut Formatter<'_>, table: &Table) -> fmt::Result {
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
        for &engine in EngineName::value_variants() {
            add(engine.title(), true, &|row| {
                let mark = if results.is_disturbed(engine, &row.id) { "†" } else { "" };
                Some(rounded(results.median(engine, &row.id)? / scale(row.unit).1) + mark)
            });
        }
        for baseline in [Baseline::BestLsm, Baseline::Lmdb] {
            add(&format!("vs {}", baseline.title()), true, &|row| {
                ratio(results, row, &baseline).map(|ratio| format!("{ratio:.2}x"))
            });
        }
        add("Target", false, &|row| {
            let targets: Vec<_> =
                row.targets.iter().map(|target| self.target(row, target)).collect();
            Some(targets.join(", "))
        });
        if rows.iter().any(|row| !row.targets.is_empty()) {
            add("Verdict", false, &|row| Some(word(verdict(results, row)).to_owned()));
        }
        writeln!(out, "\n### {}\n", table.title)?;
        write_columns(out, &columns)
    }

    /// The target in words, with its ratio if no column shows that.
    fn target(&self, row: &Row, Target { baseline, bound }: &Target) -> String {
        let (sign, title) = (if row.unit == Unit::Rate { '≥' } else { '≤' }, baseline.title());
        match (baseline, ratio(self.results, row, baseline)) {
            (Baseline::Absolute, _) => format!("{sign} {bound}"),
            (Baseline::BestLsm, _) => format!("{sign} {bound}x LSM"),
            (Baseline::Lmdb, _) | (_, None) => format!("{sign} {bound}x {title}"),
            (_, Some(ratio)) => format!("{sign} {bound}x {title} (is {ratio:.2}x)"),
        }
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

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Met => "met",
        Verdict::Short => "**short**",
        Verdict::Unjudged => "not judged",
        Verdict::NoTarget => "reported",
    }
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
