//! An SVG chart of chastka's lead over the peers, row by row, on a logarithmic scale.

use std::fmt::{self, Display, Formatter};

use super::lead::Group;
use crate::results::Results;
use crate::rows::Row;

const WIDTH: f64 = 860.0;
const PLOT_LEFT: f64 = 380.0;
const PLOT_WIDTH: f64 = 420.0;
const PLOT_TOP: f64 = 84.0;
const ROW_HEIGHT: f64 = 27.0;
const BAR_HEIGHT: f64 = 11.0;
/// The axis runs between these powers of two. A longer bar is cut off, but labelled in full.
const LEAST_POWER: i32 = -3;
const MOST_POWER: i32 = 4;
const SERIES: [(Group, &str); 2] = [(Group::LSM, "#2166ac"), (Group::LMDB, "#c25e00")];

pub struct Chart<'a> {
    pub results: &'a Results,
    pub rows: &'a [Row],
}

fn x_of(lead: f64) -> f64 {
    let (least, most) = (f64::from(LEAST_POWER), f64::from(MOST_POWER));
    (PLOT_LEFT + PLOT_WIDTH * (lead.log2().clamp(least, most) - least) / (most - least)).round()
}

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let is_compared = |row: &&Row| Group::LSM.lead_over(self.results, row).is_some();
        let rows: Vec<&Row> = self.rows.iter().filter(is_compared).collect();
        let bottom = PLOT_TOP + ROW_HEIGHT * rows.len() as f64;
        let height = bottom + 16.0;
        let caveat = if self.results.borrowed.is_empty() { "" } else { " (not from one run)" };
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">How many times faster or smaller chastka is{caveat}</text>
<text x="340" y="50">Left of 1x is a loss.</text>"##
        )?;
        for ((peers, colour), x) in SERIES.iter().zip([16, 140]) {
            writeln!(out, r#"<rect x="{x}" y="40" width="11" height="11" fill="{colour}"/>"#)?;
            writeln!(out, r#"<text x="{}" y="50">vs {}</text>"#, x + 16, peers.title)?;
        }
        for tick in (LEAST_POWER..=MOST_POWER).map(|power| 2.0_f64.powi(power)) {
            let (x, colour) = (x_of(tick), if tick == 1.0 { "#222" } else { "#ddd" });
            writeln!(out, r#"<path d="M{x} {PLOT_TOP}V{bottom}" stroke="{colour}"/>"#)?;
            writeln!(
                out,
                r#"<text x="{x}" y="{}" text-anchor="middle">{tick}x</text>"#,
                PLOT_TOP - 6.0
            )?;
        }
        for (index, row) in rows.into_iter().enumerate() {
            self.row(out, row, PLOT_TOP + ROW_HEIGHT * (index as f64 + 0.5))?;
        }
        writeln!(out, "</svg>")
    }
}

impl Chart<'_> {
    fn row(&self, out: &mut Formatter<'_>, row: &Row, middle: f64) -> fmt::Result {
        writeln!(
            out,
            r##"<path d="M16 {}H{}" stroke="#eee"/>"##,
            middle + ROW_HEIGHT / 2.0,
            WIDTH - 12.0
        )?;
        writeln!(out, r#"<text x="16" y="{}">{}</text>"#, middle + 4.0, row.title)?;
        for ((peers, colour), top) in SERIES.iter().zip([middle - BAR_HEIGHT, middle + 1.0]) {
            let Some(lead) = peers.lead_over(self.results, row) else { continue };
            let (left, right) = (x_of(lead.min(1.0)), x_of(lead.max(1.0)));
            let width = right - left;
            writeln!(
                out,
                r#"<rect x="{left}" y="{top}" width="{width}" height="{BAR_HEIGHT}" fill="{colour}"/>"#
            )?;
            let (x, y) = (WIDTH - 12.0, top + 10.0);
            writeln!(
                out,
                r#"<text x="{x}" y="{y}" text-anchor="end" fill="{colour}">{lead:.2}x</text>"#
            )?;
        }
        Ok(())
    }
}
