//! The report as one page that needs no script and no other file.

use std::fmt::{self, Display, Formatter};

use chastka_cli::ycsb::{Latency, Measurements};
use html_escape::encode_text;
use indicatif::{HumanBytes, HumanCount};

use super::report::{FilterSavings, PhaseReport, Report};

/// How every page starts, by which an earlier one is known.
pub(super) const SIGNATURE: &str = "<!doctype html>\n<!-- chastka ycsb -->\n";

const PLOT_LEFT: f64 = 62.0;
const PLOT_RIGHT: f64 = 296.0;
const PLOT_TOP: f64 = 10.0;
const PLOT_BOTTOM: f64 = 120.0;

pub(super) struct Page<'a>(pub(super) &'a Report);

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        let (workload, table) = (encode_text(&report.workload), encode_text(&report.table));
        let [checked, filters] = report.findings();
        writeln!(
            out,
            "{SIGNATURE}<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content='width=device-width, initial-scale=1'>\n\
             <title>chastka: YCSB {workload}</title>\n<style>\n{}</style>\n\
             <h1>chastka: YCSB {workload}</h1>\n<p>Table “{table}”: {}.<p>{checked}\n\
             <h2>Throughput over time</h2>\n<div class=charts>",
            include_str!("page.css"),
            report.conditions(),
        )?;
        report.phases.iter().try_for_each(|phase| throughput(out, phase))?;
        writeln!(out, "</div>\n<h2>Latency</h2>")?;
        writeln!(out, "<p class=note>In microseconds, over the operations that were timed.")?;
        latencies(report).fmt(out)?;
        writeln!(out, "<h2>The tree at the end</h2>")?;
        if report.levels.iter().all(|level| level.tables == 0) {
            writeln!(out, "<p>Everything fitted in memory, so no table was written or probed.")?;
        } else {
            tree(report).fmt(out)?;
            writeln!(out, "<h2>What the filters saved</h2>\n<p>{filters}\n{}", savings(report))?;
        }
        writeln!(out, "</html>")
    }
}

fn throughput(out: &mut Formatter<'_>, phase: &PhaseReport) -> fmt::Result {
    let Measurements { timeline, seconds, operations_per_second, .. } = &phase.measurements;
    let peak = timeline.iter().map(|point| point.operations_per_second).fold(1.0, f64::max);
    let step = 10_f64.powf(peak.log10().floor()) / 2.0;
    let top = ((peak / step).ceil() * step).ceil();
    let steps: Vec<_> = timeline
        .iter()
        .map(|point| {
            let y = PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * point.operations_per_second / top;
            format!("{y:.1}H{:.1}", PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * point.seconds / seconds)
        })
        .collect();
    let line = format!("M{PLOT_LEFT} {}", steps.join("V"));
    writeln!(
        out,
        "<figure><figcaption><b>{name}</b>: {mean} operations a second</figcaption>\
         <svg viewBox='0 0 300 140' role=img aria-label='Throughput of {name} over time'>\
         <path class=axis d='M{PLOT_RIGHT} {PLOT_TOP}H{PLOT_LEFT}V{PLOT_BOTTOM}H{PLOT_RIGHT}'/>\
         <path class=area d='{line}V{PLOT_BOTTOM}H{PLOT_LEFT}Z'/><path class=line d='{line}'/>\
         <g text-anchor=end><text x=58 y=14>{top}</text><text x=58 y=124>0</text>\
         <text x={PLOT_RIGHT} y=135>{seconds:.3} s</text></g></svg></figure>",
        name = phase.name,
        mean = HumanCount(*operations_per_second as u64),
        top = HumanCount(top as u64),
    )
}

/// A table whose rows each end in a bar, drawn in proportion to the longest.
struct BarTable {
    headings: &'static [&'static str],
    rows: Vec<BarRow>,
}

struct BarRow {
    cells: Vec<String>,
    bar: f64,
}

impl Display for BarTable {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let longest = self.rows.iter().map(|row| row.bar).fold(f64::MIN_POSITIVE, f64::max);
        writeln!(out, "<div class=scroll><table>\n<tr><th>{}", self.headings.join("<th>"))?;
        for BarRow { cells, bar } in &self.rows {
            let (cells, percent) = (cells.join("<td>"), 100.0 * bar / longest);
            writeln!(out, "<tr><td>{cells}<td class=bar><div style='width:{percent:.1}%'></div>")?;
        }
        writeln!(out, "</table></div>")
    }
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn latencies(report: &Report) -> BarTable {
    let mut rows = Vec::new();
    for phase in &report.phases {
        for summary in &phase.measurements.by_operation {
            let Latency { p50, p95, p99, p999, max, .. } = summary.latency_us;
            let name = format!("<b>{}</b> {}", phase.name, summary.operation.name());
            let mut cells = vec![name, count(summary.count), count(summary.timed)];
            cells.extend([p50, p95, p99, p999, max].map(|latency| format!("{latency:.2}")));
            rows.push(BarRow { cells, bar: p99 });
        }
    }
    BarTable {
        headings: &[
            "Operation",
            "Count",
            "Timed",
            "p50",
            "p95",
            "p99",
            "p99.9",
            "Max",
            "p99, to scale",
        ],
        rows,
    }
}

fn tree(report: &Report) -> BarTable {
    let rows = report.levels.iter().map(|level| {
        let mut cells =
            [level.level as u64, level.runs, level.tables, level.keys].map(count).to_vec();
        cells.push(HumanBytes(level.size_bytes).to_string());
        BarRow { cells, bar: level.size_bytes as f64 }
    });
    BarTable {
        headings: &["Level", "Runs", "Tables", "Keys", "Size", "Size, to scale"],
        rows: rows.collect(),
    }
}

fn savings(report: &Report) -> BarTable {
    let rows = report.phases.iter().map(|phase| {
        let FilterSavings { probes, rejected, false_positives } = phase.filter;
        let mut cells = vec![format!("<b>{}</b>", phase.name)];
        cells.extend([probes, false_positives, rejected].map(count));
        BarRow { cells, bar: rejected as f64 }
    });
    let headings = &["Phase", "Probes", "False positives", "Table reads saved", "Saved, to scale"];
    BarTable { headings, rows: rows.collect() }
}
